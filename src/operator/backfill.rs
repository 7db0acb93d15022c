//! Fetches one workload's past from Prometheus, beside its worker so that nothing waits for it.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use tracing::{Instrument, warn};

use super::context::Context;
use super::retry::Retry;
use super::supervisor::Background;
use crate::analysis::History;
use crate::api::{ConditionStatus, SidecarAwareAutoscaling, Time};
use crate::cluster::prometheus::Error;
use crate::model::Workload;
use crate::plan::Advice;
use crate::plan::status::{BACKFILLED, Draft};

const RETRY: [TimeDelta; 2] = [TimeDelta::seconds(5), TimeDelta::hours(1)];

#[derive(Default)]
pub struct Backfill {
    pub condition: Option<Draft>,
    /// The generation of the spec that it was fetched for. Another may have a new window or app.
    generation: Option<i64>,
    /// The app that it was fetched for, which the past of every other container is measured against.
    app: Option<String>,
    retry: Option<Retry>,
    pub fetch: Background<Result<History, Error>>,
}

impl Backfill {
    /// A backfill that status records is not repeated, or each failover would repeat them all.
    pub fn resume(object: &SidecarAwareAutoscaling, history: &History) -> Self {
        let mut conditions = object.status.iter().flat_map(|status| &status.conditions);
        let done = conditions.find(|condition| {
            history.latest().is_some()
                && condition.type_ == BACKFILLED
                && condition.status == ConditionStatus::True
                && condition.observed_generation == object.metadata.generation
        });
        Self {
            condition: done.map(|done| Draft::new(BACKFILLED, true, &done.reason, &done.message)),
            generation: done.and(object.metadata.generation),
            ..Self::default()
        }
    }

    /// Starts a fetch if one is due.
    pub fn start(
        &mut self,
        context: &Arc<Context>,
        (workload, advice): (&Arc<Workload>, &Advice),
        object: &SidecarAwareAutoscaling,
        now: Time,
    ) {
        let Some(prometheus) = context.prometheus.clone() else { return };
        let (generation, window) = (object.metadata.generation, object.spec.analysis.window);
        let is_same_app =
            advice.app_names.contains(self.app.get_or_insert_with(|| advice.app.clone()));
        if !is_same_app {
            *self = Self {
                condition: self.condition.take(),
                app: Some(advice.app.clone()),
                ..Self::default()
            };
        }
        let is_due =
            self.generation != generation || self.retry.is_some_and(|retry| retry.at <= now);
        if self.fetch.is_running() || !is_due {
            return;
        }
        self.generation = generation;
        let (context, workload) = (context.clone(), workload.clone());
        let (names, shape) = (advice.app_names.clone(), advice.shape.clone());
        let fetch = async move {
            let _turn = context.permits.backfills.acquire().await;
            let samples = prometheus.samples(&workload, &names, window.0, Utc::now()).await?;
            Ok(History::from_samples(&samples, &shape, window.0))
        };
        self.fetch.start(fetch.in_current_span());
    }

    pub fn finish(
        &mut self,
        context: &Context,
        result: Result<History, Error>,
        history: &mut History,
    ) {
        let (label, condition) = match result {
            Ok(past) => {
                let message = format!("Read {} samples from Prometheus", past.samples());
                history.replace_with(past);
                self.retry = None;
                ("ok", Draft::new(BACKFILLED, true, "Loaded", message))
            }
            Err(error) => {
                warn!(%error, "cannot read history from Prometheus");
                self.retry = Some(Retry::after(self.retry, RETRY));
                let label = if matches!(error, Error::Empty { .. }) { "empty" } else { "error" };
                let message = format!("{error}. Live sampling goes on");
                (label, Draft::new(BACKFILLED, false, error.reason(), message))
            }
        };
        context.telemetry.count_backfill(label);
        self.condition = Some(condition);
    }
}
