//! Who owns an object's metrics, as its `managedFields` tell.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::MANAGER;

#[derive(Default, Deserialize)]
#[serde(from = "Vec<ManagedFieldsEntry>")]
pub(super) struct Ownership {
    /// The position of our own entry.
    pub our_entry: Option<usize>,
    /// The first other manager that owns the metrics.
    pub manager: Option<String>,
    /// Some manager has set them with a server-side apply.
    pub is_applied: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ManagedFieldsEntry {
    manager: String,
    operation: String,
    fields_v1: OwnedFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnedFields {
    #[serde(rename = "f:spec")]
    spec: OwnedSpec,
}

#[derive(Default, Deserialize)]
struct OwnedSpec {
    /// An HPA's field in `autoscaling/v2` and `v1`, and a ScaledObject's.
    #[serde(
        rename = "f:metrics",
        alias = "f:targetCPUUtilizationPercentage",
        alias = "f:triggers"
    )]
    metrics: Option<IgnoredAny>,
}

impl From<Vec<ManagedFieldsEntry>> for Ownership {
    fn from(entries: Vec<ManagedFieldsEntry>) -> Self {
        let others = entries.iter().filter(|entry| entry.manager != MANAGER);
        let mut owners = others.filter(|entry| entry.fields_v1.spec.metrics.is_some());
        Self {
            our_entry: entries.iter().position(|entry| entry.manager == MANAGER),
            manager: owners.clone().next().map(|entry| entry.manager.clone()),
            is_applied: owners.any(|entry| entry.operation == "Apply"),
        }
    }
}
