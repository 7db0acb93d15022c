//! Carries out a decision's write, and tells of it.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use kube::Resource;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tracing::{debug, info, warn};

use super::context::Context;
use super::retry::Retry;
use crate::api::{Time, describe_metrics};
use crate::cluster::{self, AnnotationUpdate, Destination, Notice};
use crate::model::{Hpa, Object, ObjectKind, ScaledObject};
use crate::plan::status::WriteResult;
use crate::plan::{Snapshot, Write};

const RETRY: [TimeDelta; 2] = [TimeDelta::milliseconds(10), TimeDelta::seconds(30)];

/// Writes one target's metrics, and remembers how that went.
#[derive(Default)]
pub struct Writer {
    retry: Option<(Retry, WriteResult)>,
}

impl Writer {
    pub fn retry_at(&self) -> Option<Time> {
        self.retry.as_ref().map(|(retry, _)| retry.at)
    }

    /// `cause` ends the Event's note. The write is given up if `changed` fires while it is queued.
    pub async fn write(
        &mut self,
        context: &Arc<Context>,
        snapshot: &Snapshot,
        write: Option<&Write>,
        cause: Option<String>,
        changed: &mut watch::Receiver<()>,
    ) -> WriteResult {
        let is_urgent = write.is_some_and(|write| write.reason.is_urgent());
        if let Some((retry, failure)) = &self.retry
            && Utc::now() < retry.at
            && !is_urgent
        {
            return failure.clone();
        }
        let Some(write) = write else {
            return self.note(give_up_fields(context, snapshot).await);
        };

        let permits = &context.permits;
        let permits = if is_urgent { &permits.renames } else { &permits.other_hpa_writes };
        let Some(_permit) = permit(permits, changed).await else { return WriteResult::Outdated };
        let result = write_metrics(context, snapshot, write).await.map(|written| {
            context.telemetry.count_hpa_write(write.reason);
            if write.reason.is_news() {
                announce(context, snapshot, write, cause, &written);
            } else {
                debug!(reason = write.reason.name(), "wrote the HPA");
            }
        });
        self.note(result)
    }

    fn note(&mut self, result: Result<(), WriteResult>) -> WriteResult {
        let (last_retry, last_failure) = self.retry.take().unzip();
        let Err(mut failure) = result else { return WriteResult::Done };
        match (&failure, last_failure) {
            // A conflict does not show that the refusals have ended.
            (WriteResult::Outdated, Some(last)) => failure = last,
            (WriteResult::Refused(error), last) if last.as_ref() != Some(&failure) => {
                warn!(%error, "cannot write the HPA");
            }
            _ => {}
        }
        self.retry = Some((Retry::after(last_retry, RETRY), failure.clone()));
        failure
    }
}

async fn write_metrics(
    context: &Context,
    snapshot: &Snapshot,
    write: &Write,
) -> Result<Object, WriteResult> {
    let destination = Destination::of(snapshot).ok_or(WriteResult::Outdated)?;
    let annotations =
        AnnotationUpdate { state: write.annotation.as_deref(), rewrite: write.rewrite.as_deref() };
    let request = cluster::write_metrics(&context.client, destination, &write.metrics, annotations);
    send(context, destination.address(), request).await
}

/// Checked on every pass, because a crash can fall between a write and its second request.
async fn give_up_fields(context: &Context, snapshot: &Snapshot) -> Result<(), WriteResult> {
    if context.dry_run || snapshot.is_paused() {
        return Ok(());
    }
    let hpas =
        snapshot.hpas.iter().filter(|hpa| !hpa.generated && hpa.our_managed_fields.is_some());
    let scaled_object =
        snapshot.scaled_object.iter().filter(|object| object.our_managed_fields.is_some());
    let mut objects: Vec<Object> = hpas.map(|hpa| Hpa::clone(hpa).into()).collect();
    objects.extend(scaled_object.map(|object| ScaledObject::clone(object).into()));
    for object in objects {
        let (id, request) = (object.identity(), cluster::give_up_fields(&context.client, &object));
        send(context, (object.kind(), &id.namespace, &id.name), request).await?;
    }
    Ok(())
}

/// Waits for a permit, unless the snapshot gets out of date first.
pub async fn permit<'a>(
    permits: &'a Semaphore,
    changed: &mut watch::Receiver<()>,
) -> Option<SemaphorePermit<'a>> {
    tokio::select! {
        biased;
        permit = permits.acquire() => permit.ok(),
        Ok(()) = changed.changed() => {
            changed.mark_changed();
            None
        }
    }
}

/// Sends a request if we lead, and puts what the server then holds into the cache.
pub async fn send(
    context: &Context,
    (kind, namespace, name): (ObjectKind, &str, &str),
    request: impl Future<Output = cluster::Result<Object>>,
) -> Result<Object, WriteResult> {
    if !context.leadership.is_held() {
        return Err(WriteResult::Outdated);
    }
    match request.await {
        Ok(written) => {
            context.cache.note(written.clone());
            Ok(written)
        }
        Err(error) if !error.is_stale() => Err(WriteResult::Refused(error.to_string())),
        Err(_) => {
            match cluster::get(&context.client, kind, namespace, name).await {
                Ok(Some(current)) => context.cache.note(current),
                Ok(None) => context.cache.forget(kind, namespace, name),
                Err(error) => return Err(WriteResult::Refused(error.to_string())),
            }
            Err(WriteResult::Outdated)
        }
    }
}

/// Logs a change of the metrics, and publishes it on our object and on the one that was written.
fn announce(
    context: &Arc<Context>,
    snapshot: &Snapshot,
    write: &Write,
    cause: Option<String>,
    written: &Object,
) {
    let hpa = snapshot.managed_hpa().ok().flatten();
    let before = hpa.map(|hpa| hpa.metrics.clone()).unwrap_or_default();
    let name = hpa.map_or_else(|| written.identity().name, |hpa| hpa.id.name.clone());
    let mut note = format!("HPA {name} now scales on {}", describe_metrics(&write.metrics));
    if !before.is_empty() && before != write.metrics {
        note += &format!(" (was: {})", describe_metrics(&before));
    }
    if let Some(cause) = cause {
        note += &format!(". {cause}");
    }
    let reason = write.reason.name();
    info!(reason, "{note}");
    let notice = Notice { warning: false, reason, note };
    let ours = snapshot.autoscaling.iter().map(|object| object.object_ref(&()));
    for regarding in ours.chain([cluster::reference(written)]) {
        context.publish(regarding, notice.clone());
    }
}
