//! A container over its guard's target is short of CPU or spinning. Only more replicas can tell which.

use chrono::TimeDelta;

use super::relief::{RELIEVED, ROOM_FOR_WORK, TELLING_CHANGE, resting_level};
use super::{
    Guard, GuardInput, GuardPhase, Load, NEGLIGIBLE_MILLICORES, Purpose, Relief, SidecarAssessment,
};
use crate::api::{Millicores, Pattern, Time};

/// With the app down to this share of its target, the load is spread thin.
const LIGHT_LOAD: f64 = 0.4;
/// With the app above this share of its target, rising load may be what adds the replicas.
const FULL_LOAD: f64 = 0.9;
/// CPU that stays above this share of what it was has not fallen.
const FLAT: f64 = 0.8;
/// An app that even `maxReplicas` have not fed for this long has more than a spike.
pub const LONG_SPIKE: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trial {
    /// The replicas that it began with.
    pub replicas: u32,
    /// The container's CPU then, unless it was held at its ceiling.
    pub cpu: Option<Millicores>,
    /// The app's CPU then, and when that was, if those were stored.
    pub app_cpu: Option<Millicores>,
    pub since: Option<Time>,
    /// There was no guard before it.
    pub is_first: bool,
}

impl Trial {
    pub(super) fn begin(
        sidecar: &SidecarAssessment,
        load: Load,
        input: &GuardInput,
        is_first: bool,
    ) -> Self {
        // Replicas that the app needs anyway are no part of the experiment.
        let app_ratio = if input.has_app_target { load.app_ratio.max(1.0) } else { 1.0 };
        let for_the_app = (f64::from(load.pods) * app_ratio).ceil() as u32;
        Self {
            replicas: input.replicas.max(for_the_app).max(1),
            cpu: sidecar.unthrottled(),
            app_cpu: input.assessment.app_mean.map(|cpu| cpu as Millicores),
            since: Some(input.now),
            is_first,
        }
    }

    /// The phase that the newest sample leads to.
    pub(super) fn judge(
        self,
        guard: &Guard,
        sidecar: &SidecarAssessment,
        load: Load,
        input: &GuardInput,
    ) -> GuardPhase {
        if !guard.is_exceeded_by(sidecar) {
            return self.once_under_target(guard, sidecar, load);
        }
        // Noise takes single samples of a saturated container under its ceiling.
        let unthrottled = if sidecar.saturated { None } else { sidecar.unthrottled() };
        match unthrottled {
            // Even the most replicas do nothing for it, so it may well rest that high.
            _ if sidecar.is_never_fed && self.has_lasted_at_max(LONG_SPIKE, load, input) => {
                GuardPhase::Dropped
            }
            _ if sidecar.is_explained_by_load => GuardPhase::OnTrial(self),
            Some(cpu) => self.while_unthrottled(cpu, guard, sidecar, load),
            None => self.while_throttled(guard, sidecar, load, input),
        }
    }

    /// Whether the trial is at `maxReplicas`, and has lasted for `time` or else for `minDuration`.
    fn has_lasted_at_max(&self, time: TimeDelta, load: Load, input: &GuardInput) -> bool {
        load.at_max_replicas
            && self.since.is_none_or(|since| input.now - since >= time.min(input.min_duration))
    }

    fn growth(&self, load: Load) -> f64 {
        f64::from(load.settled_pods) / f64::from(self.replicas)
    }

    /// Replicas bring a container down to its target. A burst that ends takes it far below.
    fn once_under_target(
        self,
        guard: &Guard,
        sidecar: &SidecarAssessment,
        load: Load,
    ) -> GuardPhase {
        let (cpu, is_helper) =
            (sidecar.latest.unwrap_or_default(), sidecar.purpose == Purpose::Helper);
        let share = cpu / guard.present_target() as f64;
        let was_relieved = load.pods > self.replicas
            && self.cpu.is_none_or(|before| cpu < before as f64 * FULL_LOAD)
            && share > if is_helper { FLAT } else { 0.5 };
        let has_earned_it = !self.is_first && !guard.is_app;
        let is_unlikely_to_burst = sidecar.runs_app_image || (sidecar.has_port && !is_helper);
        if was_relieved || has_earned_it || is_unlikely_to_burst || sidecar.serves_load() {
            GuardPhase::Standing
        } else if share > FULL_LOAD && !is_helper {
            // It is at its target, so the guard may be all that holds the replicas.
            GuardPhase::OnTrial(self)
        } else {
            GuardPhase::Inconclusive(None)
        }
    }

