//! Status, Events and gauges for one object of ours. Nothing else writes its status.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use chrono::TimeDelta;
use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};
use tracing::{Instrument, warn};

use super::Context;
use super::conditions::{CONTESTED, FOREIGN_PODS, Findings, SIDECAR_SATURATED, STALLED};
use super::retry::Retry;
use super::telemetry::{Shown, Standing};
use crate::api::{Condition, SidecarAwareAutoscaling, Status, Time};
use crate::cluster::{self, Notice};
use crate::plan::{Activity, Memory, Problem, State};

/// Numbers and history alone are saved no more often than this: under six times an hour.
const REFRESH: TimeDelta = TimeDelta::seconds(601);
/// Each object waits up to this much longer, so that a fleet's saves drift apart.
const REFRESH_SPREAD_SECONDS: u64 = 120;
const RETRY: [TimeDelta; 2] = [TimeDelta::milliseconds(500), TimeDelta::minutes(1)];
/// Conditions that call for a person, and so also become a Warning Event.
const WARNINGS: [&str; 4] = [STALLED, CONTESTED, SIDECAR_SATURATED, FOREIGN_PODS];

pub struct Reporter {
    pub uid: Option<String>,
    /// When status was last written, or this began to look after it.
    saved_at: Time,
    pub retry: Option<Retry>,
    shown: Option<Shown>,
}

/// A status write, to be run beside the worker so that no HPA write waits for it.
pub type Saving = BoxFuture<'static, Saved>;

pub struct Saved {
    pub uid: Option<String>,
    pub ok: bool,
}

impl Reporter {
    pub fn new(object: &SidecarAwareAutoscaling, now: Time) -> Self {
        let uid = object.metadata.uid.clone();
        Self { uid, saved_at: now, retry: None, shown: None }
    }

    pub fn finished(&mut self, ok: bool) {
        self.retry = (!ok).then(|| Retry::after(self.retry, RETRY));
    }

    /// The status write that is due, if any. `flush` saves the history now.
    pub fn report(
        &mut self,
        context: &Arc<Context>,
        object: &Arc<SidecarAwareAutoscaling>,
        (findings, memory): (&Findings, &Memory),
        flush: bool,
    ) -> Option<Saving> {
        let now = findings.now;
        let blank = Status::default();
        let old = object.status.as_ref().unwrap_or(&blank);
        let mut status = describe(object, old, findings);
        self.show(context, object, &status, findings);
        if self.retry.is_some_and(|retry| now < retry.at) {
            return None;
        }

        let is_foreign =
            matches!(findings.report.problem, Some(Problem::UnknownStateVersion { .. }));
        let state = memory.state.as_ref().filter(|_| !is_foreign);
        status.state = state.map(State::encode).or_else(|| old.state.clone());
        let is_news = status.state != old.state || differs_in_kind(old, &status);
        let is_due = flush
            || self.retry.is_some()
            || now.signed_duration_since(self.saved_at).abs() >= refresh_interval(&self.uid);
        if !is_news && !is_due {
            return None;
        }
        status.history = match is_foreign {
            true => old.history.clone(),
            false => memory.history.latest().map(|_| memory.history.encode()),
        };
        self.saved_at = now;
        if status == *old {
            self.retry = None;
            return None;
        }
        let (uid, saved) = (self.uid.clone(), save(context.clone(), object.clone(), status));
        Some(saved.map(|ok| Saved { uid, ok }).in_current_span().boxed())
    }

    fn show(
        &mut self,
        context: &Context,
        object: &SidecarAwareAutoscaling,
        status: &Status,
        findings: &Findings,
    ) {
        let report = findings.report;
        let holds = |type_| status.conditions.iter().any(|condition| condition.type_ == type_);
        let problems = [
            ("DeadHPA", findings.is_dead()),
            ("RenameStuck", report.activity == Some(Activity::Bridging { moving: false })),
            (SIDECAR_SATURATED, holds(SIDECAR_SATURATED)),
            (CONTESTED, holds(CONTESTED)),
            (STALLED, holds(STALLED)),
        ];
        let problems = problems.into_iter().filter_map(|(name, present)| present.then_some(name));
        let standing = Standing { verdict: status.verdict, problems: problems.collect() };
        if self.shown.as_ref().is_none_or(|shown| shown.standing != standing) {
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            self.shown = Some(Shown::new(context.telemetry.clone(), &namespace, &name, standing));
        }
    }
}

