//! Whether a migration has left the workload worse off than the declared metrics would have.
//!
//! A guard that adds replicas to no avail is dropped by its own trial. This judges the rest.

use chrono::TimeDelta;

use super::bridge::reacts_at;
use super::{Scaling, as_declared};
use crate::analysis::{
    Assessment, Load, NEGLIGIBLE_MILLICORES, Purpose, RELIEVED, Relief, SidecarAssessment,
    is_throttled,
};
use crate::api::{Metric, Millicores, Resource, Time};
use crate::model::Container;
use crate::model::formula;
use crate::plan::Known;
use crate::plan::declared::Edit;

/// One replica count is far from another if it is this many times as large.
const FAR: f64 = 1.25;
/// Time for a few rounds of new pods to start, and to show in the samples.
const TIME_TO_RELIEVE: TimeDelta = TimeDelta::minutes(6);
/// With relief under this, the app uses more on more replicas, so its load has risen.
const RISING_LOAD: f64 = -0.1;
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

/// Where things stood when the app was first seen above its target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Excess {
    pub since: Time,
    pub pods: u32,
    pub cpu: Millicores,
}

impl Rollback {
    /// What went wrong for one pod and one spec says nothing about another. But a raised target is
    /// needed for as long as the declared one is under the app's resting level.
    pub(super) fn is_outdated(&self, known: &Known) -> bool {
        let app = known.containers.shape().container(known.containers.app());
        let request = app.and_then(|app| app.nonzero_request(Resource::Cpu));
        let declared = known.declared.app_target.as_ref().and_then(|target| target.value(request));
        let is_still_needed = self.app_target.zip(declared).is_some_and(|(raised, declared)| {
            declared as f64 * ABOVE_RESTING_LEVEL * FAR < raised as f64
        });
        !is_still_needed && (known.declared.edit == Edit::Redeclared || self.sizes != sizes(known))
    }
}

/// Taken from the template, as pods that were resized in place come and go.
fn sizes(known: &Known) -> String {
    let containers = known.subject.workload.template.shape.containers.iter();
    let size =
        |c: &Container| format!("{}/{}", c.cpu_request.unwrap_or(0), c.cpu_ceiling().unwrap_or(0));
    containers.map(size).collect::<Vec<_>>().join(" ")
}

