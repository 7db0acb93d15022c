//! Keeps the HPA of Flagger's source in line with the primary's. It has no status and no history.

use std::sync::Arc;

use chrono::Utc;
use tokio::sync::watch;

use super::context::Context;
use super::write::Writer;
use crate::api::Time;
use crate::model::Usage;
use crate::plan::status::WriteResult;
use crate::plan::{Action, Controls, Decision, Memory, Plan, Snapshot, State, Wait, decide};

#[derive(Default)]
pub struct FlaggerSource {
    state: Option<State>,
    writer: Writer,
}

#[derive(Default)]
pub struct Followed {
    /// There was something to write, so the snapshot may be out of date.
    pub had_write: bool,
    /// When to look again.
    pub due: Option<Time>,
}

impl FlaggerSource {
    pub async fn follow(
        &mut self,
        context: &Arc<Context>,
        snapshot: &Snapshot,
        usage: Option<&Usage>,
        changed: &mut watch::Receiver<()>,
    ) -> Followed {
        // The primary has waited for the turn.
        let controls = Controls { dry_run: context.dry_run, may_migrate: true };
        let memory = Memory { state: self.state.clone(), ..Memory::default() };
        let Decision { memory, plan } = decide(snapshot, usage, memory, controls, Utc::now());
        self.state = memory.state;
        let Ok(Plan { action, .. }) = plan else { return Followed::default() };
        let result = self.writer.write(context, snapshot, action.write(), None, changed).await;
        let (had_write, mut due) = (action.write().is_some(), self.writer.retry_at());
        match action {
            Action::Write(write) if result == WriteResult::Done => self.state = Some(write.state),
            Action::Wait(Wait::BackOff { until }) => due = Some(until),
            _ => {}
        }
        Followed { had_write, due }
    }
}
