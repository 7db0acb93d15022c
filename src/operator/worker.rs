//! The loop for one scale target. Each pass observes, decides, writes and reports, and
//! then makes or removes the object that a label asks for.

use std::sync::Arc;
use std::time::Instant;

use chrono::{SubsecRound, Utc};
use futures::future::OptionFuture;
use kube::ResourceExt;
use tokio::sync::watch;

use super::cache::Key;
use super::context::Context;
use super::enroller::Enroller;
use super::sampler::Sampled;
use super::samples::Samples;
use super::status::{self, StatusWriters};
use super::status_schedule::Urgency;
use super::worker_state::WorkerState;
use crate::api::Time;
use crate::plan::status::{Pass, WriteResult};
use crate::plan::{Action, Memory, Plan, Problem, Reason, Snapshot, Wait, flagger};

pub struct Worker {
    context: Arc<Context>,
    key: Key,
    woken: watch::Receiver<()>,
    samples: Samples,
    state: WorkerState,
    statuses: StatusWriters,
    enroller: Enroller,
}

/// What one pass goes by.
struct Observed {
    /// Under Flagger this is the primary's.
    snapshot: Snapshot,
    /// Flagger's source.
    source: Option<Snapshot>,
    sampled: Sampled,
    now: Time,
}

impl Worker {
    pub fn new(context: Arc<Context>, key: Key, woken: watch::Receiver<()>) -> Self {
        Self {
            samples: Samples::new(&context.sampler, &key.namespace),
            context,
            key,
            woken,
            state: WorkerState::default(),
            statuses: StatusWriters::default(),
            enroller: Enroller::default(),
        }
    }

    pub async fn run(mut self: Box<Self>) {
        // Dropping this tells the operator that it need not wait for us to stop.
        let mut stopping = Some(self.context.stopping.subscribe());
        loop {
            // Boxed, so that a worker at rest holds no room for a pass.
            let wake_at = Box::pin(self.pass()).await;
            stopping.take_if(|stopping| {
                let stopping = stopping.borrow();
                *stopping && !stopping.has_changed() && !self.statuses.is_saving()
            });
            let wait = wake_at.map(|at| (at - Utc::now()).to_std().unwrap_or_default());
            tokio::select! {
                woken = self.woken.changed() => if woken.is_err() { break },
                () = self.samples.changed() => {}
                Some(_) = OptionFuture::from(stopping.as_mut().map(watch::Receiver::changed)) => {
                    self.state.unsaved = true;
                }
                () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
                () = self.statuses.saved() => {}
                past = self.state.backfill.fetch.finished() => {
                    let WorkerState { backfill, memory, unsaved, .. } = &mut self.state;
                    *unsaved |= past.is_ok();
                    backfill.finish(&self.context, past, &mut memory.history);
                }
            }
        }
        if self.statuses.is_saving() {
            self.statuses.saved().await;
        }
    }

    /// Returns when to look again if nothing else happens.
    async fn pass(&mut self) -> Option<Time> {
        let started = Instant::now();
        let observed = self.observe()?;
        let Observed { snapshot, source, sampled, now } = &observed;
        let (mut due, mut is_refused) = (Vec::new(), false);
        let mut at_rest = true;
        let is_ours = snapshot
            .autoscaling
            .as_ref()
            .is_none_or(|object| self.context.cache.is_claimed(object));
        if is_ours && !self.enroller.has_released {
            let plan = self.state.decide(&self.context, snapshot, sampled.usage(), *now);
            let result = self.write(snapshot, plan.as_ref().ok()).await;
            due.extend(self.report(&observed, plan.as_ref(), &result));

            let had_write = plan.as_ref().is_ok_and(|plan| plan.action.write().is_some());
            at_rest = !had_write && !self.state.is_mid_rename() && !snapshot.is_paused();
            is_refused = matches!(result, WriteResult::Refused(_));
            due.extend(self.state.writer.retry_at());
            if let (Some(source), Ok(plan), Some(state)) = (source, &plan, &self.state.memory.state)
            {
                let source = flagger::source_following(source, snapshot, plan, state);
                let follower = self.state.source.get_or_insert_default();
                let followed =
                    follower.follow(&self.context, &source, sampled.usage(), &mut self.woken).await;
                at_rest &= !followed.had_write;
                due.extend(followed.due);
            }
            due.extend(match plan.map(|plan| plan.action) {
                Ok(Action::Wait(Wait::Turn)) => self.state.turn,
                Ok(Action::Wait(Wait::BackOff { until })) => Some(until),
                _ => None,
            });
        }
        let snapshot = source.as_ref().unwrap_or(snapshot);
        due.extend(self.report_duplicates(snapshot, *now));
        self.context.telemetry.count_reconcile(!is_refused, started.elapsed());
        let target = (self.key.namespace.as_str(), snapshot);
        due.extend(self.enroller.follow(&self.context, target, at_rest, &mut self.woken).await);
        due.into_iter().min()
    }

