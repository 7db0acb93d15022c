//! The metrics that watch the other containers once the HPA scales on the app alone.
//!
//! A container that replicas relieve gets one: at the app's target if it is a further app, and
//! otherwise just under its ceiling. One that runs short before that is known gets one on trial.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::{Assessment, Load, NEGLIGIBLE_MILLICORES, Purpose, Relief, SidecarAssessment, Trial};
use crate::api::{GuardPolicy, Millicores, Resource, SidecarPolicy, Time};
use crate::model::formula::Tolerance;
use crate::model::{Container, PodShape};

/// A guard's target, in percent of the sidecar's ceiling.
const GUARD_PERCENT: u64 = 80;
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

/// What the next guards are worked out from.
#[derive(Clone, Copy)]
pub struct GuardInput<'a> {
    pub shape: &'a PodShape,
    pub assessment: &'a Assessment,
    pub policies: &'a [SidecarPolicy],
    pub replicas: u32,
    /// The HPA holds the app at the declared target, and not the pod or a raised one.
    pub has_app_target: bool,
    /// The present pods ÷ those that the HPA would scale down to without guards.
    pub shrinkage: f64,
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
    pub(super) fn is_exceeded_by(&self, sidecar: &SidecarAssessment) -> bool {
        sidecar.saturated || sidecar.latest.is_some_and(|cpu| cpu > self.reacts_at())
    }

    fn reacts_at(&self) -> f64 {
        self.present_target() as f64 * (1.0 + Tolerance::default().up)
    }

    /// Whether a container that lost its trial serves load after all. The last replicas of a trial
    /// arrive after its end, so it may only then come down to its target.
    fn is_vindicated(&self, sidecar: &SidecarAssessment, load: Load) -> bool {
        if sidecar.purpose == Purpose::Helper {
            return sidecar.serves_load() && sidecar.relief == Relief::Relieved;
        }
        let is_under = |cpu: Option<f64>, level| cpu.is_some_and(|cpu| cpu < level);
        let has_come_down = (load.pods > load.settled_pods
            && is_under(sidecar.latest, self.target as f64))
            || (load.at_max_replicas && is_under(sidecar.mean, self.reacts_at()));
        sidecar.serves_load()
            || (has_come_down && sidecar.has_port && sidecar.relief != Relief::Unrelieved)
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
        let trial = |is_first| GuardPhase::OnTrial(Trial::begin(sidecar, load, input, is_first));
        // Such a container rests above a token request, and is not short of CPU.
        let is_tiny = sidecar.unthrottled().is_some_and(|cpu| (cpu as f64) < NEGLIGIBLE_MILLICORES);
        let is_second_app = self.is_app
            && sidecar.runs_app_image
            && sidecar.mean.is_some_and(|cpu| cpu > self.target as f64 / 2.0);
        let is_proxy = sidecar.has_port && sidecar.purpose == Purpose::Proxy;
        // Scale-downs that come with a fall in load mislead.
        let needs_trial_to_lose = sidecar.is_evident_proxy() || sidecar.runs_app_image;
        // A guard costs nothing if the container turns out not to take on the load of the pods that go.
        let would_run_short = (is_proxy || sidecar.runs_app_image)
            && sidecar.purpose != Purpose::Helper
            && (is_proxy || !is_tiny)
            && sidecar.mean.is_some_and(|cpu| cpu * input.shrinkage > self.reacts_at());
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
            Some(GuardPhase::Dropped) if !is_exceeded && self.is_vindicated(sidecar, load) => {
                Some(GuardPhase::Standing)
            }
            Some(GuardPhase::Dropped) => phase,
            Some(GuardPhase::OnTrial(_))
                if sidecar.relief == Relief::Unrelieved && !needs_trial_to_lose =>
            {
                Some(GuardPhase::Dropped)
            }
            Some(phase @ GuardPhase::OnTrial(running)) => {
                Some(running.judge(&Self { phase, ..*self }, sidecar, load, input))
            }
            _ if sidecar.is_known_not_to_serve() && !(phase.is_some() && needs_trial_to_lose) => {
                None
            }
            None if !is_exceeded && (is_second_app || would_run_short) => {
                Some(GuardPhase::Standing)
            }
            None if !is_exceeded && !sidecar.serves_load() => None,
            // A helper's bursts are usual, and no request waits for it.
            None if !sidecar.serves_load() && sidecar.purpose == Purpose::Helper => {
                Some(GuardPhase::Inconclusive(Some(input.now)))
            }
            None if !sidecar.serves_load() => match (input.is_worth_a_trial)(sidecar) {
                true => Some(trial(true)),
                false => {
                    (!sidecar.may_take_work()).then_some(GuardPhase::Inconclusive(Some(input.now)))
                }
            },
            _ if is_exceeded && !sidecar.is_explained_by_load => Some(trial(false)),
            _ => Some(GuardPhase::Standing),
        }
    }
}
