//! An app that stays above its target on any number of replicas, because it uses that much at rest.
//!
//! A spike looks the same at first, and going back then would starve the app. The difference is in
//! the app's total CPU: each added replica adds its resting level to it, and nothing else.

use std::ops::RangeInclusive;

use chrono::TimeDelta;

use super::demands::Demand;
use super::need::{self, reacts_at};
use super::outcome::{FAR, Rollback, asked_by};
use super::{Scaling, as_declared};
use crate::analysis::{
    Assessment, LONG_SPIKE, Load, NEGLIGIBLE_MILLICORES, Purpose, ROOM_FOR_WORK, TELLING_CHANGE,
    TOKEN_TARGET, is_throttled, resting_level,
};
use crate::api::{Metric, Millicores, Resource, Time, Verdict};
use crate::plan::Known;
use crate::plan::declared::Role;

/// Where the declared metrics are dead, the app's target is raised to this many times its use.
pub(super) const ABOVE_RESTING_LEVEL: f64 = 2.0;
/// Time for new pods to start, and to show in the samples.
const TIME_TO_RELIEVE: TimeDelta = TimeDelta::minutes(3);

/// Where things stood when the app was first seen above its target, or when that was rolled back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Excess {
    pub since: Time,
    pub pods: u32,
    pub cpu: Millicores,
}

impl Excess {
    pub(super) fn present(known: &Known, assessment: &Assessment) -> Option<Self> {
        let (pods, cpu) = assessment.load?.steady?;
        Some(Self { since: known.subject.now, pods, cpu: cpu as Millicores })
    }

    /// The app's resting level, as a share of its target, if the load has not changed since.
    fn resting_level(&self, load: Load) -> Option<RangeInclusive<f64>> {
        let level = resting_level((self.pods, self.cpu as f64), load.steady?)?;
        Some(level.start() / load.app_target..=level.end() / load.app_target)
    }
}

/// The stretch of time in which the app has been above its target, if it may be there for good: it
/// has never been down to it, or is at `maxReplicas`. Samples at a ceiling show nothing.
pub(super) fn watch(known: &Known, assessment: &Assessment, scaling: &Scaling) -> Option<Excess> {
    if !is_on_app_through_us(known, scaling) {
        return None;
    }
    let Some((load, cpu)) = assessment.load.zip(assessment.app_mean) else { return scaling.excess };
    let app = known.containers.shape().container(known.containers.app())?;
    let is_held_back = is_throttled(app, cpu)
        || is_at_whole_threads(cpu, load.app_peak)
        || assessment.sidecars.iter().any(|s| s.is_throttled && s.purpose != Purpose::Helper);
    let may_be_for_good = load.has_never_reached_target() || load.at_max_replicas;
    // A watch begins where the HPA reacts, and lasts until the app is down to its target.
    let bar = if scaling.excess.is_some() { 1.0 } else { reacts_at(known) };
    if load.app_ratio <= bar || is_held_back || !may_be_for_good {
        return None;
    }
    // Whenever more replicas can still help, or the load has changed, the watch starts over.
    let starts_over = |excess: &Excess| {
        let has_changed =
            |(pods, cpu): (u32, f64)| pods < excess.pods || cpu > excess.cpu as f64 * FAR;
        load.steady.is_some_and(has_changed)
            || excess.resting_level(load).is_some_and(|level| *level.end() < ROOM_FOR_WORK)
    };
    scaling
        .excess
        .filter(|excess| !starts_over(excess))
        .or_else(|| Excess::present(known, assessment))
}

/// Whether the HPA scales on the app, and would not with the metrics that its user has written.
pub(super) fn is_on_app_through_us(known: &Known, scaling: &Scaling) -> bool {
    let (declared, app) = (&known.declared, known.containers.app());
    let names_app = |metric: &&Metric| metric.cpu().is_some() && metric.container() == Some(app);
    let mut theirs = declared.metrics.declarations().filter(names_app).peekable();
    if theirs.peek().is_none() {
        return scaling.migrated || !declared.has_pod_cpu() && declared.cpu_target.is_some();
    }
    let is_live = |metric| known.subject.live_metrics().contains(metric);
    scaling.migrated || scaling.floor.is_some() && !theirs.any(is_live)
}

/// A process with a fixed number of threads stops at whole cores, and its spec does not show that.
fn is_at_whole_threads(cpu: f64, peak: f64) -> bool {
    let cores = (cpu / 1000.0).round().max(1.0) * 1000.0;
    (0.85..=1.02).contains(&(cpu / cores)) && peak < cores * FAR
}

/// The signs that more replicas will not bring the app down to its target.
struct Runaway {
    /// The added replicas show a resting level above the target.
    rests_above: bool,
    /// It has had its time at `maxReplicas`.
    is_out_of_time: bool,
    /// It has never been within its request, so going back takes little from it.
    is_never_fed: bool,
    has_token_target: bool,
}

