//! The operator's decision and its memory. Simulations use `plan` through this file alone.

use sidecar_hpa::analysis::{Assessment, History};
use sidecar_hpa::api::{Metric, SidecarStatus, Status, Time, Verdict};
use sidecar_hpa::model::Usage;
use sidecar_hpa::plan::{Controls, Decision, Memory, Report, Snapshot, State, Write, decide};

/// A single workload never waits for its turn to migrate.
const CONTROLS: Controls = Controls { dry_run: false, may_migrate: true };

#[derive(Clone, Default)]
pub struct Decider {
    memory: Memory,
    report: Report,
    /// The write that the last decision asks for.
    write: Option<Write>,
}

/// A write as the HPA receives it.
pub struct HpaWrite {
    pub reason: String,
    pub metrics: Vec<Metric>,
    pub annotation: Option<String>,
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
        let Decision { memory, write, report } =
            decide(snapshot, usage, std::mem::take(&mut self.memory), CONTROLS, now);
        *self = Self { memory, report, write };
        self.write.is_some()
    }

    /// Takes the last decision's write as made.
    pub fn commit(&mut self) -> Option<HpaWrite> {
        let Write { reason, metrics, annotation, state } = self.write.take()?;
        self.memory.state = Some(state);
        Some(HpaWrite { reason: reason.name(), metrics, annotation })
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
        let Memory { state, history, assessment } = &self.memory;
        let status = Status {
            verdict: assessment.as_ref().map(|assessment| assessment.verdict),
            sidecars: self.sidecars(),
            ..Status::default()
        };
        let memory = Memory {
            state: state.as_ref().and_then(|state| State::decode(&state.encode()).ok()?),
            history: History::decode(&history.encode()).expect("the history reads back"),
            assessment: Assessment::from_status(&status),
        };
        Self { memory, ..Self::default() }
    }

    /// What status says, without its numbers.
    pub fn standing(&self) -> String {
        let Report { advice, problem, activity, contested, .. } = &self.report;
        let mut parts = vec![self.verdict().to_string()];
        parts.extend(advice.iter().map(|advice| format!("the app is {}", advice.app)));
        parts.extend(self.sidecars().iter().map(|s| format!("{} is {}", s.name, s.pattern)));
        parts.extend(activity.map(|activity| format!("{activity:?}")));
        parts.extend(problem.iter().map(|problem| format!("Stalled: {}", problem.reason())));
        parts.extend(contested.iter().map(|_| "Contested".to_owned()));
        parts.join(", ")
    }

    /// The reason for the verdict, with its numbers.
    pub fn explanation(&self) -> String {
        self.memory.assessment.as_ref().map(|found| found.message.to_string()).unwrap_or_default()
    }
}
