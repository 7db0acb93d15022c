//! Whether a migration has left the workload worse off than the declared metrics would have.
//!
//! A guard that adds replicas to no avail is dropped by its own trial. This judges the rest.

use chrono::TimeDelta;

use super::need::reacts_at;
use super::runaway::{self, ABOVE_RESTING_LEVEL, Excess};
use super::{Reason, Scaling, as_declared};
use crate::analysis::{Assessment, NEGLIGIBLE_MILLICORES, Purpose, Relief, SidecarAssessment};
use crate::api::{Metric, Millicores, Resource, Time, Verdict};
use crate::model::Container;
use crate::model::formula;
use crate::plan::Known;
use crate::plan::declared::Edit;

/// One replica count is far from another if it is this many times as large.
pub(super) const FAR: f64 = 1.25;
const LONGEST_ROLLBACK_DAYS: u16 = 64;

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

impl Rollback {
    /// What went wrong for one pod and one spec says nothing about another. But a raised target is
    /// needed for as long as the declared one is under the app's resting level.
    pub(super) fn is_outdated(&self, known: &Known, assessment: &Assessment) -> bool {
        let app = known.containers.shape().container(known.containers.app());
        let request = app.and_then(|app| app.nonzero_request(Resource::Cpu));
        let declared = known.declared.app_target.as_ref().and_then(|target| target.value(request));
        let is_still_needed = self.app_target.zip(declared).is_some_and(|(raised, declared)| {
            declared as f64 * ABOVE_RESTING_LEVEL * FAR < raised as f64
        });
        let stays_above =
            assessment.load.is_some_and(|load| load.lowest_app_ratio > reacts_at(known));
        // There is no going back to metrics that have died since.
        let has_died = self.app_target.is_none()
            && self.until > known.subject.now
            && assessment.verdict == Verdict::MissingRequest
            && assessment.load.is_some();
        let has_changed = (self.sizes != sizes(known) || has_died) && !stays_above;
        !is_still_needed && (known.declared.edit == Edit::Redeclared || has_changed)
    }
}

/// Taken from the template, as pods that were resized in place come and go.
fn sizes(known: &Known) -> String {
    let containers = known.subject.workload.template.shape.containers.iter();
    let size =
        |c: &Container| format!("{}/{}", c.cpu_request.unwrap_or(0), c.cpu_ceiling().unwrap_or(0));
    containers.map(size).collect::<Vec<_>>().join(" ")
}

/// Rolls a migration back if it has to, or ends a rollback that was a mistake.
pub(super) fn check(
    known: &Known,
    assessment: &Assessment,
    scaling: &mut Scaling,
) -> Option<Reason> {
    let now = known.subject.now;
    known.subject.usage?;
    if scaling.is_rolled_back(known) {
        let is_our_doing = runaway::is_on_app_through_us(known, scaling);
        let rollback = scaling.rollback.as_mut()?;
        let is_watched = rollback.app_target.is_some() || scaling.excess.is_some();
        // A raised target must not take replicas that the declared metrics would give.
        let withholds = rollback.app_target.is_some() && !is_our_doing;
        if !(withholds || is_watched && runaway::was_mistaken(assessment, &mut scaling.excess)) {
            return None;
        }
        (rollback.until, rollback.app_target, scaling.excess) = (now, None, None);
        return (!withholds).then_some(Reason::Migrated);
    }
    scaling.excess = runaway::watch(known, assessment, scaling);
    let runaway = runaway::cause(known, assessment, scaling);
    // Only the first rollback may turn out to be a mistake, or it would never settle.
    let may_be_mistaken = runaway.is_some() && scaling.rollback.is_none();
    let (cause, app_target) =
        runaway.or_else(|| Some((starvation(known, assessment, scaling)?, None)))?;
    let days = scaling.rollback.as_ref().map_or(1, |last| last.days.saturating_mul(2));
    let days = days.clamp(1, LONGEST_ROLLBACK_DAYS);
    let until = now + TimeDelta::days(days.into());
    scaling.rollback = Some(Rollback { cause, until, days, sizes: sizes(known), app_target });
    scaling.keeps_guards = app_target.is_none() && !scaling.guards.proven().is_empty();
    scaling.migrated &= app_target.is_some();
    scaling.excess =
        Excess::present(known, assessment).filter(|_| may_be_mistaken || app_target.is_some());
    Some(Reason::RolledBack)
}

/// The replicas that these metrics ask for now. `None` if they are dead.
pub(super) fn asked_by(known: &Known, metrics: &[Metric]) -> Option<u32> {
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

/// The replicas that the declared metrics ask for, if that is far more than ours do.
pub(super) fn more_as_declared(known: &Known) -> Option<u32> {
    let replicas = known.subject.workload.desired_replicas();
    let ours = asked_by(known, known.subject.live_metrics())?.max(replicas);
    asked_by(known, &as_declared(known)).filter(|&theirs| f64::from(theirs) > f64::from(ours) * FAR)
}

/// A container that may be an app is over its request, and the declared metrics would feed it.
fn starvation(known: &Known, assessment: &Assessment, scaling: &Scaling) -> Option<String> {
    if !scaling.migrated {
        return None;
    }
    let starves = |sidecar: &SidecarAssessment| {
        let guard = scaling.guards.0.get(&sidecar.name);
        let may_be_unfed = if scaling.guards.failed_trial(&sidecar.name) {
            // A trial is lost in error when the load changes during it.
            sidecar.purpose != Purpose::Helper && (sidecar.has_port || sidecar.runs_app_image)
        } else {
            sidecar.purpose == Purpose::Unknown
                && (sidecar.may_take_work() || sidecar.serves_load())
                && sidecar.app_target.is_none()
                && guard.is_none_or(|guard| guard.has_metric() && !guard.is_unproven())
        };
        if !may_be_unfed || sidecar.relief == Relief::Unrelieved {
            return None;
        }
        let container = known.containers.shape().container(&sidecar.name)?;
        let request = container.nonzero_request(Resource::Cpu)?;
        let cpu = sidecar.latest?.min(sidecar.mean?);
        let works = cpu > NEGLIGIBLE_MILLICORES || sidecar.serves_load() || sidecar.runs_app_image;
        // A limit may keep it from ever passing its request.
        (works && (cpu > request as f64 || sidecar.saturated)).then_some((
            &container.name,
            cpu,
            request,
        ))
    };
    let (name, cpu, request) = assessment.sidecars.iter().find_map(starves)?;
    let replicas = known.subject.workload.desired_replicas();
    let theirs = more_as_declared(known)?;
    (!known.has_guard_policy(name)).then(|| {
        format!(
            "{name} used {cpu:.0}m of its {request}m CPU request on {replicas} replicas, where the \
             declared metrics asked for {theirs}"
        )
    })
}
