//! What a user asks for. The doc comments here are what `kubectl explain` prints.

use chrono::TimeDelta;
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::descriptions::join_wrapped_lines;
use super::{Metric, PAUSED_ANNOTATION, Period, Status};

/// The workload to look after, and how. Only targetRef.name is required.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "sidecar-hpa.dev",
    version = "v1alpha1",
    kind = "SidecarAwareAutoscaling",
    plural = "sidecarawareautoscalings",
    shortname = "saa",
    namespaced,
    status = "Status",
    doc = "SidecarAwareAutoscaling measures how a workload's app and sidecars use CPU, moves its \
           HorizontalPodAutoscaler to the app container where that helps, and keeps it scaling \
           through container renames.",
    printcolumn = r#"{"name":"Target","type":"string","jsonPath":".spec.targetRef.name"}"#,
    printcolumn = r#"{"name":"App","type":"string","jsonPath":".status.appContainer"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Scaling On","type":"string","jsonPath":".status.scalingOn"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Pod-wide Verdict","type":"string","priority":1,"jsonPath":".status.verdict"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[x_kube(validation = Rule::new("has(self.hpaTemplate) == has(oldSelf.hpaTemplate)").message(
    "hpaTemplate cannot be added or removed: delete this object and create it again"
))]
#[serde(rename_all = "camelCase")]
#[schemars(transform = join_wrapped_lines)]
pub struct Spec {
    /// The workload that the HPA scales: a Deployment, StatefulSet, ReplicaSet, Argo Rollout or
    /// OpenShift DeploymentConfig in this namespace. It cannot be changed.
    #[x_kube(validation = Rule::new("self == oldSelf").message(
        "targetRef cannot be changed: create another object for the other workload"
    ))]
    pub target_ref: TargetRef,

    /// The container to scale on. By default it is found from the HPA and the pods. In a rename
    /// this field may change before or after the pod template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = CONTAINER_NAME))]
    pub app_container: Option<String>,

    /// The containers to scale on, for a pod with several, such as a web server and a worker. Each
    /// gets the target on its own request. By default they are found by measurement.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 63), regex(pattern = CONTAINER_NAME)))]
    #[x_kube(merge_strategy = ListMerge::Set)]
    pub app_containers: Vec<String>,

    /// Apply changes the HPA where that helps. Repair mends a dead HPA and follows renames, and
    /// only recommends the rest. Recommend measures and reports, and leaves the HPA as it is.
    #[serde(default)]
    pub mode: Mode,

    /// Measured migrates when the evidence calls for it. ContainerResource migrates now. Resource
    /// never migrates, and undoes a migration.
    #[serde(default)]
    pub strategy: Strategy,

    /// The app's target, in percent of its CPU request, while the HPA scales on that container.
    /// Defaults to the HPA's own number, or to 75 for a generated HPA.
    #[serde(rename = "targetCPUUtilization", default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 10_000))]
    pub target_cpu_utilization: Option<u32>,

    /// Generates an HPA, named like this object and owned by it. Leave it out to adopt the
    /// workload's existing HPA. It cannot be added or removed later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hpa_template: Option<HpaTemplate>,

    /// Settings for single sidecars. A sidecar that is not listed has the defaults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
    pub sidecars: Vec<SidecarPolicy>,

    /// How much evidence a verdict rests on.
    #[serde(default)]
    pub analysis: Analysis,
}

const CONTAINER_NAME: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    /// The workload's API version: apps/v1, argoproj.io/v1alpha1 for a Rollout, or
    /// apps.openshift.io/v1 for a DeploymentConfig.
    #[serde(default = "apps_v1")]
    #[schemars(length(min = 1, max = 317))]
    pub api_version: String,

    /// The workload's kind.
    #[serde(default = "deployment")]
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,

    /// The workload's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

fn apps_v1() -> String {
    "apps/v1".into()
}

fn deployment() -> String {
    "Deployment".into()
}

impl Default for TargetRef {
    fn default() -> Self {
        Self { api_version: apps_v1(), kind: deployment(), name: String::new() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Apply,
    Repair,
    Recommend,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Measured,
    ContainerResource,
    Resource,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.minReplicas <= self.maxReplicas").message(
    "minReplicas must not be above maxReplicas"
))]
#[serde(rename_all = "camelCase")]
pub struct HpaTemplate {
    /// The fewest replicas that the HPA scales to.
    #[serde(default = "one")]
    #[schemars(with = "i32", range(min = 1, max = i32::MAX))]
    pub min_replicas: u32,

    /// The most replicas that the HPA scales to.
    #[schemars(with = "i32", range(min = 1, max = i32::MAX))]
    pub max_replicas: u32,

    /// Scaling policies, as in an autoscaling/v2 HPA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behavior: Option<Box<HorizontalPodAutoscalerBehavior>>,

    /// Further metrics, as in an autoscaling/v2 HPA. They follow the app's CPU metric.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<MetricSpec>", length(max = 32))]
    pub metrics: Vec<Metric>,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SidecarPolicy {
    /// The sidecar's container name.
    #[schemars(length(max = 63), regex(pattern = CONTAINER_NAME))]
    pub name: String,

    /// A guard is an HPA metric that adds replicas before the sidecar runs out of CPU. Measured
    /// guards a sidecar that more replicas relieve. Always and Never overrule the measurement.
    #[serde(default)]
    pub guard: GuardPolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GuardPolicy {
    #[default]
    Measured,
    Always,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new(format!("{} > 0", seconds("window"))).message(
    "window must be longer than zero"
))]
#[x_kube(validation = Rule::new(format!("{} <= {}", seconds("minDuration"), seconds("window")))
    .message("minDuration must not be longer than window"))]
#[serde(rename_all = "camelCase")]
pub struct Analysis {
    /// How far back measurements count, such as 7d or 36h.
    #[serde(default = "a_week")]
    pub window: Period,

    /// How long to measure before a verdict that needs a pattern, such as 1h or 90m.
    #[serde(default = "an_hour")]
    pub min_duration: Period,
}

fn a_week() -> Period {
    Period(TimeDelta::days(7))
}

fn an_hour() -> Period {
    Period(TimeDelta::hours(1))
}

/// A CEL expression for a period in seconds. CEL's own `duration()` has no days.
fn seconds(field: &str) -> String {
    let units = [('w', 604_800), ('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)];
    let terms = units.map(|(unit, seconds)| {
        format!("int('0' + self.{field}.find('[0-9]+{unit}').replace('{unit}', '')) * {seconds}")
    });
    terms.join(" + ")
}

impl Default for Analysis {
    fn default() -> Self {
        Self { window: a_week(), min_duration: an_hour() }
    }
}

impl SidecarAwareAutoscaling {
    pub fn is_paused(&self) -> bool {
        let annotations = self.metadata.annotations.as_ref();
        annotations.and_then(|all| all.get(PAUSED_ANNOTATION)).is_some_and(|value| value == "true")
    }
}