    /// `None` while the cache cannot tell yet what there is.
    fn observe(&mut self) -> Option<Observed> {
        let context = &self.context.clone();
        self.woken.mark_unchanged();
        let snapshot = context.cache.snapshot(&self.key)?;
        let object =
            snapshot.autoscaling.as_deref().filter(|object| self.context.cache.is_claimed(object));
        if object.and_then(|object| object.metadata.uid.as_ref()) != self.state.uid.as_ref() {
            let state = object.map(|object| WorkerState::resume(context, object));
            self.replace_state(state.unwrap_or_default());
        }
        if let Some(object) = object
            && object.status.as_ref().is_some_and(|status| status.history.is_some())
            && self.state.memory.history.latest().is_some()
        {
            context.cache.drop_history(object);
        }
        let (snapshot, source) = match context.cache.primary_of(&self.key.namespace, &snapshot) {
            Some(primary) => (primary, Some(snapshot)),
            None => (snapshot, None),
        };
        let sampled = self.samples.latest(&context.sampler, &snapshot, self.state.is_mid_rename());
        Some(Observed { snapshot, source, sampled, now: Utc::now().trunc_subsecs(3) })
    }

    async fn write(&mut self, snapshot: &Snapshot, plan: Option<&Plan>) -> WriteResult {
        let write = plan.and_then(|plan| plan.action.write());
        let migrates = write.is_some_and(|write| write.reason == Reason::Migrated);
        let cause = if migrates { plan.and_then(|plan| plan.advice.harm()) } else { None };
        let WorkerState { writer, memory, .. } = &mut self.state;
        let result = writer.write(&self.context, snapshot, write, cause, &mut self.woken).await;
        if let (WriteResult::Done, Some(write)) = (&result, write) {
            memory.note_write(write, snapshot, Utc::now());
        }
        result
    }

    /// Returns when a status that has to wait is due.
    fn report(
        &mut self,
        Observed { snapshot, sampled, now, .. }: &Observed,
        plan: Result<&Plan, &Problem>,
        write: &WriteResult,
    ) -> Option<Time> {
        let object = snapshot.autoscaling.as_ref()?;
        let state = &mut self.state;
        if let (Some(workload), Ok(plan)) = (&snapshot.workload, plan) {
            state.backfill.start(&self.context, (workload, &plan.advice), object, *now);
        }
        let metrics_error = sampled.error();
        let pass = Pass { snapshot, plan, write, memory: &state.memory, metrics_error, now: *now };
        let mut others = Vec::from_iter(state.backfill.condition.clone());
        others.extend(self.samples.is_falling_back().then(status::sampled_by_selector));
        let update = status::describe(object, &pass, others);

        let had_write = plan.is_ok_and(|plan| plan.action.write().is_some());
        let awaits_sample = matches!(sampled, Sampled::NotYet) && !had_write;
        let urgency = if !self.statuses.is_saving() && std::mem::take(&mut state.unsaved) {
            Urgency::Flush
        } else if awaits_sample || *write == WriteResult::Outdated {
            Urgency::Provisional
        } else {
            Urgency::Normal
        };
        self.statuses.report(&self.context, object, update, &state.memory, urgency, *now)
    }

    fn report_duplicates(&mut self, snapshot: &Snapshot, now: Time) -> Option<Time> {
        let objects = snapshot.autoscaling.iter().chain(&snapshot.duplicates);
        let claimed: Vec<_> =
            objects.filter(|object| self.context.cache.is_claimed(object)).collect();
        self.statuses.retain(&claimed);

        let older = snapshot.autoscaling.as_ref()?;
        let duplicates = claimed.into_iter().filter(|object| !Arc::ptr_eq(object, older));
        let due = duplicates.filter_map(|object| {
            let problem = Problem::DuplicateTarget {
                target: snapshot.target.clone(),
                older: older.name_any(),
            };
            let (plan, write, memory) = (Err(&problem), &WriteResult::Done, Memory::default());
            let pass = Pass { snapshot, plan, write, memory: &memory, metrics_error: None, now };
            let update = status::describe(object, &pass, Vec::new());
            self.statuses.report(&self.context, object, update, &memory, Urgency::Normal, now)
        });
        due.min()
    }

    /// Gives up the state that we hold for an object.
    fn replace_state(&mut self, new: WorkerState) {
        let WorkerState { uid, memory, .. } = std::mem::replace(&mut self.state, new);
        if let (Some(uid), Some(_)) = (uid, memory.history.latest()) {
            self.context.cache.return_history(&self.key, &uid, memory.history.encode());
        }
    }
}

impl Drop for Worker {
    /// We may lead again, or be restarted after a panic.
    fn drop(&mut self) {
        self.replace_state(WorkerState::default());
    }
}
