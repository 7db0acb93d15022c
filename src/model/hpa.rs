//! An `autoscaling/v2` HorizontalPodAutoscaler.

use k8s_openapi::api::autoscaling::v2::{HPAScalingPolicy, HPAScalingRules};
use serde::Deserialize;

use super::meta::Metadata;
use super::ownership::Ownership;
use super::{Deployer, Identity, PackedLabels, Ref};
use crate::api::{MANAGED_BY_LABEL, MANAGER, Metric, Quantity, Resource, ResourceMetric};

pub type Behavior = k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerBehavior;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "HpaObject")]
pub struct Hpa {
    pub id: Identity,
    pub uid: String,
    pub labels: PackedLabels,
    pub deployer: Option<Deployer>,
    /// The controller that owns it, such as a KEDA ScaledObject, and that object's UID.
    pub owner: Option<Ref>,
    pub owner_uid: Option<String>,
    /// Made from an `hpaTemplate`.
    pub generated: bool,
    pub paused: bool,
    /// The text of our state annotation.
    pub state: Option<String>,
    /// The text of our annotation for the admission policy.
    pub rewrite: Option<String>,
    pub target: Ref,
    pub target_api_version: String,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// Never empty: an empty list reads as the Kubernetes default.
    pub metrics: Vec<Metric>,
    pub behavior: Option<Box<Behavior>>,
    pub status: HpaStatus,
    /// The position of our entry in `metadata.managedFields`.
    pub our_managed_fields: Option<usize>,
    /// The other field manager that owns `spec.metrics`.
    pub metrics_manager: Option<String>,
    /// Another manager has set `spec.metrics` with a server-side apply.
    pub metrics_are_applied: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HpaStatus {
    pub current_replicas: u32,
    pub desired_replicas: u32,
    /// One entry per metric as of the controller's last pass. `None` is a metric that failed.
    pub readings: Vec<Option<Reading>>,
    pub conditions: Vec<HpaCondition>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// Set for `Resource` and `ContainerResource` metrics on CPU or memory.
    pub resource: Option<Resource>,
    pub container: Option<String>,
    pub utilization: Option<u32>,
    pub average_value: Option<Quantity>,
    pub value: Option<Quantity>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HpaCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Hpa {
    /// No metric works. `ScalingActive` cannot tell: it is also false when one metric of several
    /// fails, and at zero replicas.
    pub fn is_dead(&self) -> bool {
        let readings = &self.status.readings;
        let has_tried = !readings.is_empty() || self.inactive().is_some();
        self.status.current_replicas > 0 && has_tried && readings.iter().all(Option::is_none)
    }

    /// Takes over the version of `newer` and the values that its metrics read, and returns whether
    /// that leaves the two the same.
    pub(super) fn catch_up_with(&mut self, newer: &Self) -> bool {
        self.id.resource_version.clone_from(&newer.id.resource_version);
        for pair in self.status.readings.iter_mut().zip(&newer.status.readings) {
            if let (Some(old), Some(new)) = pair {
                old.utilization = new.utilization;
                old.average_value.clone_from(&new.average_value);
                old.value.clone_from(&new.value);
            }
        }
        self == newer
    }

    /// The `ScalingActive` condition, while it is false.
    pub fn inactive(&self) -> Option<&HpaCondition> {
        self.status.conditions.iter().find(|c| c.r#type == "ScalingActive" && c.status == "False")
    }

    /// The controller's condition that says why it cannot scale, whatever the metrics.
    pub fn cannot_scale(&self) -> Option<&HpaCondition> {
        let is_unable = |c: &&HpaCondition| c.r#type == "AbleToScale" && c.status == "False";
        let is_selector = |c: &&HpaCondition| c.reason.contains("Selector");
        self.status.conditions.iter().find(is_unable).or(self.inactive().filter(is_selector))
    }

    pub fn reading(&self, metric: &ResourceMetric) -> Option<&Reading> {
        let mut readings = self.status.readings.iter().flatten();
        readings.find(|r| r.resource == Some(metric.resource) && r.container == metric.container)
    }

    /// Whether the controller's last pass failed on this metric, which is one of `self.metrics`.
    pub fn failed_on(&self, metric: &ResourceMetric) -> bool {
        let readings = &self.status.readings;
        readings.len() == self.metrics.len()
            && readings.contains(&None)
            && self.reading(metric).is_none()
    }
}

/// `behavior` as the API server stores it, with every rule filled in.
pub fn with_default_rules(behavior: &Behavior) -> Behavior {
    let policy =
        |type_: &str, value| HPAScalingPolicy { type_: type_.into(), value, period_seconds: 15 };
    let fill = |rules: &Option<HPAScalingRules>, window, policies| {
        let rules = rules.clone().unwrap_or_default();
        Some(HPAScalingRules {
            policies: rules.policies.or(Some(policies)),
            select_policy: rules.select_policy.or(Some("Max".into())),
            stabilization_window_seconds: rules.stabilization_window_seconds.or(window),
            tolerance: rules.tolerance,
        })
    };
    Behavior {
        scale_up: fill(
            &behavior.scale_up,
            Some(0),
            vec![policy("Pods", 4), policy("Percent", 100)],
        ),
        // The scale-down window stays unset, because its default is a controller flag.
        scale_down: fill(&behavior.scale_down, None, vec![policy("Percent", 100)]),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HpaObject {
    metadata: Metadata<HpaAnnotations, Ownership>,
    spec: HpaSpec,
    status: StatusObject,
}

#[derive(Default, Deserialize)]
struct HpaAnnotations {
    #[serde(rename = "sidecar-hpa.dev/paused")]
    paused: Option<String>,
    #[serde(rename = "sidecar-hpa.dev/state")]
    state: Option<String>,
    #[serde(rename = "sidecar-hpa.dev/rewrite")]
    rewrite: Option<String>,
    #[serde(rename = "meta.helm.sh/release-name")]
    helm_release: Option<String>,
    #[serde(rename = "argocd.argoproj.io/tracking-id")]
    argo_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct HpaSpec {
    scale_target_ref: ScaleTargetRef,
    min_replicas: Option<u32>,
    max_replicas: u32,
    metrics: Vec<Metric>,
    behavior: Option<Box<Behavior>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ScaleTargetRef {
    api_version: String,
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StatusObject {
    current_replicas: u32,
    desired_replicas: u32,
    current_metrics: Option<Vec<MetricStatus>>,
    conditions: Vec<HpaCondition>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct MetricStatus {
    resource: Option<SourceStatus>,
    container_resource: Option<SourceStatus>,
    pods: Option<SourceStatus>,
    object: Option<SourceStatus>,
    external: Option<SourceStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SourceStatus {
    name: serde_json::Value,
    container: Option<String>,
    current: CurrentValue,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct CurrentValue {
    average_utilization: Option<i64>,
    average_value: Option<Quantity>,
    value: Option<Quantity>,
}

impl MetricStatus {
    fn read(self) -> Option<Reading> {
        let source = self
            .resource
            .or(self.container_resource)
            .or(self.pods)
            .or(self.object)
            .or(self.external)?;
        Some(Reading {
            resource: Resource::deserialize(&source.name).ok(),
            container: source.container,
            utilization: source.current.average_utilization.and_then(|u| u.try_into().ok()),
            average_value: source.current.average_value,
            value: source.current.value,
        })
    }
}

impl From<HpaObject> for Hpa {
    fn from(HpaObject { metadata, mut spec, mut status }: HpaObject) -> Self {
        if spec.metrics.is_empty() {
            spec.metrics.push(Metric::kubernetes_default());
        }
        spec.metrics.shrink_to_fit();
        status.conditions.shrink_to_fit();
        let owner = metadata.owner();
        Self {
            id: metadata.identity(),
            owner_uid: metadata.controller().map(|owner| owner.uid.clone()),
            generated: match &owner {
                Some(owner) => owner.kind == "SidecarAwareAutoscaling",
                None => metadata.labels.get(MANAGED_BY_LABEL).is_some_and(|by| by == MANAGER),
            },
            owner,
            our_managed_fields: metadata.managed_fields.our_entry,
            metrics_manager: metadata.managed_fields.manager,
            metrics_are_applied: metadata.managed_fields.is_applied,
            labels: (&metadata.labels).into(),
            deployer: Deployer::of(
                &metadata.labels,
                metadata.annotations.helm_release.as_deref(),
                metadata.annotations.argo_id.as_deref(),
            ),
            uid: metadata.uid,
            paused: metadata.annotations.paused.as_deref() == Some("true"),
            state: metadata.annotations.state,
            rewrite: metadata.annotations.rewrite,
            target: Ref { kind: spec.scale_target_ref.kind, name: spec.scale_target_ref.name },
            target_api_version: spec.scale_target_ref.api_version,
            min_replicas: spec.min_replicas.unwrap_or(1),
            max_replicas: spec.max_replicas,
            metrics: spec.metrics,
            behavior: spec.behavior,
            status: HpaStatus {
                current_replicas: status.current_replicas,
                desired_replicas: status.desired_replicas,
                readings: status
                    .current_metrics
                    .into_iter()
                    .flatten()
                    .map(MetricStatus::read)
                    .collect(),
                conditions: status.conditions,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::api::{PAUSED_ANNOTATION, STATE_ANNOTATION};

    #[test]
    fn dead_means_no_valid_reading_while_there_are_replicas() {
        let dead = |replicas: u32, readings: Value| {
            let status = json!({"currentReplicas": replicas, "currentMetrics": readings});
            from_value::<Hpa>(json!({"status": status})).unwrap().is_dead()
        };
        let valid = json!({"type": "Resource", "resource": {"name": "cpu", "current": {}}});
        assert!(dead(6, json!([{"type": ""}])));
        assert!(!dead(6, json!([{"type": ""}, valid])));
        assert!(!dead(0, json!([{"type": ""}])));
        assert!(!dead(6, Value::Null), "the controller has not looked yet");
    }

    #[test]
    fn reads_our_annotations_and_the_default_metric() {
        let annotations = json!({PAUSED_ANNOTATION: "true", STATE_ANNOTATION: "{}"});
        let hpa: Hpa = from_value(json!({"metadata": {"annotations": annotations}})).unwrap();
        assert!(hpa.paused);
        assert_eq!(hpa.state.as_deref(), Some("{}"));
        assert_eq!(hpa.metrics, [Metric::kubernetes_default()]);
    }
}