fn refresh_interval(uid: &Option<String>) -> TimeDelta {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(uid);
    REFRESH + TimeDelta::seconds((hash % REFRESH_SPREAD_SECONDS) as i64)
}

/// The status without its state and history.
fn describe(object: &SidecarAwareAutoscaling, old: &Status, findings: &Findings) -> Status {
    let (report, generation) = (findings.report, object.metadata.generation);
    let advice = report.advice.as_ref();
    let conditions = findings.conditions().into_iter();
    Status {
        observed_generation: generation,
        hpa_name: report.hpa_name.clone(),
        // What was found before a stall is still the best that is known.
        app_container: advice.map(|advice| &advice.app).or(old.app_container.as_ref()).cloned(),
        verdict: advice.map(|advice| advice.assessment.verdict).or(old.verdict),
        sidecars: advice.map_or_else(|| old.sidecars.clone(), |a| a.assessment.sidecar_statuses()),
        scaling_on: report.scaling_on(),
        recommended_metrics: advice.map(|advice| advice.recommended.clone()).unwrap_or_default(),
        projected_replicas: advice.and_then(|advice| advice.projected),
        last_change: findings.last_change.cloned(),
        changes: old.changes.clone(),
        conditions: conditions
            .map(|draft| draft.dated(&old.conditions, generation, findings.now))
            .collect(),
        state: None,
        history: None,
    }
}

/// Whether anything but numbers has changed.
fn differs_in_kind(old: &Status, new: &Status) -> bool {
    fn kind(status: &Status) -> impl PartialEq {
        fn cause(c: &Condition) -> impl PartialEq {
            // These messages hold names, not measurements.
            let message = [STALLED, CONTESTED].contains(&c.type_.as_str()).then_some(&c.message);
            (&c.type_, c.status, &c.reason, message)
        }
        let Status { observed_generation, hpa_name, app_container, verdict, scaling_on, .. } =
            status;
        (
            (observed_generation, hpa_name, app_container, verdict, scaling_on),
            (&status.recommended_metrics, &status.last_change),
            status
                .sidecars
                .iter()
                .map(|sidecar| (&sidecar.name, sidecar.pattern))
                .collect::<Vec<_>>(),
            status.conditions.iter().map(cause).collect::<Vec<_>>(),
        )
    }
    let gains_projection = old.projected_replicas.is_none() && new.projected_replicas.is_some();
    gains_projection || kind(old) != kind(new)
}

async fn save(context: Arc<Context>, object: Arc<SidecarAwareAutoscaling>, status: Status) -> bool {
    let _turn = context.reports.acquire().await;
    if !context.leadership.is_held() {
        return false;
    }
    match cluster::write_status(&context.client, &object, &status).await {
        Ok(written) => context.cache.note(written),
        Err(error) => {
            if !error.is_stale() {
                warn!(%error, "cannot write status");
            }
            return false;
        }
    }
    context.telemetry.status_writes.inc();
    let before = object.status.as_ref().map_or(&[][..], |old| &old.conditions);
    let is_new =
        |c: &Condition| !before.iter().any(|old| old.type_ == c.type_ && old.reason == c.reason);
    for Condition { type_, reason, message, .. } in status.conditions.into_iter().filter(is_new) {
        if WARNINGS.contains(&type_.as_str()) {
            warn!(reason, "{message}");
            let reason = if type_ == STALLED { reason } else { type_ };
            announce(
                &context,
                object.object_ref(&()),
                Notice { warning: true, reason, note: message },
            );
        }
    }
    true
}

/// Publishes an Event in the background. One that is lost fails nothing else.
pub fn announce(context: &Arc<Context>, regarding: ObjectReference, notice: Notice) {
    let context = context.clone();
    let publish = async move {
        let _turn = context.reports.acquire().await;
        if let Err(error) = cluster::publish(&context.client, regarding, &notice).await {
            warn!(%error, notice.reason, "cannot publish an Event");
        }
    };
    tokio::spawn(publish.in_current_span());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fleet_refreshes_under_six_times_an_hour_and_not_all_at_once() {
        let mut per_sample = [0; 4];
        for number in 0..1000 {
            let interval = refresh_interval(&Some(format!("uid-{number}")));
            assert!(interval * 6 > TimeDelta::hours(1));
            per_sample[(interval - REFRESH).num_seconds() as usize / 30] += 1;
        }
        assert!(per_sample.iter().all(|&objects| objects < 300), "{per_sample:?}");
    }
}
