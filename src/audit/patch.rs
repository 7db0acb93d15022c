//! A change of metrics and sidecar sizes, as patches to the objects that hold them.

use serde_json::{Value, json};

use super::{Case, Source};
use crate::model::{Ref, ScaledObject, triggers_for};
use crate::sizing::BestFix;

pub struct Patch<'a> {
    pub object: Ref,
    /// A strategic merge patch.
    pub fields: Value,
    /// `None` in a cluster.
    pub source: Option<&'a Source>,
}

impl Case<'_> {
    /// The patches are safe only together. The error is a sentence that says why there are none.
    pub fn patches(&self, change: &BestFix) -> Result<Vec<Patch<'_>>, String> {
        let mut patches = Vec::new();
        if let (Some(metrics), Some((owner, triggers))) =
            (&change.metrics, self.editable_triggers())
        {
            let fields = json!({"spec": {"triggers": triggers_for(metrics, triggers)}});
            patches.push(Patch { object: owner.clone(), fields, source: self.hpa_source() });
        } else if let Some(metrics) = &change.metrics {
            let (source, mut fields) = (self.hpa_source(), json!({"spec": {"metrics": metrics}}));
            if source.is_some_and(|source| !source.metric_flaws.is_empty()) {
                return Err("The HPA has a target in a field that its version lacks, and that would be lost.".into());
            }
            if source.is_some_and(|source| source.api_version != "autoscaling/v2") {
                if source.is_some_and(|source| source.has_fields_in_annotations) {
                    return Err("The HPA keeps fields in autoscaling.alpha.kubernetes.io annotations, which autoscaling/v2 ignores.".into());
                }
                fields["apiVersion"] = "autoscaling/v2".into();
                fields["spec"]["targetCPUUtilizationPercentage"] = Value::Null;
            }
            let object = Ref::new("HorizontalPodAutoscaler", &self.hpa.id.name);
            patches.push(Patch { object, fields, source });
        }
        if !change.sidecars.is_empty() {
            let object = self.template_holder().clone();
            let fields = json!({"spec": {"template": self.resized_template(&change.sidecars)?}});
            patches.push(Patch { source: self.surroundings.sources.get(&object), object, fields });
        }
        Ok(patches)
    }

    /// The ScaledObject in the files that makes this HPA, and its triggers. `None` if KEDA would not
    /// read one of them as the audit did, or if the operator changes them.
    pub(super) fn editable_triggers(&self) -> Option<(&Ref, &[Value])> {
        let owner = self.hpa.owner.as_ref().filter(|owner| owner.kind == ScaledObject::KIND)?;
        let triggers = &self.hpa_source()?.triggers;
        let is_understood = triggers_for(&self.hpa.metrics, triggers) == *triggers;
        (is_understood && self.migrating_object().is_none()).then_some((owner, triggers))
    }

    /// The manifests of the HPA and of its pod template.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.hpa_source().into_iter().chain(self.surroundings.sources.get(self.template_holder()))
    }
}
