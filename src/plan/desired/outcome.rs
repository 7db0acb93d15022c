//! Whether a migration has left the workload worse off than the declared metrics would have.
//!
//! A guard that adds replicas to no avail is dropped by its own trial. This judges the rest.

use chrono::TimeDelta;

use super::{Scaling, as_declared};
use crate::analysis::{
    Assessment, NEGLIGIBLE_MILLICORES, Purpose, Relief, SidecarAssessment, is_throttled,
};
use crate::api::{Metric, Millicores, Resource, Time};
use crate::model::formula::{self, Tolerance};
use crate::plan::Known;

/// One replica count is far from another if it is this many times as large.
const FAR: f64 = 1.25;
/// Time for a few rounds of new pods to start, and to show in the samples.
const TIME_TO_RELIEVE: TimeDelta = TimeDelta::minutes(3);
const LONGEST_ROLLBACK_DAYS: u16 = 64;
/// Where the declared metrics are dead, the app's target is raised to this many times its use.
const ABOVE_RESTING_LEVEL: f64 = 1.5;

#[derive(Clone, Debug, PartialEq)]
pub struct Rollback {
    /// What went wrong, with the numbers.
    pub cause: String,
    /// When a migration may be tried again, and how many days that is from the rollback.
    pub until: Time,
    pub days: u16,
    /// The pod's CPU requests and ceilings at the time.
    pub sizes: String,
    /// The declared metrics are dead, so the HPA stays on the app, with this target.
    pub app_target: Option<Millicores>,
}

pub(super) fn sizes(known: &Known) -> String {
    let containers = known.containers.shape().containers.iter();
    let size = |c: &crate::model::Container| {
        format!("{}/{}", c.cpu_request.unwrap_or(0), c.cpu_ceiling().unwrap_or(0))
    };
    containers.map(size).collect::<Vec<_>>().join(" ")
}

/// Rolls a migration back if it has to, and returns whether it did.
pub(super) fn check(known: &Known, assessment: &Assessment, scaling: &mut Scaling) -> bool {
    let now = known.subject.now;
    if known.subject.usage.is_none() || scaling.is_rolled_back(known) {
        return false;
    }
    let excess = excess(known, assessment);
    scaling.excess_since = excess.as_ref().map(|_| scaling.excess_since.unwrap_or(now));
    let lasted = scaling.excess_since.map(|since| now - since);
    let (cause, app_target) = match excess {
        Some(excess) if lasted >= Some(excess.patience) => (excess.cause, excess.app_target),
        _ => match starvation(known, assessment, scaling) {
            Some(cause) => (cause, None),
            None => return false,
        },
    };
    let days = scaling.rollback.as_ref().map_or(1, |last| last.days.saturating_mul(2));
    let days = days.clamp(1, LONGEST_ROLLBACK_DAYS);
    let until = now + TimeDelta::days(days.into());
    scaling.rollback = Some(Rollback { cause, until, days, sizes: sizes(known), app_target });
    (scaling.migrated, scaling.excess_since) = (app_target.is_some(), None);
    true
}

/// The replicas that these metrics ask for now. `None` if they are dead.
fn asked_by(known: &Known, metrics: &[Metric]) -> Option<u32> {
    let (subject, snapshot) = (known.subject, known.subject.snapshot);
    let replicas = subject.workload.desired_replicas();
    formula::project(
        metrics,
        subject.hpa?,
        &snapshot.pods,
        subject.usage?,
        replicas,
        snapshot.rules,
    )
}

/// A container that may be an app is over its request, and the declared metrics would feed it.
fn starvation(known: &Known, assessment: &Assessment, scaling: &Scaling) -> Option<String> {
    let starves = |sidecar: &SidecarAssessment| {
        let guard = scaling.guards.0.get(&sidecar.name);
        let is_looked_after = sidecar.app_target.is_some()
            || guard.is_some_and(|guard| guard.is_unproven())
            || scaling.guards.failed_trial(&sidecar.name);
        if sidecar.purpose != Purpose::Unknown
            || sidecar.relief == Relief::Unrelieved
            || is_looked_after
        {
            return None;
        }
        let container = known.containers.shape().container(&sidecar.name)?;
        let request = container.nonzero_request(Resource::Cpu)?;
        let cpu = sidecar.latest?.min(sidecar.mean?);
        (cpu > NEGLIGIBLE_MILLICORES.max(request as f64)).then_some((&container.name, cpu, request))
    };
    let (name, cpu, request) = assessment.sidecars.iter().find_map(starves)?;
    let replicas = known.subject.workload.desired_replicas();
    let ours = asked_by(known, known.subject.live_metrics())?.max(replicas);
    let theirs = asked_by(known, &as_declared(known))?;
    (f64::from(theirs) > f64::from(ours) * FAR && !known.has_guard_policy(name)).then(|| {
        format!(
            "{name} used {cpu:.0}m of its {request}m CPU request on {replicas} replicas, where the \
             declared metrics asked for {theirs}"
        )
    })
}

struct Excess {
    cause: String,
    /// How long it must last.
    patience: TimeDelta,
    app_target: Option<Millicores>,
}

/// The app stays above its target on far more replicas than the declared metrics would run.
///
/// A spike looks the same, and going back then would starve the app. So this counts only for an app
/// that uses too little to be short of CPU, or once it has lasted long at `maxReplicas`.
fn excess(known: &Known, assessment: &Assessment) -> Option<Excess> {
    let (load, cpu) = assessment.load.zip(assessment.app_mean)?;
    let hpa = known.subject.hpa?;
    let app = known.containers.shape().container(known.containers.app())?;
    let min_duration = known.policy.analysis.min_duration.0;
    let patience = if cpu < NEGLIGIBLE_MILLICORES {
        TIME_TO_RELIEVE.min(min_duration)
    } else if load.at_max_replicas && !is_throttled(app, cpu) {
        min_duration
    } else {
        return None;
    };
    if load.app_ratio <= 1.0 + Tolerance::of(hpa.behavior.as_deref()).up {
        return None;
    }
    let (name, replicas) = (&app.name, known.subject.workload.desired_replicas());
    let level = format!(
        "{name} still used {cpu:.0}m on {replicas} replicas, above its target of {:.0}m",
        cpu / load.app_ratio
    );
    match asked_by(known, &as_declared(known)) {
        Some(theirs) if f64::from(replicas) > f64::from(theirs) * FAR => Some(Excess {
            cause: format!("{level}, where the declared metrics asked for {theirs}"),
            patience,
            app_target: None,
        }),
        None if cpu < NEGLIGIBLE_MILLICORES => Some(Excess {
            cause: format!("{level}, and the declared metrics are dead"),
            patience,
            app_target: Some((cpu * ABOVE_RESTING_LEVEL).ceil() as Millicores),
        }),
        _ => None,
    }
}
