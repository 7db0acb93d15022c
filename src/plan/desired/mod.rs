//! The metrics that the HPA should have, now and once its pods are at rest.
//!
//! `scaling` settles what to scale on, after `outcome` and `runaway` have checked how that has gone so far.
//! A `floor` keeps what a stuck HPA would have kept. `demands` turns that into a target for each
//! container, and `metrics` into a list that works for the pods that are there. While those differ,
//! a `bridge` stands in, and its `tuning` follows the containers' `need`, `bursts` and `foreign` pods.

mod bridge;
mod bursts;
mod demands;
mod floor;
mod foreign;
mod metrics;
mod need;
mod outcome;
mod runaway;
mod scaling;
mod tuning;

pub(super) use self::bridge::Bridge;
pub(super) use self::floor::Floor;
pub(super) use self::outcome::Rollback;
pub(super) use self::runaway::Excess;
pub(super) use self::scaling::Scaling;
use super::declared::{Edit, Role, WrittenMetric};
use super::{Known, Problem};
use crate::analysis::{Assessment, MetricChange};
use crate::api::{Metric, Pattern, Strategy, same_metrics};

pub(super) struct Desired {
    pub scaling: Scaling,
    /// The metrics for the pods that are there now.
    pub written: Vec<WrittenMetric>,
    pub bridge: Option<Bridge>,
    /// They serve a mix of pods, and will change again when it ends.
    pub transitional: bool,
    /// Why they differ from the HPA's, if they do.
    pub cause: Reason,
    /// A migration is due, and waits for its turn.
    pub is_queued: bool,
    /// The metrics at rest once every wait is over, as far as they are safe without an operator.
    pub recommended: Vec<Metric>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Generated,
    Migrated,
    MigrationUndone,
    /// Our metrics did worse than the declared ones would have.
    RolledBack,
    /// Another writer had undone our work.
    Repaired,
    /// The pods' containers changed, as in a rename.
    ContainersChanged,
    GuardsChanged,
    /// The user changed our object, or their own metrics.
    SpecChanged,
    /// Only the value of the bridge changes.
    BridgeRetuned,
    /// Only the annotation changes.
    StateSaved,
}

impl Reason {
    pub const ALL: [Self; 10] = [
        Self::Generated,
        Self::Migrated,
        Self::MigrationUndone,
        Self::RolledBack,
        Self::Repaired,
        Self::ContainersChanged,
        Self::GuardsChanged,
        Self::SpecChanged,
        Self::BridgeRetuned,
        Self::StateSaved,
    ];

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// The HPA scales wrongly, or not at all, until it is written.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::ContainersChanged | Self::BridgeRetuned | Self::RolledBack)
    }

    /// It is worth an Event and a place in status.
    pub fn is_news(self) -> bool {
        !matches!(self, Self::BridgeRetuned | Self::StateSaved)
    }
}

pub(super) fn desired(known: &Known, assessment: &Assessment) -> Desired {
    let choice = scaling::choose(known, assessment);
    let (written, bridge) = metrics::for_present_pods(known, &choice.scaling, assessment);
    let at_rest = metrics::at_rest(known, &choice.scaling);
    let present = written.iter().map(|entry| &entry.metric);
    let transitional = !at_rest.as_ref().is_some_and(|at_rest| same_metrics(present, at_rest));
    Desired {
        cause: choice.cause.unwrap_or_else(|| upkeep(known, &written, transitional)),
        recommended: recommended(known, assessment, &choice.scaling, at_rest),
        scaling: choice.scaling,
        written,
        bridge,
        transitional,
        is_queued: choice.is_queued,
        problem: known.containers.problem.clone().or(choice.obstacle),
    }
}

/// Why the metrics change although what the HPA scales on does not.
fn upkeep(known: &Known, written: &[WrittenMetric], transitional: bool) -> Reason {
    let (previous, live) = (known.subject.previous(), &known.declared.metrics.written);
    let differs_only_in = |role| {
        let others = |entries: &'_ [WrittenMetric]| -> Vec<Metric> {
            entries.iter().filter(|e| e.role != role).map(|e| e.metric.clone()).collect()
        };
        same_metrics(&others(written), &others(live))
    };
    let was_transitional = previous.is_some_and(|previous| previous.transitional);
    match known.declared.edit {
        _ if written == live => Reason::StateSaved,
        Edit::Redeclared if transitional == was_transitional => Reason::SpecChanged,
        _ if known.containers.have_changed => Reason::ContainersChanged,
        Edit::Reverted => Reason::Repaired,
        _ if differs_only_in(Role::Guard) => Reason::GuardsChanged,
        _ if transitional == was_transitional && differs_only_in(Role::Bridge) => {
            Reason::BridgeRetuned
        }
        _ => Reason::ContainersChanged,
    }
}

fn recommended(
    known: &Known,
    assessment: &Assessment,
    scaling: &Scaling,
    at_rest: Option<Vec<Metric>>,
) -> Vec<Metric> {
    let is_called_for = match known.policy.strategy {
        Strategy::Resource => false,
        Strategy::ContainerResource => true,
        Strategy::Measured => assessment.calls_for == MetricChange::Migration,
    };
    let is_settled = scaling.guards.active().all(|(_, guard)| !guard.is_unproven())
        && scaling.floor.iter().all(|floor| floor.containers.is_empty());
    let metrics = if is_called_for && !scaling.migrated && !scaling.is_rolled_back(known) {
        on_apps(known, assessment)
    } else if is_settled {
        at_rest
    } else {
        None
    };
    metrics.unwrap_or_else(|| as_declared(known))
}

/// The metrics of a migration that nobody watches. `None` if only an operator could make it safely:
/// it would take a bridge, or a trial to learn whether a container needs a guard.
pub(super) fn on_apps(known: &Known, assessment: &Assessment) -> Option<Vec<Metric>> {
    let scaling = scaling::migrated(known, assessment)?;
    let is_open = |name: &str| !scaling.guards.failed_trial(name) && !known.has_guard_policy(name);
    let has_unknown_need = assessment.sidecars.iter().any(|s| s.may_need_guard && is_open(&s.name));
    let has_trial = scaling.guards.active().any(|(_, guard)| guard.is_unproven());
    if has_trial || has_unknown_need { None } else { metrics::at_rest(known, &scaling) }
}

/// The same without a guard for the saturated containers, which is safe if their limits are raised.
pub(super) fn on_apps_once_resized(known: &Known, assessment: &Assessment) -> Option<Vec<Metric>> {
    if assessment.sidecars.iter().any(|s| s.may_need_guard && s.pattern != Pattern::Saturated) {
        return None;
    }
    let scaling = scaling::migrated(known, assessment)?;
    metrics::at_rest(known, &Scaling { guards: scaling.guards.proven(), ..scaling })
}

/// The declared metrics under today's container names.
pub(super) fn as_declared(known: &Known) -> Vec<Metric> {
    metrics::for_own_pods(known, &Scaling::default())
}

/// What the HPA scales on now, without what only an operator can look after.
pub(super) fn as_it_stands(known: &Known) -> Vec<Metric> {
    let scaling = known.standing_scaling();
    let scaling = Scaling { guards: scaling.guards.proven(), floor: None, ..scaling };
    metrics::at_rest(known, &scaling).unwrap_or_else(|| metrics::for_own_pods(known, &scaling))
}
