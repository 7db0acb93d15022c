//! What to do about a verdict: whether a change would help, and whether it is time for it.

use chrono::TimeDelta;

use super::pattern::Profile;
use super::verdict::{Diagnosis, PodModel};
use super::{MetricChange, Purpose, Question, TargetOf};
use crate::api::Period;

const DILUTION_WAIT: TimeDelta = TimeDelta::minutes(5);
/// A migration that leaves less than this share of the replicas waits until guards are known.
const LARGE_SCALE_DOWN: f64 = 0.75;
/// Dilution does no harm while the HPA reacts with the app under this share of its request.
const WELL_UNDER_REQUEST: f64 = 0.85;
/// It does harm all the same once the app has been over its request in so many samples, and in
/// such a share of them.
const SEEN_STARVED: (u32, f64) = (3, 0.001);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NextStep {
    Migrate,
    AddGuards,
    NeedsAppRequest,
    AwaitFirstSample,
    AwaitEvidence(Period),
    /// The migration would leave this many replicas.
    AwaitGuards(u32, Period),
    /// The app is fed as it is, and a migration would add this share to the replicas.
    Harmless(f64),
    /// The app's request is a token, which it passes even at rest.
    UnreachableTarget,
    /// The sidecars' replicas are all that keeps the app under its request.
    TargetTooHigh,
    /// The target is an amount for the whole pod, which says nothing of the app alone.
    NeedsPercentage,
}

impl NextStep {
    pub fn change(self) -> MetricChange {
        match self {
            Self::Harmless(_)
            | Self::UnreachableTarget
            | Self::TargetTooHigh
            | Self::NeedsPercentage => MetricChange::None,
            Self::AddGuards => MetricChange::Guards,
            Self::Migrate
            | Self::NeedsAppRequest
            | Self::AwaitFirstSample
            | Self::AwaitEvidence(_)
            | Self::AwaitGuards(..) => MetricChange::Migration,
        }
    }
}

impl PodModel<'_> {
    /// `None` if nothing was found.
    pub fn next_step(&self, diagnosis: &Diagnosis) -> Option<NextStep> {
        let min_duration = self.question.min_duration();
        let needed = match diagnosis {
            Diagnosis::MissingRequest => TimeDelta::zero(),
            Diagnosis::HidesApp(_) => min_duration.min(DILUTION_WAIT),
            Diagnosis::HidesSidecar(_) | Diagnosis::Inflated(..) => min_duration,
            Diagnosis::Proportional | Diagnosis::TooFewSamples(_) | Diagnosis::Undecided => {
                return None;
            }
        };
        // A guard beside the pod-wide metric takes no replica away, so it need not wait.
        let is_guard_urgent = self.starving_sidecar().is_some();
        let Some(app_target) = self.app_target else {
            return Some(if is_guard_urgent {
                NextStep::AddGuards
            } else {
                NextStep::NeedsAppRequest
            });
        };
        // A sidecar that is never sampled must not hold a dead HPA's repair back for good.
        let observed = match diagnosis {
            Diagnosis::MissingRequest => self.app_seen.duration(),
            _ => self.evidence().1,
        };
        let step = match self.reason_not_to_migrate(diagnosis, app_target) {
            Some(step) => step,
            None if observed < needed => NextStep::AwaitEvidence(Period(needed - observed)),
            None if observed >= min_duration => NextStep::Migrate,
            None => self.before_guards_are_known(app_target, Period(min_duration - observed)),
        };
        Some(match step {
            NextStep::Migrate => step,
            // The app only seems light, as the sidecar holds it back.
            NextStep::AwaitGuards(..) if is_guard_urgent => NextStep::Migrate,
            _ if is_guard_urgent => NextStep::AddGuards,
            _ => step,
        })
    }

    pub fn is_target_unreachable(&self) -> bool {
        let lowest = self.app_seen.trough.into();
        self.app_target.is_some_and(|target| TargetOf::App.is_out_of_reach(target, lowest))
    }

    fn reason_not_to_migrate(&self, diagnosis: &Diagnosis, app_target: f64) -> Option<NextStep> {
        let reacts_at = |target: f64| target * (1.0 + self.question.tolerance.up);
        if self.is_target_unreachable() {
            return Some(NextStep::UnreachableTarget);
        }
        let would_starve = self.app_request.is_some_and(|request| reacts_at(app_target) > request);
        // An amount was chosen for the whole pod, and would mean something else for the app alone.
        let is_pod_amount = !self.question.app_target.is_utilization();
        match *diagnosis {
            Diagnosis::HidesApp(effective) => {
                let is_fed = reacts_at(effective) < self.app_request? * WELL_UNDER_REQUEST
                    && !self.was_over_request(SEEN_STARVED.0, SEEN_STARVED.1)
                    && self.hidden_sidecar().is_none();
                is_fed.then_some(NextStep::Harmless(effective / app_target - 1.0))
            }
            // These migrations take replicas away.
            Diagnosis::HidesSidecar(sidecar)
                if (would_starve || is_pod_amount) && sidecar.purpose != Purpose::Helper =>
            {
                Some(NextStep::AddGuards)
            }
            Diagnosis::HidesSidecar(_) | Diagnosis::Inflated(..) if is_pod_amount => {
                Some(NextStep::NeedsPercentage)
            }
            Diagnosis::HidesSidecar(_) | Diagnosis::Inflated(..) if would_starve => {
                Some(NextStep::TargetTooHigh)
            }
            _ => None,
        }
    }

    fn before_guards_are_known(&self, app_target: f64, left: Period) -> NextStep {
        let Question { replicas, min_replicas, history, .. } = *self.question;
        let is_large = |to: u32| f64::from(to) < f64::from(replicas) * LARGE_SCALE_DOWN;
        if !is_large(min_replicas) {
            return NextStep::Migrate;
        }
        let Some((app, pods)) = self.app_now.zip(history.pods()) else {
            return NextStep::AwaitFirstSample;
        };
        let projected = ((app * f64::from(pods) / app_target).ceil() as u32).max(min_replicas);
        // An hour of samples teaches nothing about a container that is far from needing a guard.
        let shrinkage = f64::from(replicas) / f64::from(projected);
        let may_run_short = |sidecar: &Profile| {
            let is_short = |capacity| sidecar.recent.is_none_or(|cpu| cpu * shrinkage >= capacity);
            sidecar.purpose != Purpose::Helper && sidecar.capacity().is_some_and(is_short)
        };
        if is_large(projected) && self.sidecars.iter().any(may_run_short) {
            NextStep::AwaitGuards(projected, left)
        } else {
            NextStep::Migrate
        }
    }
}