/// Rolls a migration back if it has to, and returns whether it did.
pub(super) fn check(known: &Known, assessment: &Assessment, scaling: &mut Scaling) -> bool {
    let now = known.subject.now;
    if known.subject.usage.is_none() || scaling.is_rolled_back(known) {
        return false;
    }
    let is_ours = is_on_app_through_us(known, scaling);
    scaling.excess = if is_ours { watch_excess(known, assessment, scaling.excess) } else { None };
    let starved = || Some((starvation(known, assessment, scaling)?, None));
    let Some((cause, app_target)) = runaway(known, assessment, scaling).or_else(starved) else {
        return false;
    };
    let days = scaling.rollback.as_ref().map_or(1, |last| last.days.saturating_mul(2));
    let days = days.clamp(1, LONGEST_ROLLBACK_DAYS);
    let until = now + TimeDelta::days(days.into());
    scaling.rollback = Some(Rollback { cause, until, days, sizes: sizes(known), app_target });
    scaling.keeps_guards = app_target.is_none() && !scaling.guards.proven().is_empty();
    (scaling.migrated, scaling.excess) = (scaling.migrated && app_target.is_some(), None);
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
    if !scaling.migrated {
        return None;
    }
    let starves = |sidecar: &SidecarAssessment| {
        let guard = scaling.guards.0.get(&sidecar.name);
        let is_looked_after = sidecar.app_target.is_some()
            || guard.is_some_and(|guard| guard.is_unproven() || !guard.has_metric());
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

/// Whether we have the HPA scale on the app under a name that its user has not written.
fn is_on_app_through_us(known: &Known, scaling: &Scaling) -> bool {
    let (declared, app) = (&known.declared.metrics, known.containers.app());
    let names_app = |metric: &Metric| metric.cpu().is_some() && metric.container() == Some(app);
    scaling.migrated
        || !known.declared.has_pod_cpu()
            && known.declared.cpu_target.is_some()
            && !declared.declarations().any(names_app)
}

/// The stretch of time in which the app has been above its target, if it may be there for good.
///
/// A spike looks like a runaway, and going back then would starve the app. So this is about an app
/// that has never been down to its target, or one at `maxReplicas`. Samples at a ceiling show nothing.
fn watch_excess(known: &Known, assessment: &Assessment, before: Option<Excess>) -> Option<Excess> {
    let Some((load, cpu)) = assessment.load.zip(assessment.app_mean) else { return before };
    let app = known.containers.shape().container(known.containers.app())?;
    let is_above = load.app_ratio > reacts_at(known);
    let is_held_back = is_throttled(app, cpu)
        || is_at_whole_threads(cpu)
        || assessment.sidecars.iter().any(|s| s.is_throttled && s.purpose != Purpose::Helper);
    let may_be_for_good = load.lowest_app_ratio > 1.05 || load.at_max_replicas;
    if !is_above || is_held_back || !may_be_for_good {
        return None;
    }
    // Whenever more replicas can still help, or the load has outrun them, the watch starts over.
    let has_helped = |excess: &Excess| {
        excess.relief(load, cpu).is_some_and(|relief| {
            let can_reach = excess.resting_level(load, cpu) < cpu / load.app_ratio * FAR;
            relief < RISING_LOAD || (relief >= RELIEVED && can_reach)
        })
    };
    let start = Excess { since: known.subject.now, pods: load.pods, cpu: cpu as Millicores };
    Some(before.filter(|excess| !has_helped(excess)).unwrap_or(start))
}

/// A process with a fixed number of threads stops at whole cores, and its spec does not show that.
fn is_at_whole_threads(cpu: f64) -> bool {
    (0.85..=1.02).contains(&(cpu / ((cpu / 1000.0).round().max(1.0) * 1000.0)))
}

impl Excess {
    /// What the replicas added since have done for the app, once they are enough to tell.
    fn relief(&self, load: Load, cpu: f64) -> Option<f64> {
        let growth = f64::from(load.settled_pods) / f64::from(self.pods.max(1));
        let enough = if load.at_max_replicas { 1.3 } else { 2.0 };
        (growth >= enough).then(|| (self.cpu as f64 / cpu).ln() / growth.ln())
    }

    /// What each added replica has added to the app's total, which no number of them takes away.
    fn resting_level(&self, load: Load, cpu: f64) -> f64 {
        let (before, now) = (f64::from(self.pods), f64::from(load.settled_pods));
        (cpu * now - self.cpu as f64 * before) / (now - before)
    }
}

/// The cause of a rollback for too many replicas, and the app's target if there is nothing to go
/// back to.
fn runaway(
    known: &Known,
    assessment: &Assessment,
    scaling: &Scaling,
) -> Option<(String, Option<Millicores>)> {
    let (excess, load, cpu) = (scaling.excess?, assessment.load?, assessment.app_mean?);
    let min_duration = known.policy.analysis.min_duration.0;
    let rests_above_target = load.lowest_app_ratio > 1.05
        && (excess.relief(load, cpu).is_some()
            || (load.at_max_replicas && cpu < NEGLIGIBLE_MILLICORES));
    let patience = match (rests_above_target, load.at_max_replicas) {
        _ if assessment.is_target_unreachable => TimeDelta::zero(),
        (true, _) => TIME_TO_RELIEVE.min(min_duration),
        (false, true) => min_duration,
        (false, false) => return None,
    };
    let lasted = known.subject.now - excess.since;
    if lasted < patience {
        return None;
    }
    let replicas = known.subject.workload.desired_replicas();
    let level = format!(
        "{} still used {cpu:.0}m on {replicas} replicas, above its target of {:.0}m",
        known.containers.app(),
        cpu / load.app_ratio
    );
    // Unless it is a migration, the declared metrics name a container that is gone.
    let theirs = if scaling.migrated { asked_by(known, &as_declared(known)) } else { None };
    match theirs {
        Some(theirs)
            if f64::from(replicas) > f64::from(theirs) * FAR
                || assessment.is_target_unreachable =>
        {
            Some((format!("{level}, where the declared metrics asked for {theirs}"), None))
        }
        None if rests_above_target && lasted >= TIME_TO_RELIEVE.min(min_duration) => {
            let target = (cpu * ABOVE_RESTING_LEVEL).ceil() as Millicores;
            Some((format!("{level}, and the declared metrics are dead"), Some(target)))
        }
        _ => None,
    }
}
