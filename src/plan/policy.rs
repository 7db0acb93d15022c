//! What the user has asked for, from our object, the HPA's annotations and the operator's flags.

use super::snapshot::Subject;
use super::{Snapshot, generated};
use crate::api::{Analysis, Metric, Mode, SidecarPolicy, Strategy};

/// What the operator as a whole allows just now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Controls {
    pub dry_run: bool,
    /// False while this workload waits for its turn in a fleet-wide rollout.
    pub may_migrate: bool,
}

/// Why the HPA is not written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Paused,
    Recommend,
    /// No object of ours is on the target.
    Unmanaged,
    /// Another controller owns the HPA, and would undo a write.
    Owned,
    DryRun,
}

#[derive(Clone, Debug, Default)]
pub struct Policy<'a> {
    pub hold: Option<Hold>,
    pub mode: Mode,
    pub strategy: Strategy,
    /// The generation of our object. Without one, all that is done is to finish a rename.
    pub(super) generation: Option<i64>,
    /// The main app container, if the user has named it.
    pub(super) app: Option<&'a str>,
    pub(super) listed_apps: &'a [String],
    pub(super) app_percent: Option<u32>,
    pub(super) sidecars: &'a [SidecarPolicy],
    pub(super) analysis: Analysis,
    /// The declared metrics of an HPA that is made from an `hpaTemplate`.
    pub(super) generated: Option<Vec<Metric>>,
    pub(super) may_migrate: bool,
    /// A hold stops changes to the metrics. Only a dry run also leaves our annotations as they are.
    pub(super) may_write_annotations: bool,
}

impl<'a> Policy<'a> {
    /// What our object asks for, or the defaults where there is none.
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let spec = snapshot.spec();
        let hold = match spec {
            _ if snapshot.is_paused() => Some(Hold::Paused),
            None => Some(Hold::Unmanaged),
            Some(spec) if spec.mode == Mode::Recommend => Some(Hold::Recommend),
            Some(_) => is_owned(snapshot).then_some(Hold::Owned),
        };
        let (Some(object), Some(spec)) = (&snapshot.autoscaling, spec) else {
            return Self { hold, ..Self::default() };
        };
        Self {
            hold,
            mode: spec.mode,
            strategy: spec.strategy,
            generation: Some(object.metadata.generation.unwrap_or_default()),
            app: spec.app_container.as_ref().or(spec.app_containers.first()).map(String::as_str),
            listed_apps: &spec.app_containers,
            app_percent: spec.target_cpu_utilization,
            sidecars: &spec.sidecars,
            analysis: spec.analysis,
            generated: generated::metrics(spec),
            ..Self::default()
        }
    }

    /// Whether a running operator migrates the HPA by itself, once the verdict calls for that.
    pub fn migrates(&self, is_dead: bool) -> bool {
        self.hold.is_none()
            && self.strategy != Strategy::Resource
            && (self.mode != Mode::Repair || is_dead)
    }
}

/// Flagger owns the primary's HPA, but leaves it alone between promotions.
fn is_owned(snapshot: &Snapshot) -> bool {
    let users_hpas = snapshot.hpas.iter().filter(|hpa| !hpa.generated);
    users_hpas.filter_map(|hpa| hpa.owner.as_ref()).any(|owner| !owner.is_canary())
}

pub(super) fn policy<'a>(subject: &Subject<'a>, controls: Controls) -> Policy<'a> {
    let policy = Policy::of(subject.snapshot);
    // Without our object, a rename is finished as long as nobody has taken the HPA over.
    let is_finishing = (subject.annotation.as_ref())
        .is_some_and(|state| state.transitional && state.metrics.describes(subject.live_metrics()));
    let hold = match policy.hold {
        Some(Hold::Unmanaged) if is_finishing && !is_owned(subject.snapshot) => None,
        hold => hold,
    };
    Policy {
        hold: hold.or(controls.dry_run.then_some(Hold::DryRun)),
        // A dry run and a generated HPA disturb nothing that is there, so they take no turn.
        may_migrate: controls.may_migrate || controls.dry_run || policy.generated.is_some(),
        may_write_annotations: !controls.dry_run,
        ..policy
    }
}
