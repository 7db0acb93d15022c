//! The annotation that the chart's admission policy reads.
//!
//! The policy's language cannot parse JSON, so it cannot read our state. It spells the metrics of
//! each update as this module does (`config/chart/files/policy.yaml`) and compares the words.

use crate::api::{Metric, ResourceMetric, same_metrics};

/// What we replaced and with what, such as `cpu=75% -> app/cpu=75%,proxy/cpu=400m`. `None` if the
/// HPA has the metrics that its user declared.
///
/// Naming both sides makes the annotation void as soon as someone else changes the metrics. Only
/// CPU and memory metrics are listed, because we never change the others.
pub fn rewrite_annotation(declared: &[Metric], written: &[Metric]) -> Option<String> {
    if same_metrics(declared, written) {
        return None;
    }
    Some(format!("{} -> {}", spell(declared), spell(written)))
}

fn spell(metrics: &[Metric]) -> String {
    let word = |ResourceMetric { resource, container, target }: &ResourceMetric| match container {
        Some(container) => format!("{container}/{resource}={target}"),
        None => format!("{resource}={target}"),
    };
    metrics.iter().filter_map(Metric::resource).map(word).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Target;

    #[test]
    fn only_a_changed_list_is_spelt_out() {
        let queue = Metric::from(json!({"type": "External"}));
        let declared = [Metric::pod_cpu(Target::Utilization(75)), queue.clone()];
        let written = [
            Metric::container_cpu("app", Target::Utilization(75)),
            queue,
            Metric::container_cpu("proxy", Target::millicores(400)),
        ];
        assert_eq!(
            rewrite_annotation(&declared, &written).as_deref(),
            Some("cpu=75% -> app/cpu=75%,proxy/cpu=400m")
        );
        assert_eq!(rewrite_annotation(&declared, &declared), None);
    }
}
