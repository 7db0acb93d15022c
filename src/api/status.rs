//! What the operator reports. The doc comments here are what `kubectl explain` prints.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::descriptions::join_wrapped_lines;
use super::{Metric, Time};

/// What was measured and what was done about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = join_wrapped_lines)]
// Without a status, kstatus would take an object that no operator has seen to be current.
#[schemars(extend("default" = {"observedGeneration": -1}))]
pub struct Status {
    /// The generation of the spec that this status describes, or -1 until the operator has seen it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// The HPA that scales the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hpa_name: Option<String>,

    /// The container that is taken to be the app.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app_container: Option<String>,

    /// What the sidecars do to a pod-wide CPU metric. Observing: too little evidence.
    /// Proportional: no harm. Inflated: they add replicas that the app does not need. Diluted:
    /// they hide the app's load. MissingRequest: one has no CPU request, which kills the metric.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,

    /// The kind of CPU metric that the HPA has now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scaling_on: Option<ScalingOn>,

    /// The HPA's spec.metrics as they should be at rest, ready to paste into its manifest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recommended_metrics: Vec<Metric>,

    /// The replica count that recommendedMetrics would give at the present load.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub projected_replicas: Option<u32>,

    /// How each sidecar's CPU relates to the app's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sidecars: Vec<SidecarStatus>,

    /// The latest change to the HPA's metrics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_change: Option<Change>,

    /// The last few changes to the HPA's metrics, oldest first, with what they did to the replicas.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<PastChange>,

    /// Ready is always present. Reconciling, Stalled, RolledBack, SidecarSaturated, ForeignPods,
    /// Contested and Paused are present while they hold, and Backfilled when Prometheus is set up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// The operator's memory, mirroring its annotation on the HPA. Not for users to read or edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,

    /// The measurements behind the verdict, in compact form. Not for users to read or edit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    #[default]
    Observing,
    Proportional,
    Inflated,
    Diluted,
    MissingRequest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScalingOn {
    Resource,
    ContainerResource,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SidecarStatus {
    /// The sidecar's container name.
    pub name: String,

    /// Pearson's r between the app's and the sidecar's CPU per pod, from -1 to 1. Absent until
    /// both have varied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation: Option<String>,

    /// FollowsLoad: it works when the app does. Independent: it keeps its own schedule. Idle: too
    /// small to matter. Saturated: flat at its limit. Unknown: too little evidence.
    pub pattern: Pattern,

    /// The CPU request that it should have once the HPA has recommendedMetrics. Absent if the
    /// present one is about right, or until there are 20 times minDuration of samples.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recommended_request: Option<String>,

    /// The CPU limit that goes with it. Absent if the present one should stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recommended_limit: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Pattern {
    FollowsLoad,
    Independent,
    Idle,
    Saturated,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// When the HPA was written.
    pub time: Time,
    /// Why, as in the Event that reports it.
    pub reason: String,
    /// The metrics before the change.
    pub before: Vec<Metric>,
    /// The metrics after the change.
    pub after: Vec<Metric>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PastChange {
    /// When the HPA was written.
    pub time: Time,
    /// Why, as in the Event that reports it.
    pub reason: String,
    /// The metrics after the change, in short.
    pub metrics: String,
    /// The replicas at the time of the change.
    #[schemars(with = "i32")]
    pub replicas_before: u32,
    /// The replicas ten minutes later, or at the next change if that came sooner.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub replicas_after: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// The cause, in one word.
    pub reason: String,
    /// The numbers and the next step.
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the spec that the condition describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
}

impl Verdict {
    /// Whether the app container would be the better thing to scale on.
    pub fn is_harmful(self) -> bool {
        !matches!(self, Self::Observing | Self::Proportional)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}
