//! What a worker holds for the object that acts, and starts afresh when another takes its place.

use std::sync::Arc;

use kube::Resource;
use tracing::{info, warn};

use super::backfill::Backfill;
use super::context::Context;
use super::flagger_source::FlaggerSource;
use super::write::Writer;
use crate::analysis::History;
use crate::api::{Metric, SidecarAwareAutoscaling, Time, describe_metrics};
use crate::cluster::Notice;
use crate::model::Usage;
use crate::plan::{
    Action, Controls, Decision, Hold, Memory, Plan, Problem, Reason, Snapshot, State, Wait, decide,
};

#[derive(Default)]
pub struct WorkerState {
    pub uid: Option<String>,
    pub memory: Memory,
    pub writer: Writer,
    pub backfill: Backfill,
    pub source: Option<Box<FlaggerSource>>,
    /// Our turn to migrate.
    pub turn: Option<Time>,
    /// The history is to be saved now, and not with the next refresh.
    pub unsaved: bool,
    /// What the log last said that a dry run keeps back.
    withheld: Option<Vec<Metric>>,
}

impl WorkerState {
    /// Picks up from what the object's status holds.
    pub fn resume(context: &Arc<Context>, object: &SidecarAwareAutoscaling) -> Self {
        let mut state = Self { uid: object.metadata.uid.clone(), ..Self::default() };
        let Some(status) = &object.status else { return state };
        state.memory = Memory::from_status(status);
        match status.history.as_deref().map(History::decode) {
            Some(Ok(history)) => state.memory.history = history,
            Some(Err(error)) => {
                let note =
                    format!("Measuring starts anew, as the stored history cannot be read: {error}");
                warn!("{note}");
                context.publish(object.object_ref(&()), Notice::warning("HistoryDropped", note));
                state.unsaved = true;
            }
            None => {}
        }
        if context.prometheus.is_some() {
            state.backfill = Backfill::resume(object, &state.memory.history);
        }
        state
    }

    pub fn is_mid_rename(&self) -> bool {
        self.memory.state.as_ref().is_some_and(State::is_transitional)
    }

    /// Decides, and takes a turn to migrate if the decision needs one.
    pub fn decide(
        &mut self,
        context: &Context,
        snapshot: &Snapshot,
        usage: Option<&Usage>,
        now: Time,
    ) -> Result<Plan, Problem> {
        let may_migrate = self.turn.is_some_and(|turn| turn <= now);
        let controls = Controls { dry_run: context.dry_run, may_migrate };
        // A copy, so that a panic loses no history.
        let Decision { memory, plan } = decide(snapshot, usage, self.memory.clone(), controls, now);
        self.memory = memory;
        let plan = plan?;
        if plan.action == Action::Wait(Wait::Turn) && self.turn.is_none() {
            self.turn = Some(context.pacer.reserve(now));
            return self.decide(context, snapshot, usage, now);
        }
        // A turn that is not used now is not kept for a later rush.
        let migrates = plan.action.write().is_some_and(|write| write.reason == Reason::Migrated);
        if may_migrate && !migrates {
            self.turn = None;
        }

        match &plan.action {
            Action::Hold(Hold::DryRun, metrics) if self.withheld.as_ref() == Some(metrics) => {}
            Action::Hold(Hold::DryRun, metrics) => {
                info!("dry run: the HPA would scale on {}", describe_metrics(metrics));
                self.withheld = Some(metrics.clone());
            }
            _ => self.withheld = None,
        }
        Ok(plan)
    }
}