    fn while_unthrottled(
        self,
        cpu: Millicores,
        guard: &Guard,
        sidecar: &SidecarAssessment,
        load: Load,
    ) -> GuardPhase {
        let starting_over =
            |replicas| GuardPhase::OnTrial(Self { replicas, cpu: Some(cpu), ..self });
        let Some(before) = self.cpu else { return starting_over(load.pods.max(self.replicas)) };
        // Replicas relieve such an app a little, and yet no number of them brings it to its target.
        let rests_above = resting_level((self.replicas, before as f64), (load.pods, cpu as f64))
            .is_some_and(|level| *level.start() > guard.target as f64 * ROOM_FOR_WORK);
        let has_fallen = load.pods == load.settled_pods && (cpu as f64) < before as f64 * FULL_LOAD;
        if guard.is_app
            && rests_above
            && has_fallen
            && load.pods > self.replicas
            && load.app_ratio < FULL_LOAD
        {
            return GuardPhase::Dropped;
        }
        let is_likely_relieved = sidecar.relief == Relief::Relieved || sidecar.runs_app_image;
        let (growth, enough) = (self.growth(load), if is_likely_relieved { 4.0 } else { 1.5 });
        if growth < enough && !(load.at_max_replicas && growth > 1.2) {
            return GuardPhase::OnTrial(self);
        }
        match (before as f64 / cpu as f64).ln() / growth.ln() {
            // An app that uses more on more replicas has more work.
            relief if relief < -RELIEVED && guard.is_app => starting_over(load.pods),
            relief if relief > RELIEVED && self.is_first => GuardPhase::Standing,
            relief if relief < RELIEVED / 2.0 && load.app_ratio < FULL_LOAD => GuardPhase::Dropped,
            _ => GuardPhase::OnTrial(self),
        }
    }

    /// The container's own samples show nothing. But if it carries the requests, it holds the app flat.
    fn while_throttled(
        self,
        guard: &Guard,
        sidecar: &SidecarAssessment,
        load: Load,
        input: &GuardInput,
    ) -> GuardPhase {
        let (growth, is_helper) = (self.growth(load), sidecar.purpose == Purpose::Helper);
        let app = input.assessment.app_mean.zip(self.app_cpu.map(|then| then as f64));
        let (is_proxy, is_light) = (sidecar.is_evident_proxy(), load.app_ratio <= LIGHT_LOAD);
        // The replicas cannot explain such a fall, so the app's cost or load has changed. Once they
        // have grown and the app is light, starting over would only add more.
        if let Some((now, then)) = app
            && !is_helper
            && (is_proxy || !is_light || growth <= TELLING_CHANGE)
            && now * growth.max(1.0) < then * FLAT * FLAT
        {
            let (replicas, app_cpu) = (load.pods.max(self.replicas), Some(now as Millicores));
            return GuardPhase::OnTrial(Self { replicas, app_cpu, ..self });
        }
        // For a proxy it is enough that the added replicas have raised the app's total.
        let flat = if is_proxy { FLAT.min(growth.powf(-0.5)) } else { FLAT };
        let app_works = app.is_some_and(|(now, _)| now > NEGLIGIBLE_MILLICORES);
        // An app at rest is flat too.
        let holds_app_back = !is_helper
            && (app_works || !is_light)
            && (growth > 1.0 || !self.is_first)
            && app.is_some_and(|(now, then)| now > then * flat);
        // A backlog needs its replicas, however long it lasts.
        let carries_load = app_works && (holds_app_back || !is_light);
        let has_backlog = guard.is_app || (is_proxy && carries_load);
        let spins = !is_proxy && !holds_app_back && self.has_spread_load_thin(sidecar, load);
        if !has_backlog && (self.has_lasted_at_max(input.min_duration, load, input) || spins) {
            GuardPhase::Dropped
        } else {
            GuardPhase::OnTrial(self)
        }
    }

    /// Whether a container that served the load would have been relieved by now.
    fn has_spread_load_thin(&self, sidecar: &SidecarAssessment, load: Load) -> bool {
        let growth = self.growth(load);
        let is_light = load.app_ratio <= LIGHT_LOAD;
        // A target that the app has never been down to is no measure of its load.
        let is_slack = load.app_ratio < FULL_LOAD || load.has_never_reached_target();
        let is_enough = match sidecar.purpose {
            // No request waits for a helper, so little is spent on finding out.
            Purpose::Helper => growth >= 1.4,
            // It may have traffic of its own, of which the app's CPU says nothing.
            _ if self.is_first && Purpose::of_name(&sidecar.name) == Purpose::Proxy => {
                growth >= 8.0 && is_slack
            }
            // An app with a high resting level never gets light.
            Purpose::Proxy if !self.is_first => {
                (growth >= 2.0 && is_light) || (growth >= 4.0 && is_slack)
            }
            _ => growth >= 2.0,
        };
        let is_out_of_room = load.at_max_replicas && (is_light || (growth > 1.0 && is_slack));
        let has_own_traffic =
            sidecar.relief == Relief::Relieved && sidecar.pattern != Pattern::FollowsLoad;
        !has_own_traffic && (is_enough || is_out_of_room)
    }
}
