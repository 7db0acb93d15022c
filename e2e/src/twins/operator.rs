//! The operator's decision and its memory. Simulations use `plan` through this file alone.

use sidecar_hpa::analysis::{Assessment, History};
use sidecar_hpa::api::{Metric, SidecarStatus, Status, Time, Verdict};
use sidecar_hpa::model::Usage;
use sidecar_hpa::plan::{
    Action, Controls, Decision, Memory, Plan, Problem, Snapshot, State, decide,
};

/// A single workload never waits for its turn to migrate.
const CONTROLS: Controls = Controls { dry_run: false, may_migrate: true };

#[derive(Clone, Default)]
pub struct Decider {
    memory: Memory,
    plan: Option<Result<Plan, Problem>>,
}

/// A write as the HPA receives it.
pub struct HpaWrite {
    pub reason: String,
    pub metrics: Vec<Metric>,
    pub annotations: Annotations,
}

/// What the operator keeps on the HPA.
#[derive(Clone, Default)]
pub struct Annotations {
    pub state: Option<String>,
    pub rewrite: Option<String>,
}

impl Decider {
    /// As after a backfill from Prometheus.
    pub fn with_history(history: History) -> Self {
        Self { memory: Memory { history, ..Memory::default() }, ..Self::default() }
    }

    pub fn history(&self) -> &History {
        &self.memory.history
    }

    /// Returns whether there is something to write.
    pub fn decide(&mut self, snapshot: &Snapshot, usage: Option<&Usage>, now: Time) -> bool {
        let Decision { memory, plan } =
            decide(snapshot, usage, std::mem::take(&mut self.memory), CONTROLS, now);
        let has_write = plan.as_ref().is_ok_and(|plan| plan.action.write().is_some());
        *self = Self { memory, plan: Some(plan) };
        has_write
    }

    /// Takes the last decision's write as made.
    pub fn commit(&mut self) -> Option<HpaWrite> {
        let action = &mut self.plan.as_mut()?.as_mut().ok()?.action;
        let Action::Write(write) = std::mem::replace(action, Action::Nothing) else { return None };
        self.memory.state = Some(write.state);
        Some(HpaWrite {
            reason: write.reason.name(),
            metrics: write.metrics,
            annotations: Annotations { state: write.annotation, rewrite: write.rewrite },
        })
    }

    pub fn is_mid_rename(&self) -> bool {
        self.memory.state.as_ref().is_some_and(State::is_transitional)
    }

    pub fn verdict(&self) -> Verdict {
        self.memory.assessment.as_ref().map(|assessment| assessment.verdict).unwrap_or_default()
    }

    pub fn sidecars(&self) -> Vec<SidecarStatus> {
        self.memory.assessment.as_ref().map(Assessment::sidecar_statuses).unwrap_or_default()
    }

    /// Whether status is written at once, and not with the next refresh.
    pub fn has_news_since(&self, saved: &Self) -> bool {
        let patterns = |decider: &Self| {
            let sidecars = decider.memory.assessment.iter().flat_map(|found| &found.sidecars);
            sidecars.map(|sidecar| sidecar.pattern).collect::<Vec<_>>()
        };
        self.memory.state != saved.memory.state
            || self.verdict() != saved.verdict()
            || patterns(self) != patterns(saved)
    }

    /// What a new process makes of the status that this one would write.
    pub fn restarted(&self) -> Self {
        let Memory { state, history, assessment, .. } = &self.memory;
        let status = Status {
            verdict: assessment.as_ref().map(|assessment| assessment.verdict),
            sidecars: self.sidecars(),
            ..Status::default()
        };
        let memory = Memory {
            state: state.as_ref().and_then(|state| State::decode(&state.encode()).ok()?),
            history: History::decode(&history.encode()).expect("the history reads back"),
            ..Memory::from_status(&status)
        };
        Self { memory, ..Self::default() }
    }

    /// What status says, without its numbers.
    pub fn standing(&self) -> String {
        let plan = self.plan.as_ref().and_then(|plan| plan.as_ref().ok());
        let advice = plan.map(|plan| &plan.advice);
        let problem = match &self.plan {
            Some(Err(problem)) => Some(problem),
            _ => advice.and_then(|advice| advice.problem.as_ref()),
        };
        let mut parts = vec![self.verdict().to_string()];
        parts.extend(advice.iter().map(|advice| format!("the app is {}", advice.app)));
        let sidecars = advice.iter().flat_map(|advice| &advice.assessment.sidecars);
        parts.extend(
            sidecars.map(|s| format!("{} is {}, relief {:?}", s.name, s.pattern, s.relief)),
        );
        if let Some(Action::Wait(wait)) = plan.map(|plan| &plan.action) {
            parts.push(format!("{wait:?}"));
        }
        parts.extend(problem.iter().map(|problem| format!("Stalled: {}", problem.reason())));
        parts.join(", ")
    }

    /// The reason for the verdict, with its numbers.
    pub fn explanation(&self) -> String {
        self.memory.assessment.as_ref().map(|found| found.message.to_string()).unwrap_or_default()
    }
}