impl Runaway {
    /// `None` while it may only be a spike.
    fn of(known: &Known, assessment: &Assessment, scaling: &Scaling) -> Option<Self> {
        let (excess, load, cpu) = (scaling.excess?, assessment.load?, assessment.app_mean?);
        let (lasted, min_duration) =
            (known.subject.now - excess.since, known.policy.analysis.min_duration.0);
        // A rollout's surge adds pods too, but those are not our doing.
        let replicas = f64::from(known.subject.workload.desired_replicas());
        let has_grown = replicas >= f64::from(excess.pods) * TELLING_CHANGE;
        let has_no_room = has_grown
            && excess.resting_level(load).is_some_and(|level| *level.start() >= ROOM_FOR_WORK);
        let is_tiny =
            load.at_max_replicas && cpu < NEGLIGIBLE_MILLICORES && scaling.rollback.is_none();
        let rests_above = load.has_never_reached_target()
            && lasted >= TIME_TO_RELIEVE.min(min_duration)
            && (has_no_room || is_tiny);

        let request = known.containers.shape().container(known.containers.app())?.cpu_request;
        let fed = load.app_target.max(request.unwrap_or(0) as f64) * reacts_at(known);
        let is_never_fed = load.lowest_app_ratio * load.app_target > fed;
        let patience = if is_never_fed { min_duration.min(LONG_SPIKE) } else { min_duration };
        let is_out_of_time = load.at_max_replicas && lasted >= patience;
        let has_token_target = assessment.is_target_unreachable && load.app_target < TOKEN_TARGET;

        let has_run_away =
            (rests_above || is_out_of_time || has_token_target) && is_above_own_target(known, load);
        // Beside larger pods, small ones that rest above their target settle the HPA at too many replicas.
        let has_settled_high = rests_above && has_grown && do_declared_work(assessment, scaling);
        let runaway = Self { rests_above, is_out_of_time, is_never_fed, has_token_target };
        (has_run_away || has_settled_high).then_some(runaway)
    }

    /// Whether to raise the app's target, where there are no declared metrics to go back to.
    fn calls_for_raised_target(&self, load: Load, last: Option<&Rollback>) -> bool {
        // At maxReplicas only a scale-down can tell a resting level from load, and one is enough.
        let is_worth_a_test =
            self.is_out_of_time && load.has_never_reached_target() && last.is_none();
        let has_erred = last.is_some_and(|last| last.app_target.is_none());
        (self.is_never_fed && self.is_out_of_time)
            || !has_erred && (self.rests_above || is_worth_a_test)
    }
}

/// Unless it is a migration, the declared metrics name a container that is gone.
fn do_declared_work(assessment: &Assessment, scaling: &Scaling) -> bool {
    scaling.migrated && assessment.verdict != Verdict::MissingRequest
}

/// The cause of a rollback for too many replicas, and the app's target if there is nothing to go
/// back to.
pub(super) fn cause(
    known: &Known,
    assessment: &Assessment,
    scaling: &Scaling,
) -> Option<(String, Option<Millicores>)> {
    let runaway = Runaway::of(known, assessment, scaling)?;
    let (excess, load, cpu) = (scaling.excess?, assessment.load?, assessment.app_mean?);
    let replicas = known.subject.workload.desired_replicas();
    let level = format!(
        "{} still used {cpu:.0}m on {replicas} replicas, above its target of {:.0}m",
        known.containers.app(),
        load.app_target
    );
    if do_declared_work(assessment, scaling)
        && let Some(theirs) = asked_by(known, &as_declared(known))
    {
        // A high resting level holds up the declared metrics too, so they come down in small steps.
        let margin = if load.has_never_reached_target() { 1.0 } else { FAR };
        let are_fewer = f64::from(replicas) > f64::from(theirs) * margin;
        return (are_fewer || runaway.has_token_target)
            .then(|| (format!("{level}, where the declared metrics asked for {theirs}"), None));
    }
    // At the first of these, the workload has the replicas that it began with.
    let target = excess.cpu.max((load.steady?.1 * ABOVE_RESTING_LEVEL).ceil() as Millicores);
    (runaway.calls_for_raised_target(load, scaling.rollback.as_ref()))
        .then(|| (format!("{level}, and the declared metrics are dead"), Some(target)))
}

/// Old pods with a larger request may be far above the new target, and not above their own.
fn is_above_own_target(known: &Known, load: Load) -> bool {
    let own = known.declared.app_target.clone().and_then(|target| {
        let (id, resource) = (&known.containers.identities.app, Resource::Cpu);
        need::load(known, &Demand { role: Role::Serves(0), id, resource, target }, None)
    });
    own.is_some_and(|own| own.ratio() > reacts_at(known) || own.target <= load.app_target)
}

/// Load that rose with the replicas passes for a resting level. The scale-down that a rollback
/// brings is the clean experiment. `rolled_back` is cleared once that has been made.
pub(super) fn was_mistaken(assessment: &Assessment, rolled_back: &mut Option<Excess>) -> bool {
    let Some(load) = assessment.load else { return false };
    if let Some((peak, (pods, cpu))) = rolled_back.as_mut().zip(load.steady)
        && pods > peak.pods
    {
        (peak.pods, peak.cpu) = (pods, cpu as Millicores);
    }
    let level = rolled_back.and_then(|peak| peak.resting_level(load));
    if level.is_some() {
        *rolled_back = None;
    }
    level.is_some_and(|level| level.start().midpoint(*level.end()) < ROOM_FOR_WORK)
        || load.app_ratio < ROOM_FOR_WORK
}
