//! What is particular to an HPA that is made from an `hpaTemplate`.

use super::snapshot::Subject;
use crate::api::{HpaTemplate, Metric, Quantity, Spec, Target};
use crate::model::{Behavior, Hpa, with_default_rules};

pub(super) const DEFAULT_PERCENT: u32 = 75;

/// A generated HPA is declared like any other, on the whole pod, and then migrated.
pub fn metrics(spec: &Spec) -> Option<Vec<Metric>> {
    let template = spec.hpa_template.as_ref()?;
    let percent = spec.target_cpu_utilization.unwrap_or(DEFAULT_PERCENT);
    let has_its_own = template.metrics.iter().any(Metric::is_pod_cpu);
    let cpu = (!has_its_own).then(|| Metric::pod_cpu(Target::Utilization(percent)));
    Some(cpu.into_iter().chain(template.metrics.iter().cloned()).collect())
}

/// Whether a generated HPA differs from its template in anything but its metrics.
pub(super) fn template_differs(subject: &Subject, is_new_generation: bool) -> bool {
    let Some(object) = &subject.snapshot.autoscaling else { return false };
    let Some(template) = &object.spec.hpa_template else { return false };
    subject.hpa.is_none_or(|hpa| {
        hpa.target != subject.snapshot.target
            || hpa.target_api_version != subject.workload.kind.api_version()
            || hpa.owner_uid != object.metadata.uid
            || (hpa.min_replicas, hpa.max_replicas)
                != (template.min_replicas, template.max_replicas)
            || !same_behavior(template, hpa, is_new_generation)
    })
}

/// Servers before 1.35 drop `tolerance`, so its absence is a difference only once per generation.
fn same_behavior(template: &HpaTemplate, hpa: &Hpa, first_try: bool) -> bool {
    let comparable = |behavior: &Behavior| {
        let Behavior { scale_up, scale_down } = with_default_rules(behavior);
        [scale_up, scale_down].map(Option::unwrap_or_default).map(|mut rules| {
            let tolerance = rules.tolerance.take();
            (rules, tolerance.and_then(|text| Quantity::parse_millis(&text.0).ok()))
        })
    };
    match (template.behavior.as_deref().map(comparable), hpa.behavior.as_deref().map(comparable)) {
        (Some(wanted), Some(stored)) => wanted.iter().zip(&stored).all(|(wanted, stored)| {
            wanted.0 == stored.0 && (wanted.1 == stored.1 || stored.1.is_none() && !first_try)
        }),
        (wanted, stored) => wanted.is_none() && stored.is_none(),
    }
}
