//! The one place where a pass becomes conditions.

use chrono::{SubsecRound, TimeDelta};

use super::{Pass, WriteResult};
use crate::analysis::MetricChange;
use crate::api::{
    Condition, ConditionStatus, Metric, Mode, PAUSED_ANNOTATION, ScalingOn, Time, describe_metrics,
    same_metrics,
};
use crate::model::{MODE_LABEL, ScaledObject};
use crate::plan::{Action, Hold, RolloutPhase, Wait, foreign_pods, owner_advice};
use crate::words::{ceiling, list, metrics_in_words};

/// The HPA controller looks every 15 s, so until then its status is about the old metrics.
const FIRST_READING: TimeDelta = TimeDelta::minutes(1);

const READY: &str = "Ready";
pub const STALLED: &str = "Stalled";
pub const CONTESTED: &str = "Contested";
pub const SIDECAR_SATURATED: &str = "SidecarSaturated";
pub const FOREIGN_PODS: &str = "ForeignPods";
pub const ROLLED_BACK: &str = "RolledBack";
pub const BACKFILLED: &str = "Backfilled";
const RECONCILING: &str = "Reconciling";
const PAUSED: &str = "Paused";

/// A condition before it has a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub type_: &'static str,
    pub holds: bool,
    pub reason: String,
    pub message: String,
}

impl Draft {
    pub fn new(type_: &'static str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self { type_, holds, reason: reason.to_owned(), message: message.into() }
    }

    /// Keeps the transition time while the status stays the same.
    pub fn dated(self, old: &[Condition], generation: Option<i64>, now: Time) -> Condition {
        let status = if self.holds { ConditionStatus::True } else { ConditionStatus::False };
        let unchanged = old.iter().find(|old| old.type_ == self.type_ && old.status == status);
        Condition {
            type_: self.type_.to_owned(),
            status,
            reason: self.reason,
            message: self.message,
            last_transition_time: unchanged
                .map_or(now.trunc_subsecs(0), |old| old.last_transition_time),
            observed_generation: generation,
        }
    }
}

