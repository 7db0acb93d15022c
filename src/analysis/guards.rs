//! The metrics that watch the other containers once the HPA scales on the app alone.
//!
//! A container that replicas relieve gets one: at the app's target if it is a further app, and
//! otherwise just under its ceiling. One that runs short before that is known gets one on trial.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::relief::RELIEVED;
use super::{Assessment, Load, NEGLIGIBLE_MILLICORES, Purpose, Relief, SidecarAssessment};
use crate::api::{GuardPolicy, Millicores, Pattern, Resource, SidecarPolicy, Time};
use crate::model::formula::Tolerance;
use crate::model::{Container, PodShape};

/// A guard's target, in percent of the sidecar's ceiling.
const GUARD_PERCENT: u64 = 80;
/// With the app down to this share of its target, the load is spread thin.
const LIGHT_LOAD: f64 = 0.4;
/// With the app above this share of its target, rising load may be what adds the replicas.
const FULL_LOAD: f64 = 0.9;
/// CPU that stays above this share of what it was has not fallen.
const FLAT: f64 = 0.8;
const LONG_BURST: TimeDelta = TimeDelta::minutes(10);

/// It changes only when a guard or a trial begins or ends, so it can live on the HPA.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guards(pub BTreeMap<String, Guard>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard {
    /// The CPU per pod that the container is to be held at.
    pub target: Millicores,
    /// The container is a further app, and `target` is the app's target on its own request.
    pub is_app: bool,
    pub phase: GuardPhase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GuardPhase {
    Standing,
    OnTrial(Trial),
    /// The container may only be bursting, as it is a helper or fell quiet during its first trial.
    /// It has no metric, and gets a trial once it has been over its target for long. This is since when.
    Inconclusive(Option<Time>),
    /// More replicas did not relieve the container, so it has no metric.
    Dropped,
}

/// A container over its target is short of CPU or spinning. Only more replicas can tell which.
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

/// What the next guards are worked out from.
#[derive(Clone, Copy)]
pub struct GuardInput<'a> {
    pub shape: &'a PodShape,
    pub assessment: &'a Assessment,
    pub policies: &'a [SidecarPolicy],
    pub replicas: u32,
    /// The HPA holds the app at the declared target, and not the pod or a raised one.
    pub has_app_target: bool,
    pub min_duration: TimeDelta,
    pub now: Time,
    /// Asked before a container's first trial, which costs replicas.
    pub is_worth_a_trial: &'a dyn Fn(&SidecarAssessment) -> bool,
}

impl Guards {
    pub fn next(&self, input: &GuardInput) -> Self {
        let next = |sidecar: &SidecarAssessment| {
            let container = input.shape.container(&sidecar.name)?;
            let policy = input.policies.iter().find(|policy| policy.name == sidecar.name);
            let guard = match policy.map(|policy| policy.guard).unwrap_or_default() {
                GuardPolicy::Never => return None,
                GuardPolicy::Always => Guard::under(
                    container.cpu_ceiling().or(container.nonzero_request(Resource::Cpu))?,
                ),
                GuardPolicy::Measured => {
                    let guard = Guard::fitting(container, sidecar)?;
                    let old = self.0.get(&sidecar.name);
                    Guard { phase: guard.next_phase(old, sidecar, input)?, ..guard }
                }
            };
            Some((sidecar.name.clone(), guard))
        };
        Self(input.assessment.sidecars.iter().filter_map(next).collect())
    }

    /// The guards that have a metric on the HPA.
    pub fn active(&self) -> impl Iterator<Item = (&str, &Guard)> {
        let active = self.0.iter().filter(|(_, guard)| guard.has_metric());
        active.map(|(name, guard)| (name.as_str(), guard))
    }

    /// Each guarded container with the CPU per pod that its metric aims for.
    pub fn targets(&self) -> impl Iterator<Item = (&str, Millicores)> {
        self.active().map(|(name, guard)| (name, guard.present_target()))
    }

