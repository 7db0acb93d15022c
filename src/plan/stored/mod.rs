//! The format in which [`State`] is stored: JSON with `"version": 1`.
//!
//! These types are the format, so that the working ones can change freely. A field may be added if
//! it has a default, which also lets an earlier release read it. Anything else takes a new version.

mod shorthand;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::backoff::RevertBackoff;
use super::containers::{ContainerIdentity, Identities};
use super::declared::{DeclaredMetric, MetricRoles, Role, WrittenMetric};
use super::desired::{Bridge, Excess, Floor, Rollback, Scaling};
use super::{Problem, State};
use crate::analysis::{Guard, GuardPhase, Guards, Trial};
use crate::api::{Metric, Millicores, Time};
use crate::model::Hpa;

const VERSION: u64 = 1;

impl State {
    pub fn encode(&self) -> String {
        serde_json::to_string(&StoredState::from(self.clone())).expect("its keys are all strings")
    }

    /// `Ok(None)` if the text is garbled. A later version is an error, so that it is left alone.
    pub fn decode(text: &str) -> Result<Option<Self>, Problem> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        match serde_json::from_str(text).ok().filter(StoredState::is_sound) {
            Some(stored) => Ok(Some(stored.into())),
            None => match serde_json::from_str(text) {
                Ok(Versioned { version }) if version > VERSION => {
                    Err(Problem::UnknownStateVersion { version })
                }
                _ => Ok(None),
            },
        }
    }

    /// The state in an HPA's annotation, if it is readable and about this HPA's target.
    pub fn of(hpa: &Hpa) -> Option<Self> {
        Self::read(hpa).ok().flatten()
    }

    pub(super) fn read(hpa: &Hpa) -> Result<Option<Self>, Problem> {
        let state = hpa.state.as_deref().map(Self::decode).transpose()?.flatten();
        Ok(state.filter(|state| state.target == hpa.target.to_string()))
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn convert<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

/// Declares a stored type that has the fields of a working one, and converts between the two.
macro_rules! stored {
    ($stored:ident for $working:ident { $($(#[$serde:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Clone, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct $stored {
            $($(#[$serde])* $field: $type,)*
        }

        impl From<$working> for $stored {
            fn from(working: $working) -> Self {
                Self { $($field: working.$field.into(),)* }
            }
        }

        impl From<$stored> for $working {
            fn from(stored: $stored) -> Self {
                Self { $($field: stored.$field.into(),)* }
            }
        }
    };
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredState {
    version: u64,
    revision: u64,
    target: String,
    generation: i64,
    declared: Vec<StoredDeclared>,
    written: Vec<StoredWritten>,
    lineage: StoredIdentities,
    migrated: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    keeps_guards: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    app_percent: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    guards: BTreeMap<String, StoredGuard>,
    #[serde(default, skip_serializing_if = "is_default")]
    floor: Option<StoredFloor>,
    #[serde(default, skip_serializing_if = "is_default")]
    excess: Option<StoredExcess>,
    #[serde(default, skip_serializing_if = "is_default")]
    rollback: Option<StoredRollback>,
    #[serde(default, skip_serializing_if = "is_default")]
    bridge: Option<StoredBridge>,
    #[serde(default, skip_serializing_if = "is_default")]
    transitional: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    read_by: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    contest: Option<StoredBackoff>,
}

stored!(StoredDeclared for DeclaredMetric {
    #[serde(with = "shorthand")]
    metric: Metric,
    #[serde(default, skip_serializing_if = "is_default")]
    container: Option<String>,
});

stored!(StoredWritten for WrittenMetric {
    #[serde(with = "shorthand")]
    metric: Metric,
    role: StoredRole,
});

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum StoredRole {
    Serves(usize),
    Guard,
    Bridge,
    Superseded,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredIdentities {
    app: String,
    #[serde(default, skip_serializing_if = "is_default")]
    chosen_by: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    displaced: Option<String>,
    containers: Vec<StoredIdentity>,
    #[serde(default, skip_serializing_if = "is_default")]
    removed: Vec<StoredIdentity>,
    #[serde(default, skip_serializing_if = "is_default")]
    injected: Vec<String>,
    changed_at: Time,
}

stored!(StoredIdentity for ContainerIdentity {
    id: String,
    name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    former_names: Vec<String>,
    repository: String,
    #[serde(default, skip_serializing_if = "is_default")]
    former_repository: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    ports: Vec<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    request: Option<Millicores>,
    #[serde(default, skip_serializing_if = "is_default")]
    heir: Option<String>,
});

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredGuard {
    target: Millicores,
    #[serde(default, skip_serializing_if = "is_default")]
    app: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    trial: Option<StoredTrial>,
    #[serde(default, skip_serializing_if = "is_default")]
    trial_cpu: Option<Millicores>,
    #[serde(default, skip_serializing_if = "is_default")]
    trial_app_cpu: Option<Millicores>,
    #[serde(default, skip_serializing_if = "is_default")]
    trial_since: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    first_trial: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    inconclusive: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum StoredTrial {
    From(u32),
    Failed,
}

stored!(StoredFloor for Floor {
    replicas: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    containers: BTreeSet<String>,
});

stored!(StoredExcess for Excess {
    since: Time,
    pods: u32,
    cpu: Millicores,
});

stored!(StoredRollback for Rollback {
    cause: String,
    until: Time,
    days: u16,
    sizes: String,
    #[serde(default, skip_serializing_if = "is_default")]
    app_target: Option<Millicores>,
});

stored!(StoredBridge for Bridge {
    value: Millicores,
    #[serde(default, skip_serializing_if = "is_default")]
    container: Option<String>,
    basis: Millicores,
    #[serde(default, skip_serializing_if = "is_default")]
    replaces: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    crash_loop: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    since: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    is_edited: bool,
});

stored!(StoredBackoff for RevertBackoff {
    #[serde(default)]
    reverts: Vec<Time>,
    manager: Option<String>,
    repaired_at: Option<Time>,
    #[serde(default)]
    delay_seconds: u16,
    #[serde(default)]
    unrepaired: bool,
});

impl StoredState {
    fn is_sound(&self) -> bool {
        let dangles = |written: &StoredWritten| matches!(written.role, StoredRole::Serves(at) if at >= self.declared.len());
        self.version == VERSION && !self.declared.is_empty() && !self.written.iter().any(dangles)
    }
}

impl From<State> for StoredState {
    fn from(state: State) -> Self {
        let State { identities, metrics, scaling, .. } = state;
        let Identities { app, chosen_by, displaced, containers, removed, injected, changed_at } =
            identities;
        let (containers, removed) = (convert(containers), convert(removed));
        Self {
            version: VERSION,
            revision: state.revision,
            target: state.target,
            generation: state.generation,
            declared: convert(metrics.declared),
            written: convert(metrics.written),
            lineage: StoredIdentities {
                app,
                chosen_by,
                displaced,
                containers,
                removed,
                injected,
                changed_at,
            },
            migrated: scaling.migrated,
            keeps_guards: scaling.keeps_guards,
            app_percent: scaling.app_percent,
            guards: scaling.guards.0.into_iter().map(|(name, g)| (name, g.into())).collect(),
            floor: scaling.floor.map(Into::into),
            excess: scaling.excess.map(Into::into),
            rollback: scaling.rollback.map(Into::into),
            bridge: state.bridge.map(Into::into),
            transitional: state.transitional,
            read_by: state.read_by,
            contest: (!is_default(&state.backoff)).then(|| state.backoff.into()),
        }
    }
}

impl From<StoredState> for State {
    fn from(stored: StoredState) -> Self {
        let StoredIdentities {
            app,
            chosen_by,
            displaced,
            containers,
            removed,
            injected,
            changed_at,
        } = stored.lineage;
        let (containers, removed) = (convert(containers), convert(removed));
        Self {
            revision: stored.revision,
            target: stored.target,
            generation: stored.generation,
            identities: Identities {
                app,
                chosen_by,
                displaced,
                containers,
                removed,
                injected,
                changed_at,
            },
            metrics: MetricRoles {
                declared: convert(stored.declared),
                written: convert(stored.written),
            },
            scaling: Scaling {
                migrated: stored.migrated,
                keeps_guards: stored.keeps_guards,
                app_percent: stored.app_percent,
                guards: Guards(
                    stored.guards.into_iter().map(|(name, g)| (name, g.into())).collect(),
                ),
                floor: stored.floor.map(Into::into),
                excess: stored.excess.map(Into::into),
                rollback: stored.rollback.map(Into::into),
            },
            bridge: stored.bridge.map(Into::into),
            transitional: stored.transitional,
            read_by: stored.read_by,
            backoff: stored.contest.map(Into::into).unwrap_or_default(),
        }
    }
}

impl From<Role> for StoredRole {
    fn from(role: Role) -> Self {
        match role {
            Role::Serves(at) => Self::Serves(at),
            Role::Guard => Self::Guard,
            Role::Bridge => Self::Bridge,
            Role::Superseded => Self::Superseded,
        }
    }
}

impl From<StoredRole> for Role {
    fn from(role: StoredRole) -> Self {
        match role {
            StoredRole::Serves(at) => Self::Serves(at),
            StoredRole::Guard => Self::Guard,
            StoredRole::Bridge => Self::Bridge,
            StoredRole::Superseded => Self::Superseded,
        }
    }
}

impl From<Guard> for StoredGuard {
    fn from(Guard { target, is_app, phase }: Guard) -> Self {
        let (trial, running) = match phase {
            GuardPhase::Standing => (None, None),
            GuardPhase::OnTrial(trial) => (Some(StoredTrial::From(trial.replicas)), Some(trial)),
            GuardPhase::Inconclusive(_) | GuardPhase::Dropped => (Some(StoredTrial::Failed), None),
        };
        Self {
            target,
            app: is_app,
            trial,
            trial_cpu: running.and_then(|trial| trial.cpu),
            trial_app_cpu: running.and_then(|trial| trial.app_cpu),
            trial_since: match phase {
                GuardPhase::Inconclusive(since) => since,
                _ => running.and_then(|trial| trial.since),
            },
            inconclusive: matches!(phase, GuardPhase::Inconclusive(_)),
            first_trial: running.is_some_and(|trial| trial.is_first),
        }
    }
}

impl From<StoredGuard> for Guard {
    fn from(stored: StoredGuard) -> Self {
        let phase = match stored.trial {
            None => GuardPhase::Standing,
            Some(StoredTrial::From(replicas)) => GuardPhase::OnTrial(Trial {
                replicas,
                cpu: stored.trial_cpu,
                app_cpu: stored.trial_app_cpu,
                since: stored.trial_since,
                is_first: stored.first_trial,
            }),
            Some(StoredTrial::Failed) if stored.inconclusive => {
                GuardPhase::Inconclusive(stored.trial_since)
            }
            Some(StoredTrial::Failed) => GuardPhase::Dropped,
        };
        Self { target: stored.target, is_app: stored.app, phase }
    }
}
