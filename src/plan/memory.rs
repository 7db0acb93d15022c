//! What carries over from one pass to the next.

use chrono::{SubsecRound, TimeDelta};

use super::{Snapshot, State, Write};
use crate::analysis::{Assessment, History};
use crate::api::{Change, PastChange, Status, Time, describe_metrics};

const CHANGES_KEPT: usize = 5;
/// Pods have started and the scale-down window has passed by then.
const CHANGE_HAS_TAKEN_EFFECT: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Default)]
pub struct Memory {
    pub state: Option<State>,
    pub history: History,
    /// The last verdict, which the next one departs from only with a margin.
    pub assessment: Option<Assessment>,
    pub last_change: Option<Change>,
    pub changes: Vec<PastChange>,
}

impl Memory {
    /// All but the history, which the caller decodes so that it can tell of a failure.
    pub fn from_status(status: &Status) -> Self {
        Self {
            state: status.state.as_deref().and_then(|text| State::decode(text).ok()?),
            history: History::default(),
            assessment: Assessment::from_status(status),
            last_change: status.last_change.clone(),
            changes: status.changes.clone(),
        }
    }

    pub(super) fn note_pass(
        &mut self,
        state: State,
        assessment: &Assessment,
        replicas: u32,
        now: Time,
    ) {
        self.state = Some(state);
        self.assessment = Some(assessment.clone());
        if let Some(change) = self.changes.last_mut()
            && now - change.time >= CHANGE_HAS_TAKEN_EFFECT
        {
            change.replicas_after.get_or_insert(replicas);
        }
    }

    /// Takes in a write that was made on the HPA of this snapshot.
    pub fn note_write(&mut self, write: &Write, snapshot: &Snapshot, now: Time) {
        self.state = Some(write.state.clone());
        if !write.reason.is_news() {
            return;
        }
        let (time, reason) = (now.trunc_subsecs(0), write.reason.name());
        let replicas = snapshot.workload.as_ref().map_or(0, |workload| workload.desired_replicas());
        if let Some(earlier) = self.changes.last_mut() {
            earlier.replicas_after.get_or_insert(replicas);
        }
        if self.changes.len() >= CHANGES_KEPT {
            // Renames and repairs are many, and must not crowd out the migration.
            let migration = self.changes.iter().rposition(|change| change.reason == "Migrated");
            self.changes.remove(usize::from(migration == Some(0)));
        }
        self.changes.push(PastChange {
            time,
            reason: reason.clone(),
            metrics: describe_metrics(&write.metrics),
            replicas_before: replicas,
            replicas_after: None,
        });
        let hpa = snapshot.managed_hpa().ok().flatten();
        let before = hpa.map(|hpa| hpa.metrics.clone()).unwrap_or_default();
        self.last_change = Some(Change { time, reason, before, after: write.metrics.clone() });
    }
}
