//! A KEDA ScaledObject, whose `cpu` and `memory` triggers become the metrics of its HPA.

use serde::Deserialize;
use serde_json::{Value, json};

use super::meta::Metadata;
use super::ownership::Ownership;
use super::{Hpa, Identity, PackedLabels, Ref};
use crate::api::{Metric, Resource, ResourceMetric, Target};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "ScaledObjectFields")]
pub struct ScaledObject {
    pub id: Identity,
    pub uid: String,
    pub target: Ref,
    /// One for each `cpu` or `memory` trigger.
    pub metrics: Vec<Metric>,
    /// The text of our state annotation.
    pub state: Option<String>,
    /// KEDA has been told to stop scaling, and deletes the HPA meanwhile.
    pub is_suspended: bool,
    /// The position of our entry in `metadata.managedFields`.
    pub our_managed_fields: Option<usize>,
    triggers_manager: Option<String>,
    labels: PackedLabels,
    paused: bool,
}

impl ScaledObject {
    pub const KIND: &str = "ScaledObject";

    pub fn owns(&self, hpa: &Hpa) -> bool {
        hpa.owner
            .as_ref()
            .is_some_and(|owner| owner.kind == Self::KIND && owner.name == self.id.name)
    }

    /// The HPA as it will be once KEDA has caught up, and as if it were the user's own. So the plan
    /// never takes KEDA's delay for a revert. A suspended object has no HPA to pass.
    pub fn as_hpa(&self, hpa: Option<&Hpa>) -> Hpa {
        let mut hpa = hpa.cloned().unwrap_or_else(|| Hpa {
            id: Identity { name: format!("keda-hpa-{}", self.id.name), ..self.id.clone() },
            labels: self.labels.clone(),
            target: self.target.clone(),
            ..Hpa::default()
        });
        hpa.metrics.retain(|metric| metric.resource().is_none());
        hpa.metrics.extend(self.metrics.iter().cloned());
        Hpa {
            owner: None,
            paused: self.paused || self.is_suspended,
            state: self.state.clone(),
            rewrite: None,
            our_managed_fields: None,
            metrics_manager: self.triggers_manager.clone(),
            ..hpa
        }
    }
}

/// `triggers`, changed to give these CPU and memory metrics.
///
/// KEDA names each external metric after its trigger's position. So the list grows and shrinks at
/// its end, and a trigger that takes another's place also takes its name.
pub fn triggers_for(metrics: &[Metric], triggers: &[Value]) -> Vec<Value> {
    let wanted: Vec<_> = metrics.iter().filter_map(Metric::resource).collect();
    let mut places = Vec::new();
    let mut unplaced: Vec<_> = wanted.iter().map(|metric| metric.resource).collect();
    for trigger in triggers {
        match trigger_metric(trigger) {
            None => places.push((trigger, None)),
            Some(old) => {
                if let Some(at) = unplaced.iter().position(|resource| *resource == old.resource) {
                    unplaced.remove(at);
                    places.push((trigger, Some(old)));
                }
            }
        }
    }

    let mut missing = wanted.clone();
    missing.retain(|&metric| places.iter().all(|(_, old)| old.as_ref() != Some(metric)));
    let mut changed = Vec::new();
    for (trigger, old) in places {
        match old {
            Some(old) if !wanted.contains(&&old) => {
                let at = missing.iter().position(|new| new.resource == old.resource);
                changed.extend(at.map(|at| trigger_for(missing.remove(at), trigger.get("name"))));
            }
            _ => changed.push(trigger.clone()),
        }
    }
    changed.extend(missing.into_iter().map(|metric| trigger_for(metric, None)));
    changed
}

/// The triggers that give these CPU and memory metrics, as one line of YAML.
pub fn describe_triggers(metrics: &[Metric]) -> String {
    let describe = |ResourceMetric { resource, container, target }: &ResourceMetric| {
        let (metric_type, value) = type_and_value(target);
        let container = match container {
            // Quoted where YAML would take the name for a number or a boolean.
            Some(name) => format!(
                "containerName: {}, ",
                serde_saphyr::to_string(name).unwrap_or_default().trim()
            ),
            None => String::new(),
        };
        format!(
            "{{type: {resource}, metricType: {metric_type}, metadata: {{{container}value: {value:?}}}}}"
        )
    };
    let triggers: Vec<_> = metrics.iter().filter_map(Metric::resource).map(describe).collect();
    format!("[{}]", triggers.join(", "))
}

fn type_and_value(target: &Target) -> (&'static str, String) {
    match target {
        Target::Utilization(percent) => ("Utilization", percent.to_string()),
        Target::AverageValue(quantity) => ("AverageValue", quantity.to_string()),
    }
}

fn trigger_for(metric: &ResourceMetric, name: Option<&Value>) -> Value {
    let (metric_type, value) = type_and_value(&metric.target);
    let mut trigger =
        json!({"type": metric.resource, "metricType": metric_type, "metadata": {"value": value}});
    if let Some(container) = &metric.container {
        trigger["metadata"]["containerName"] = json!(container);
    }
    if let Some(name) = name {
        trigger["name"] = name.clone();
    }
    trigger
}

