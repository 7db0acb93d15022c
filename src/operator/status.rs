//! Status, Warning Events and gauges for our objects. Nothing else writes their status.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use tracing::{Instrument, warn};

use super::context::Context;
use super::gauges::gauge_values;
use super::status_schedule::{Digest, Due, StatusSchedule, Urgency, hash};
use super::supervisor::Background;
use super::telemetry::{GaugeValues, ObjectGauges};
use crate::api::{Condition, Mode, SidecarAwareAutoscaling, Status, Time};
use crate::cluster::{self, Notice};
use crate::plan::status::{
    CONTESTED, Draft, FOREIGN_PODS, Pass, ROLLED_BACK, SIDECAR_SATURATED, STALLED, status,
};
use crate::plan::{Memory, Problem, State};

/// Conditions that call for a person, and so also become a Warning Event.
const WARNINGS: [&str; 5] = [STALLED, ROLLED_BACK, CONTESTED, SIDECAR_SATURATED, FOREIGN_PODS];

/// What a pass has to say about one object.
pub struct StatusUpdate {
    /// Without its state and history.
    status: Status,
    gauges: GaugeValues,
    /// A later release stored the state and the history, so they stay as they are.
    keeps_stored: bool,
}

/// Writes the status of each of our objects on one target, one at a time.
#[derive(Default)]
pub struct StatusWriters {
    objects: Vec<Reported>,
    /// Gives the object's UID, and whether the write succeeded.
    saving: Background<(Option<String>, bool)>,
}

struct Reported {
    uid: Option<String>,
    schedule: StatusSchedule,
    gauges: Option<ObjectGauges>,
}

impl StatusWriters {
    pub fn is_saving(&self) -> bool {
        self.saving.is_running()
    }

    /// Waits for the write under way. The worker then makes a pass, for what came up meanwhile.
    pub async fn saved(&mut self) {
        let (uid, ok) = self.saving.finished().await;
        if let Some(reported) = self.objects.iter_mut().find(|reported| reported.uid == uid) {
            reported.schedule.finished(ok);
        }
    }

    /// Forgets every object but these.
    pub fn retain(&mut self, objects: &[&Arc<SidecarAwareAutoscaling>]) {
        self.objects.retain(|kept| objects.iter().any(|object| object.metadata.uid == kept.uid));
    }

    /// Sets the gauges, and starts a write if one is due. Returns when one that must wait is due.
    pub fn report(
        &mut self,
        context: &Arc<Context>,
        object: &Arc<SidecarAwareAutoscaling>,
        StatusUpdate { mut status, gauges: mut values, keeps_stored }: StatusUpdate,
        memory: &Memory,
        urgency: Urgency,
        now: Time,
    ) -> Option<Time> {
        let is_saving = self.is_saving();
        let reported = self.entry(object, context.dry_run, now);
        if context.dry_run {
            values.mode = Mode::Recommend;
        }
        if reported.gauges.as_ref().is_none_or(|gauges| gauges.values != values) {
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            reported.gauges =
                Some(ObjectGauges::new(context.telemetry.clone(), &namespace, &name, values));
        }
        if is_saving {
            return None;
        }

        let blank = Status::default();
        let stored = object.status.as_ref().unwrap_or(&blank);
        let state = if keeps_stored { None } else { memory.state.as_ref() };
        status.state = state.map(State::encode).or_else(|| stored.state.clone());
        match reported.schedule.due(digest(stored), digest(&status), urgency, now) {
            Due::Now => {}
            Due::At(time) => return Some(time),
            Due::No => return None,
        }
        status.history = match &stored.history {
            Some(history) if keeps_stored => Some(history.clone()),
            _ => memory.history.latest().map(|_| memory.history.encode()),
        };
        if status == *stored {
            reported.schedule.finished(true);
        } else {
            let (context, object) = (context.clone(), object.clone());
            let save = async move { (object.uid(), save(&context, &object, status).await) };
            self.saving.start(save.in_current_span());
        }
        None
    }

    fn entry(
        &mut self,
        object: &SidecarAwareAutoscaling,
        dry_run: bool,
        now: Time,
    ) -> &mut Reported {
        let uid = &object.metadata.uid;
        let known = self.objects.iter().position(|reported| reported.uid == *uid);
        let position = known.unwrap_or_else(|| {
            let schedule = StatusSchedule::new(uid.as_deref(), dry_run, now);
            self.objects.reserve_exact(1);
            self.objects.push(Reported { uid: uid.clone(), schedule, gauges: None });
            self.objects.len() - 1
        });
        &mut self.objects[position]
    }
}

pub fn sampled_by_selector() -> Draft {
    let message = "metrics.k8s.io lists no pods for this whole namespace, as prometheus-adapter does \
                   for a large one. The operator asks for this workload's pods instead";
    Draft::new("SampledBySelector", true, "EmptyNamespaceList", message)
}

/// `others` are the conditions that the operator knows of and the decision does not.
pub fn describe(object: &SidecarAwareAutoscaling, pass: &Pass, others: Vec<Draft>) -> StatusUpdate {
    let status = status(object, pass, others);
    StatusUpdate {
        gauges: gauge_values(pass, &status, object.spec.mode),
        keeps_stored: matches!(pass.problem(), Some(Problem::UnknownStateVersion { .. })),
        status,
    }
}

fn digest(status: &Status) -> Digest {
    let Status { observed_generation, hpa_name, app_container, verdict, scaling_on, .. } = status;
    let patterns = status.sidecars.iter().map(|sidecar| (&sidecar.name, sidecar.pattern));
    let causes = status.conditions.iter().map(|c| {
        // These messages hold names, not measurements.
        let message = [STALLED, CONTESTED].contains(&c.type_.as_str()).then_some(&c.message);
        (&c.type_, c.status, &c.reason, message)
    });
    let summary = (
        (observed_generation, hpa_name, app_container, verdict, scaling_on),
        (&status.recommended_metrics, &status.last_change),
        (Vec::from_iter(patterns), Vec::from_iter(causes)),
    );
    Digest {
        state: hash(&status.state),
        summary: hash(serde_json::to_vec(&summary).ok()),
        has_projection: status.projected_replicas.is_some(),
    }
}

async fn save(context: &Arc<Context>, object: &SidecarAwareAutoscaling, status: Status) -> bool {
    let _permit = context.permits.reports.acquire().await;
    if !context.leadership.is_held() {
        return false;
    }
    match cluster::write_status(&context.client, object, &status).await {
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
            context.publish(object.object_ref(&()), Notice::warning(reason, message));
        }
    }
    true
}
