//! Objects that can get in an HPA's way, and that only an audit reads.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::api::{Quantity, Resource};
use crate::model::{Identity, PodShape, Ref};

/// A VerticalPodAutoscaler.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Vpa {
    pub metadata: Identity,
    spec: VpaSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VpaSpec {
    target_ref: Ref,
    update_policy: UpdatePolicy,
    resource_policy: ResourcePolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct UpdatePolicy {
    update_mode: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ResourcePolicy {
    container_policies: Vec<ContainerPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerPolicy {
    container_name: String,
    mode: Value,
    controlled_resources: Option<Vec<String>>,
}

impl Vpa {
    pub fn target(&self) -> &Ref {
        &self.spec.target_ref
    }

    /// Whether it changes this container's request.
    pub(super) fn resizes(&self, container: &str, resource: Resource) -> bool {
        // An unquoted `Off` is YAML for false.
        let is_off = |mode: &Value| mode == "Off" || mode == false;
        let policies = &self.spec.resource_policy.container_policies;
        let named = |name: &str| policies.iter().find(|policy| policy.container_name == name);
        let controls = |policy: &ContainerPolicy| {
            let resources = policy.controlled_resources.as_ref();
            !is_off(&policy.mode) && resources.is_none_or(|all| all.contains(&resource.to_string()))
        };
        !is_off(&self.spec.update_policy.update_mode)
            && named(container).or_else(|| named("*")).is_none_or(controls)
    }
}

/// A ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub metadata: Identity,
    spec: QuotaSpec,
    status: QuotaStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct QuotaSpec {
    hard: BTreeMap<String, Quantity>,
    scopes: Vec<String>,
    scope_selector: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    used: BTreeMap<String, Quantity>,
}

/// How many pods of one shape a quota's tightest item lets in.
pub(super) struct Room<'a> {
    pub item: &'a str,
    pub hard: &'a Quantity,
    /// `None` in a manifest, where `pods` is the room in an empty namespace.
    pub used: Option<&'a Quantity>,
    pub pods: u64,
}

impl Quota {
    /// `None` for a scoped quota, which may not apply to these pods.
    pub(super) fn room_for(&self, shape: &PodShape) -> Option<Room<'_>> {
        let is_scoped = self.spec.scope_selector.is_some()
            || self
                .spec
                .scopes
                .iter()
                .any(|scope| scope != "NotTerminating" && scope != "NotBestEffort");
        if is_scoped {
            return None;
        }
        let cost = |item: &str| match item {
            "pods" | "count/pods" => Some(1000),
            "cpu" | "requests.cpu" => shape.total_request(Resource::Cpu),
            "memory" | "requests.memory" => shape.total_request(Resource::Memory),
            "limits.cpu" => {
                shape.containers.iter().filter_map(|c| c.cpu_limit).reduce(u64::saturating_add)
            }
            _ => None,
        };
        let rooms = self.spec.hard.iter().filter_map(|(item, hard)| {
            let used = self.status.used.get(item);
            let left = hard.millis().saturating_sub(used.map_or(0, Quantity::millis));
            Some(Room { item, hard, used, pods: left.checked_div(cost(item)?)? })
        });
        rooms.min_by_key(|room| room.pods)
    }
}