/// `None` for any other type of trigger, and for one that KEDA cannot read either.
fn trigger_metric(trigger: &Value) -> Option<ResourceMetric> {
    let (resource, metadata) =
        (Resource::deserialize(&trigger["type"]).ok()?, &trigger["metadata"]);
    let value = metadata["value"].as_str()?;
    // Before KEDA 2.18 the type could also stand in the metadata.
    let target = match trigger["metricType"].as_str().or(metadata["type"].as_str())? {
        "Utilization" => Target::Utilization(value.parse().ok()?),
        "AverageValue" => Target::AverageValue(value.parse().ok()?),
        _ => return None,
    };
    let container = metadata["containerName"].as_str().filter(|name| !name.is_empty());
    Some(ResourceMetric { resource, container: container.map(str::to_owned), target })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ScaledObjectFields {
    metadata: Metadata<ScaledObjectAnnotations, Ownership>,
    spec: ScaledObjectSpec,
}

#[derive(Default, Deserialize)]
struct ScaledObjectAnnotations {
    #[serde(rename = "sidecar-hpa.dev/paused")]
    paused: Option<String>,
    #[serde(rename = "sidecar-hpa.dev/state")]
    state: Option<String>,
    #[serde(rename = "autoscaling.keda.sh/paused")]
    keda_paused: Option<String>,
    #[serde(rename = "autoscaling.keda.sh/paused-replicas")]
    keda_paused_replicas: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ScaledObjectSpec {
    scale_target_ref: KedaTargetRef,
    triggers: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KedaTargetRef {
    kind: String,
    name: String,
}

impl From<ScaledObjectFields> for ScaledObject {
    fn from(ScaledObjectFields { metadata, spec }: ScaledObjectFields) -> Self {
        let KedaTargetRef { kind, name } = spec.scale_target_ref;
        let annotations = &metadata.annotations;
        // KEDA takes any value for true that Go does not read as false.
        let is_true = |text: &str| !["0", "f", "F", "false", "FALSE", "False"].contains(&text);
        Self {
            id: metadata.identity(),
            target: Ref::new(if kind.is_empty() { "Deployment" } else { &kind }, name),
            metrics: spec
                .triggers
                .iter()
                .filter_map(trigger_metric)
                .map(Metric::Resource)
                .collect(),
            is_suspended: annotations.keda_paused_replicas.is_some()
                || annotations.keda_paused.as_deref().is_some_and(is_true),
            paused: annotations.paused.as_deref() == Some("true"),
            labels: (&metadata.labels).into(),
            state: metadata.annotations.state,
            our_managed_fields: metadata.managed_fields.our_entry,
            triggers_manager: metadata.managed_fields.manager,
            uid: metadata.uid,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_triggers_keep_their_places_through_a_rename() {
        let queue = json!({"type": "rabbitmq", "metadata": {"value": "5"}});
        let unreadable = json!({"type": "cpu", "metadata": {"value": "lots"}});
        let memory =
            json!({"type": "memory", "metadata": {"type": "AverageValue", "value": "1Gi"}});
        let declared = json!({"type": "cpu", "name": "busy", "metricType": "Utilization", "metadata": {"value": "75"}});
        let kept = Metric::Resource(trigger_metric(&memory).unwrap());
        let others = [queue, unreadable, memory];

        let mut triggers = [&[declared.clone()][..], &others].concat();
        let value = || Target::millicores(750);
        for cpu in [
            vec![Metric::container_cpu("app", Target::Utilization(75))],
            vec![
                Metric::container_cpu("app", value()),
                Metric::container_cpu("api", value()),
                Metric::pod_cpu(value()),
            ],
            vec![Metric::container_cpu("api", value()), Metric::pod_cpu(value())],
            vec![Metric::pod_cpu(Target::Utilization(75))],
        ] {
            let metrics = [cpu, vec![kept.clone()]].concat();
            triggers = triggers_for(&metrics, &triggers);
            let read: Vec<_> =
                triggers.iter().filter_map(trigger_metric).map(Metric::Resource).collect();
            assert!(read.len() == metrics.len() && crate::api::same_metrics(&read, &metrics));
            assert_eq!((&triggers[0]["name"], &triggers[1..4]), (&json!("busy"), &others[..]));
        }
        assert_eq!(triggers[0], declared);
    }

    #[test]
    fn the_triggers_to_paste_are_the_ones_that_we_would_write() {
        let metrics = [
            Metric::container_cpu("123", Target::Utilization(75)),
            Metric::container_cpu("proxy", Target::millicores(2000)),
            Metric::pod_cpu(Target::Utilization(90)),
        ];
        let pasted: Vec<Value> = serde_saphyr::from_str(&describe_triggers(&metrics)).unwrap();
        assert_eq!(pasted, triggers_for(&metrics, &[]));
    }
}
