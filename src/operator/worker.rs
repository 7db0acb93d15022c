//! The loop for one scale target. Each pass observes, decides, writes and reports.

use std::sync::Arc;
use std::time::Instant;

use chrono::{SubsecRound, Utc};
use futures::future::OptionFuture;
use kube::ResourceExt;
use tokio::sync::watch;

use super::cache::Key;
use super::conditions::Findings;
use super::context::Context;
use super::sampler::Sampled;
use super::samples::Samples;
use super::status::{self, StatusWriters};
use super::status_schedule::Urgency;
use super::worker_state::WorkerState;
use super::write::Failure;
use crate::api::{SidecarAwareAutoscaling, Time};
use crate::plan::{Activity, Memory, Problem, Reason, Report, Snapshot, Write};

pub struct Worker {
    context: Arc<Context>,
    key: Key,
    woken: watch::Receiver<()>,
    samples: Samples,
    state: WorkerState,
    statuses: StatusWriters,
}

/// What one pass goes by.
struct Observed {
    snapshot: Snapshot,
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
        let Observed { snapshot, sampled, now } = &observed;
        let (mut due, mut is_refused) = (Vec::new(), false);
        if snapshot.autoscaling.as_ref().is_none_or(|object| self.is_claimed(object)) {
            let (write, mut report) =
                self.state.decide(&self.context, snapshot, sampled.usage(), *now);
            let result = self.write(snapshot, write.as_ref(), &mut report).await;
            due.extend(self.report(&observed, &report, write.is_some(), &result));

            is_refused = matches!(result, Err(Failure::Refused(_)));
            due.extend(self.state.writer.retry_at());
            due.extend(match report.activity {
                Some(Activity::Queued) => self.state.turn,
                Some(Activity::BackingOff { until }) => Some(until),
                _ => None,
            });
        }
        due.extend(self.report_duplicates(snapshot, *now));
        self.context.telemetry.count_reconcile(!is_refused, started.elapsed());
        due.into_iter().min()
    }

    /// `None` while the cache cannot tell yet what there is.
    fn observe(&mut self) -> Option<Observed> {
        let context = &self.context;
        self.woken.mark_unchanged();
        let snapshot = context.cache.snapshot(&self.key)?;
        let object = snapshot.autoscaling.as_deref().filter(|object| self.is_claimed(object));
        if object.and_then(|object| object.metadata.uid.as_ref()) != self.state.uid.as_ref() {
            self.state =
                object.map(|object| WorkerState::resume(context, object)).unwrap_or_default();
        }
        let sampled = self.samples.latest(&context.sampler, &snapshot, self.state.is_mid_rename());
        Some(Observed { snapshot, sampled, now: Utc::now().trunc_subsecs(3) })
    }

    async fn write(
        &mut self,
        snapshot: &Snapshot,
        write: Option<&Write>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let migrates = write.is_some_and(|write| write.reason == Reason::Migrated);
        let cause = if migrates { report.harm() } else { None };
        let WorkerState { writer, memory, .. } = &mut self.state;
        let result = writer.write(&self.context, snapshot, write, cause, &mut self.woken).await;
        match (&result, write) {
            (Ok(()), Some(write)) => memory.state = Some(write.state.clone()),
            (Ok(()), None) => {}
            (Err(_), _) => report.unwritten(snapshot),
        }
        result
    }

    /// Returns when a status that has to wait is due.
    fn report(
        &mut self,
        Observed { snapshot, sampled, now }: &Observed,
        report: &Report,
        had_write: bool,
        result: &Result<(), Failure>,
    ) -> Option<Time> {
        let object = snapshot.autoscaling.as_ref()?;
        let state = &mut self.state;
        if let Some(subject) = snapshot.workload.as_ref().zip(report.advice.as_ref()) {
            state.backfill.start(&self.context, subject, object, *now);
        }
        let findings = Findings {
            report,
            metrics_error: sampled.error(),
            write_error: match result {
                Err(Failure::Refused(error)) => Some(error),
                Ok(()) | Err(Failure::Outdated) => None,
            },
            backfill: state.backfill.condition.as_ref(),
            last_change: state.writer.last_change.as_ref(),
            now: *now,
        };
        let update = status::describe(object, &findings, self.samples.is_falling_back());

        let awaits_sample = matches!(sampled, Sampled::NotYet) && !had_write;
        let urgency = if !self.statuses.is_saving() && std::mem::take(&mut state.unsaved) {
            Urgency::Flush
        } else if awaits_sample || *result == Err(Failure::Outdated) {
            Urgency::Provisional
        } else {
            Urgency::Normal
        };
        self.statuses.report(&self.context, object, update, &state.memory, urgency, *now)
    }

    fn report_duplicates(&mut self, snapshot: &Snapshot, now: Time) -> Option<Time> {
        let objects = snapshot.autoscaling.iter().chain(&snapshot.duplicates);
        let claimed: Vec<_> = objects.filter(|object| self.is_claimed(object)).collect();
        self.statuses.retain(&claimed);

        let older = snapshot.autoscaling.as_ref()?;
        let duplicates = claimed.into_iter().filter(|object| !Arc::ptr_eq(object, older));
        let due = duplicates.filter_map(|object| {
            let problem = Problem::DuplicateTarget {
                target: snapshot.target.clone(),
                older: older.name_any(),
            };
            let report = Report { problem: Some(problem), ..Report::default() };
            let update = status::describe(object, &Findings::of(&report, now), false);
            let memory = Memory::default();
            self.statuses.report(&self.context, object, update, &memory, Urgency::Normal, now)
        });
        due.min()
    }

    fn is_claimed(&self, object: &SidecarAwareAutoscaling) -> bool {
        let name = object.metadata.name.as_deref().unwrap_or_default();
        self.context.cache.is_claimed(&self.key.namespace, name)
    }
}
