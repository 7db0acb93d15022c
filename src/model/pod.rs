//! A pod, as far as autoscaling is concerned.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::Deserialize;

use super::meta::Metadata;
use super::{Identity, Labels, PodOwner, PodShape, Ref, WorkloadKind};
use crate::api::Time;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "PodObject")]
pub struct Pod {
    pub id: Identity,
    pub labels: Arc<Labels>,
    pub shape: Arc<PodShape>,
    pub owner: Option<Arc<Ref>>,
    pub phase: Phase,
    pub ready: bool,
    /// When `ready` last changed.
    pub ready_changed: Option<Time>,
    pub created: Option<Time>,
    /// When its deletion was asked for.
    pub deleted: Option<Time>,
    /// When one of its containers last ended and was started again.
    pub restarted: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

impl Pod {
    /// Running or about to, and not on its way out.
    pub fn is_active(&self) -> bool {
        self.deleted.is_none() && !matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Taking its share of the load.
    pub fn is_serving(&self) -> bool {
        self.deleted.is_none() && self.phase == Phase::Running && self.ready
    }

    /// The object that a user knows this pod by: its Deployment, say, and not its ReplicaSet.
    pub fn workload(&self) -> Ref {
        // A Rollout's pods may carry a Deployment's label as well, so later kinds go first.
        let revision = |kind: WorkloadKind| Some(Ref::new(kind.name(), self.revision_of(kind)?));
        (WorkloadKind::ALL.into_iter().rev().find_map(revision))
            .or_else(|| self.owner.as_deref().cloned())
            .unwrap_or_else(|| Ref::new("Pod", &self.id.name))
    }

    /// The name of its owner without the hash or number, if that is a revision of such a workload.
    pub(super) fn revision_of(&self, kind: WorkloadKind) -> Option<&str> {
        let owner = self.owner.as_ref()?;
        match kind.pod_owner() {
            PodOwner::ReplicaSet { hash_label } if owner.kind == "ReplicaSet" => {
                owner.name.strip_suffix(self.labels.get(hash_label)?.as_str())?.strip_suffix('-')
            }
            PodOwner::ReplicationController if owner.kind == "ReplicationController" => {
                let (name, number) = owner.name.rsplit_once('-')?;
                number.parse::<u64>().is_ok().then_some(name)
            }
            _ => None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodObject {
    metadata: Metadata,
    spec: PodShape,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodStatus {
    phase: Phase,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodCondition {
    r#type: String,
    status: String,
    #[serde(rename = "lastTransitionTime")]
    changed: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    last_state: LastState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LastState {
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<Time>,
}

impl From<PodObject> for Pod {
    fn from(PodObject { metadata, spec, status }: PodObject) -> Self {
        // `deletionTimestamp` is the end of the grace period, not its start.
        let grace = metadata.deletion_grace_period_seconds.and_then(TimeDelta::try_seconds);
        let asked = |end: Time| end.checked_sub_signed(grace.unwrap_or_default()).unwrap_or(end);
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let containers = status.container_statuses.iter().chain(&status.init_container_statuses);
        Self {
            id: metadata.identity(),
            owner: metadata.owner().map(Arc::new),
            phase: status.phase,
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed: ready.and_then(|ready| ready.changed),
            created: metadata.creation_timestamp,
            deleted: metadata.deletion_timestamp.map(asked),
            restarted: containers
                .filter_map(|c| c.last_state.terminated.as_ref()?.finished_at)
                .max(),
            labels: Arc::new(metadata.labels),
            shape: Arc::new(spec),
        }
    }
}