impl Pass<'_> {
    pub(super) fn conditions(&self) -> Vec<Draft> {
        let (ready, abnormal) = self.readiness();
        let echo = abnormal.map(|type_| Draft { type_, holds: true, ..ready.clone() });
        let others = [
            echo,
            self.rolled_back(),
            self.saturated(),
            self.foreign(),
            self.contested(),
            self.paused(),
        ];
        [ready].into_iter().chain(others.into_iter().flatten()).collect()
    }

    /// The HPA is dead, and not just about to be read.
    pub fn is_dead(&self) -> bool {
        let change = self.memory.last_change.as_ref();
        self.hpa().is_some_and(|hpa| hpa.is_dead())
            && change.is_none_or(|change| self.now - change.time >= FIRST_READING)
    }

    /// How the rollout stands, while the HPA has a bridge that we look after.
    pub fn bridging(&self) -> Option<RolloutPhase> {
        let (plan, state) = self.plan.ok().zip(self.memory.state.as_ref())?;
        (state.bridge.is_some() && plan.hold.is_none()).then_some(plan.phase)
    }

    /// `Ready`, and which of kstatus's `Stalled` and `Reconciling` goes with it.
    fn readiness(&self) -> (Draft, Option<&'static str>) {
        let not_ready =
            |reason, message: String, with| (Draft::new(READY, false, reason, message), with);
        if let Some(problem) = self.problem() {
            return not_ready(problem.reason(), problem.to_string(), Some(STALLED));
        }
        if let (Some(Action::Hold(Hold::Owned, _)), Some(hpa), Some(advice)) =
            (self.action(), self.hpa(), self.advice())
            && !same_metrics(&advice.recommended.metrics, &hpa.metrics)
        {
            let message = owner_advice(hpa, &advice.recommended.metrics).unwrap_or_default();
            return not_ready("HPAOwnedElsewhere", message, Some(STALLED));
        }
        if let WriteResult::Refused(error) = self.write {
            let kind =
                if self.snapshot.scaled_object.is_some() { ScaledObject::KIND } else { "HPA" };
            let message = format!("The {kind} cannot be written: {error}. Retrying");
            return not_ready("HPAWriteFailed", message, Some(RECONCILING));
        }
        if let Some(error) = self.metrics_error {
            let message = format!(
                "metrics.k8s.io does not answer: {error}. Check metrics-server with `kubectl top pod`. \
                 Until it is back, renames are followed but nothing is migrated"
            );
            return not_ready("MetricsUnavailable", message, None);
        }
        if let Some(condition) = self.hpa().and_then(|hpa| hpa.cannot_scale()) {
            let message =
                format!("The HPA cannot scale ({}): {}", condition.reason, condition.message);
            return not_ready("CannotScale", message, None);
        }
        let (progress, with) = self.progress();
        match self.hpa().filter(|hpa| hpa.is_dead()) {
            Some(hpa) if self.is_dead() => {
                let cause = hpa.inactive().map_or("no metric has a reading", |c| &c.message);
                not_ready(
                    "DeadHPA",
                    format!("The HPA is dead: {cause}. {}", progress.message),
                    with,
                )
            }
            Some(_) => {
                let metrics = describe_metrics(self.metrics());
                let message = format!("Waiting for the HPA controller to read {metrics}");
                not_ready("AwaitingReading", message, Some(RECONCILING))
            }
            None => (progress, with),
        }
    }

    /// What is going on, and `Reconciling` if it will lead to a write by itself.
    fn progress(&self) -> (Draft, Option<&'static str>) {
        let ready =
            |reason: &str, message: String, with| (Draft::new(READY, true, reason, message), with);
        let finding =
            || self.advice().map(|a| a.assessment.message.to_string()).unwrap_or_default();
        let metrics = || describe_metrics(self.metrics());
        match (self.action(), self.bridging()) {
            (Some(Action::Wait(Wait::Turn)), _) => {
                let message =
                    format!("{}. Waiting for a turn under --migrations-per-minute", finding());
                ready("MigrationQueued", message, Some(RECONCILING))
            }
            (Some(Action::Wait(Wait::BackOff { until })), _) => {
                let until = until.trunc_subsecs(0);
                let message =
                    format!("The last repair was undone at once; the next is due at {until}");
                ready("BackingOff", message, None)
            }
            (_, Some(RolloutPhase::Moving)) => {
                let message = format!("The HPA scales on {} while old and new pods run", metrics());
                ready("Renaming", message, Some(RECONCILING))
            }
            (_, Some(_)) => {
                let message = format!(
                    "The HPA scales on {} while some pods lack a container. Finish or undo the \
                     rollout, or mend the pod that crashes, and the pod-wide metric goes",
                    metrics()
                );
                ready("Bridging", message, None)
            }
            _ if self.scaling_on() == Some(ScalingOn::ContainerResource) => {
                let state = format!("The HPA scales on {}", metrics_in_words(self.metrics()));
                let cause = self.advice().and_then(|advice| advice.harm());
                let state = match cause {
                    Some(cause) => format!("{state}. Without that, the verdict would be {cause}"),
                    None => state,
                };
                ready("ScalingOnContainer", self.with_remedy(state), None)
            }
            _ => {
                let verdict = self.advice().map(|a| a.assessment.verdict).unwrap_or_default();
                ready(&verdict.to_string(), self.with_remedy(finding()), None)
            }
        }
    }

    /// Adds how to get the recommended metrics, where the operator does not write them by itself.
    fn with_remedy(&self, state: String) -> String {
        let (Ok(plan), Some(spec)) = (self.plan, self.snapshot.spec()) else { return state };
        let recommended = &plan.advice.recommended.metrics;
        let is_left_to_user = spec.mode == Mode::Repair
            && plan.advice.assessment.calls_for == MetricChange::Migration;
        let set_apply =
            match self.snapshot.autoscaling.as_ref().and_then(|object| object.enrolled_by()) {
                Some(_) => format!("Label the HPA {MODE_LABEL}=Apply, or give it"),
                None => "Set spec.mode: Apply, or give the HPA".to_owned(),
            };
        let remedy = match plan.hold {
            _ if same_metrics(recommended, self.metrics()) => return state,
            Some(Hold::Recommend) => &set_apply,
            None if is_left_to_user => &set_apply,
            Some(Hold::DryRun) => "Without --dry-run the HPA would get",
            Some(Hold::Paused) => "Once resumed, the HPA gets",
            Some(Hold::Owned | Hold::Unmanaged) | None => return state,
        };
        format!("{state}. {remedy} {}", describe_metrics(recommended))
    }

    fn rolled_back(&self) -> Option<Draft> {
        let rollback = self.memory.state.as_ref()?.scaling.rollback.as_ref()?;
        let (cause, until) = (&rollback.cause, rollback.until.trunc_subsecs(0));
        let (reason, message) = match rollback.app_target {
            Some(target) => (
                "TargetRaised",
                format!(
                    "{cause}, so its target was raised to {target}m. Raise its CPU request, and \
                     your own target returns"
                ),
            ),
            None if rollback.until > self.now => (
                "DeclaredMetricsRestored",
                format!(
                    "{cause}, so they were put back. The migration is tried again when the \
                     template's CPU settings or the spec change, or at {until}"
                ),
            ),
            None => return None,
        };
        Some(Draft::new(ROLLED_BACK, true, reason, message))
    }

    fn saturated(&self) -> Option<Draft> {
        let advice = self.advice()?;
        let saturated = advice.assessment.sidecars.iter().filter(|sidecar| sidecar.saturated);
        let sentence = |name: &String| {
            let next_step = if advice.failed_trials.contains(name) {
                "More replicas did not relieve it, so its guard was dropped: find out why it spins"
            } else if self.metrics().iter().filter_map(Metric::container).any(|named| named == name)
            {
                "Its guard adds replicas; a higher limit would need fewer"
            } else {
                "Raise the limit if it serves traffic"
            };
            Some(format!("{name} is at {}. {next_step}", ceiling(advice.shape.container(name)?)))
        };
        let sentences: Vec<_> = saturated.filter_map(|sidecar| sentence(&sidecar.name)).collect();
        let reason = if advice.failed_trials.is_empty() { "AtLimit" } else { "GuardDropped" };
        (!sentences.is_empty())
            .then(|| Draft::new(SIDECAR_SATURATED, true, reason, sentences.join(". ")))
    }

    fn foreign(&self) -> Option<Draft> {
        let (_, workload) = self.plan.ok().zip(self.snapshot.workload.as_ref())?;
        let owners = foreign_pods(workload, &self.snapshot.pods);
        (!owners.is_empty()).then(|| {
            let message = format!(
                "The HPA also reads the pods of {}, which match the workload's selector. Give them \
                 other labels",
                list(owners.keys())
            );
            Draft::new(FOREIGN_PODS, true, "SelectorOverlap", message)
        })
    }

    fn contested(&self) -> Option<Draft> {
        let backoff = &self.memory.state.as_ref()?.backoff;
        let advice = match self.snapshot.scaled_object {
            Some(_) => backoff.advice_for_scaled_object(self.now)?,
            None => backoff.advice(self.now)?,
        };
        Some(Draft::new(CONTESTED, true, "Reverted", advice))
    }

    fn paused(&self) -> Option<Draft> {
        let message = match &self.snapshot.scaled_object {
            _ if self.plan.ok()?.hold != Some(Hold::Paused) => return None,
            Some(object) if object.is_suspended => {
                format!(
                    "KEDA has paused ScaledObject {}, so it is not written either",
                    object.id.name
                )
            }
            _ => format!(
                "The HPA is not written. Remove the annotation {PAUSED_ANNOTATION} to resume"
            ),
        };
        Some(Draft::new(PAUSED, true, "Annotated", message))
    }
}