    /// The guards that need no operator: all but those that exist only for a trial.
    pub fn proven(&self) -> Self {
        let standing = |(name, guard): (&str, &Guard)| {
            (name.to_owned(), Guard { phase: GuardPhase::Standing, ..*guard })
        };
        Self(self.active().filter(|(_, guard)| !guard.is_unproven()).map(standing).collect())
    }

    /// Renames sidecars, all at once, so that two names can swap.
    pub fn rename(&mut self, pairs: &[(String, String)]) {
        let mut entries = std::mem::take(&mut self.0).into_iter().collect();
        super::rename_keys(&mut entries, pairs);
        self.0.extend(entries);
    }

    /// Whether more replicas were tried on this sidecar and did not relieve it.
    pub fn failed_trial(&self, sidecar: &str) -> bool {
        self.0.get(sidecar).is_some_and(|guard| guard.phase == GuardPhase::Dropped)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn guard_target(ceiling: Millicores) -> Millicores {
    (ceiling.saturating_mul(GUARD_PERCENT) / 100).max(1)
}

impl Guard {
    fn under(ceiling: Millicores) -> Self {
        Self { target: guard_target(ceiling), is_app: false, phase: GuardPhase::Standing }
    }

    /// `None` for a container that cannot run out of CPU.
    fn fitting(container: &Container, sidecar: &SidecarAssessment) -> Option<Self> {
        match sidecar.app_target {
            Some(target) => Some(Self { target, is_app: true, phase: GuardPhase::Standing }),
            None => container.cpu_ceiling().map(Self::under),
        }
    }

    pub fn has_metric(&self) -> bool {
        matches!(self.phase, GuardPhase::Standing | GuardPhase::OnTrial(_))
    }

    pub fn is_unproven(&self) -> bool {
        matches!(self.phase, GuardPhase::OnTrial(Trial { is_first: true, .. }))
    }

    /// An app may be far over its target, so a first trial asks for twice the replicas at most.
    pub fn present_target(&self) -> Millicores {
        match self.phase {
            GuardPhase::OnTrial(Trial { cpu: Some(cpu), is_first: true, .. }) => {
                self.target.max(cpu / 2)
            }
            _ => self.target,
        }
    }

    /// Whether the container uses so much that this guard adds replicas.
    fn is_exceeded_by(&self, sidecar: &SidecarAssessment) -> bool {
        let reacts_at = self.present_target() as f64 * (1.0 + Tolerance::default().up);
        sidecar.saturated || sidecar.latest.is_some_and(|cpu| cpu > reacts_at)
    }

    /// `None` if the container is to have no guard.
    fn next_phase(
        &self,
        old: Option<&Guard>,
        sidecar: &SidecarAssessment,
        input: &GuardInput,
    ) -> Option<GuardPhase> {
        // A new ceiling or request deserves a new trial.
        let phase = match old {
            Some(old) if old.target == self.target => Some(old.phase),
            Some(old) if old.has_metric() && !old.is_unproven() => Some(GuardPhase::Standing),
            _ => None,
        };
        let (Some(load), Some(_)) = (input.assessment.load, sidecar.latest) else {
            // Without a sample nothing is learnt, and a guard outlives the history behind it.
            return phase.or(sidecar.serves_load().then_some(GuardPhase::Standing));
        };
        let is_exceeded = self.is_exceeded_by(sidecar);
        let trial = |is_first| {
            // Replicas that the app needs anyway are no part of the experiment.
            let app_ratio = if input.has_app_target { load.app_ratio } else { 1.0 };
            let for_the_app = (f64::from(load.pods) * app_ratio).ceil() as u32;
            GuardPhase::OnTrial(Trial {
                replicas: input.replicas.max(load.pods).max(for_the_app).max(1),
                cpu: sidecar.unthrottled(),
                app_cpu: input.assessment.app_mean.map(|cpu| cpu as Millicores),
                since: Some(input.now),
                is_first,
            })
        };
        // Such a container rests above a token request, and is not short of CPU.
        let is_tiny = sidecar.unthrottled().is_some_and(|cpu| (cpu as f64) < NEGLIGIBLE_MILLICORES);
        let is_vindicated = sidecar.serves_load()
            && (sidecar.purpose != Purpose::Helper || sidecar.relief == Relief::Relieved);
        match phase {
            _ if is_exceeded && is_tiny && load.at_max_replicas && self.is_app => {
                Some(GuardPhase::Dropped)
            }
            Some(GuardPhase::Inconclusive(_)) if sidecar.serves_load() => {
                Some(GuardPhase::Standing)
            }
            Some(GuardPhase::Inconclusive(Some(since)))
                if is_exceeded
                    && (sidecar.runs_app_image
                        || input.now - since >= LONG_BURST.min(input.min_duration))
                    && (input.is_worth_a_trial)(sidecar) =>
            {
                Some(trial(true))
            }
            Some(GuardPhase::Inconclusive(since)) => {
                Some(GuardPhase::Inconclusive(is_exceeded.then(|| since.unwrap_or(input.now))))
            }
            Some(GuardPhase::Dropped) if is_vindicated && !is_exceeded => {
                Some(GuardPhase::Standing)
            }
            Some(GuardPhase::Dropped) => phase,
            Some(GuardPhase::OnTrial(running)) => {
                Self { phase: GuardPhase::OnTrial(running), ..*self }
                    .judge(running, sidecar, load, input)
            }
            // Only a trial takes the metric from a container of the app's own image.
            _ if sidecar.is_known_not_to_serve()
                && !(phase.is_some() && sidecar.runs_app_image) =>
            {
                None
            }
            // A helper's bursts are usual, and no request waits for it.
            None if !sidecar.serves_load() && sidecar.purpose == Purpose::Helper => {
                is_exceeded.then_some(GuardPhase::Inconclusive(Some(input.now)))
            }
            None if !sidecar.serves_load() => {
                (is_exceeded && (input.is_worth_a_trial)(sidecar)).then(|| trial(true))
            }
            _ if is_exceeded && !sidecar.is_explained_by_load => Some(trial(false)),
            _ => Some(GuardPhase::Standing),
        }
    }

    /// The phase that a running trial leads to.
    fn judge(
        &self,
        trial: Trial,
        sidecar: &SidecarAssessment,
        load: Load,
        input: &GuardInput,
    ) -> Option<GuardPhase> {
        let growth = f64::from(load.settled_pods) / f64::from(trial.replicas);
        let cpu = sidecar.latest.unwrap_or_default();
        if !self.is_exceeded_by(sidecar) {
            // Replicas bring a container down to its target. A burst that ends takes it far below.
            let grew = load.pods > trial.replicas;
            let (share, is_helper) =
                (cpu / self.present_target() as f64, sidecar.purpose == Purpose::Helper);
            let has_fallen = trial.cpu.is_none_or(|before| cpu < before as f64 * FULL_LOAD);
            let was_relieved = grew && has_fallen && share > if is_helper { FLAT } else { 0.5 };
            let has_earned_it = !trial.is_first && !self.is_app;
            let stands = was_relieved
                || has_earned_it
                || sidecar.runs_app_image
                || sidecar.is_evident_proxy
                || sidecar.serves_load();
            return Some(if stands {
                GuardPhase::Standing
            } else if share > FULL_LOAD && !is_helper {
                // It is at its target, so the guard may be all that holds the replicas.
                self.phase
            } else {
                GuardPhase::Inconclusive(None)
            });
        }
        let has_waited = |since: Time| input.now - since >= input.min_duration;
        let is_out_of_time = load.at_max_replicas && trial.since.is_none_or(has_waited);
        // Noise takes single samples of a saturated container under its ceiling.
        let unthrottled = if sidecar.saturated { None } else { sidecar.unthrottled() };
        let is_lost = match (trial.cpu, unthrottled) {
            _ if sidecar.is_explained_by_load => false,
            (None, Some(cpu)) => {
                let (replicas, cpu) = (load.pods.max(trial.replicas), Some(cpu));
                return Some(GuardPhase::OnTrial(Trial { replicas, cpu, ..trial }));
            }
            (Some(before), Some(_)) => {
                let is_likely_relieved =
                    sidecar.relief == Relief::Relieved || sidecar.runs_app_image;
                let enough = if is_likely_relieved { 4.0 } else { 1.5 };
                let is_tested = growth >= enough || (load.at_max_replicas && growth > 1.2);
                let relief = (before as f64 / cpu).ln() / growth.ln();
                // An app that uses more on more replicas has more work, so the trial starts over.
                if is_tested && self.is_app && relief < -RELIEVED {
                    let (replicas, cpu) = (load.pods, unthrottled);
                    return Some(GuardPhase::OnTrial(Trial { replicas, cpu, ..trial }));
                }
                if is_tested && relief > RELIEVED && trial.is_first {
                    return Some(GuardPhase::Standing);
                }
                is_tested && relief < RELIEVED / 2.0 && load.app_ratio < FULL_LOAD
            }
            (_, None) => {
                // A throttled container that carries the requests holds the app flat as well.
                let app = input.assessment.app_mean.zip(trial.app_cpu);
                // The replicas cannot explain such a fall, so the app's cost or load has changed.
                if let Some((now, then)) = app
                    && sidecar.purpose != Purpose::Helper
                    && now * growth.max(1.0) < then as f64 * FLAT * FLAT
                {
                    let (replicas, app_cpu) =
                        (load.pods.max(trial.replicas), Some(now as Millicores));
                    return Some(GuardPhase::OnTrial(Trial { replicas, app_cpu, ..trial }));
                }
                // For a proxy it is enough that the added replicas have raised the app's total.
                let flat =
                    if sidecar.is_evident_proxy { FLAT.min(growth.powf(-0.5)) } else { FLAT };
                let app_is_flat = app.is_some_and(|(now, then)| now > then as f64 * flat);
                let app_works = app.is_some_and(|(now, _)| now > NEGLIGIBLE_MILLICORES);
                let is_telling = growth > 1.0 || !trial.is_first;
                let holds_app_back =
                    app_is_flat && is_telling && sidecar.purpose != Purpose::Helper;
                // A backlog needs its replicas, however long it lasts.
                let has_backlog =
                    self.is_app || (holds_app_back && app_works && sidecar.is_evident_proxy);
                // Requests wait for a proxy, so it keeps its replicas until there is no other explanation.
                let may_spin = !holds_app_back && !sidecar.is_evident_proxy;
                !has_backlog
                    && (is_out_of_time || (may_spin && spins(sidecar, trial, growth, load)))
            }
        };
        Some(if is_lost { GuardPhase::Dropped } else { self.phase })
    }
}

/// A container at its ceiling shows nothing of its relief. It is taken to spin once the load is
/// spread so thin that one which served it would have been relieved.
fn spins(sidecar: &SidecarAssessment, trial: Trial, growth: f64, load: Load) -> bool {
    let has_own_traffic =
        sidecar.relief == Relief::Relieved && sidecar.pattern != Pattern::FollowsLoad;
    let (is_light, is_slack) = (load.app_ratio <= LIGHT_LOAD, load.app_ratio < FULL_LOAD);
    let is_out_of_room = load.at_max_replicas && (is_light || (growth > 1.0 && is_slack));
    let may_be_a_front = trial.is_first && Purpose::of_name(&sidecar.name) == Purpose::Proxy;
    let is_spread_thin = match sidecar.purpose {
        // No request waits for a helper, so little is spent on finding out.
        Purpose::Helper => growth >= 1.4,
        // It may have traffic of its own, of which the app's CPU says nothing.
        _ if may_be_a_front => growth >= 8.0 && is_slack,
        // An app with a high resting level never gets light.
        _ if trial.is_first || sidecar.purpose == Purpose::Unknown => growth >= 2.0,
        _ => (growth >= 2.0 && is_light) || (growth >= 4.0 && is_slack),
    };
    !has_own_traffic && (is_spread_thin || is_out_of_room)
}
