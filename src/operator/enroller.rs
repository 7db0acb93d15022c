//! Carries out enrolment's steps for one target.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use kube::ResourceExt;
use tokio::sync::watch;
use tracing::{info, warn};

use super::cache::Cache;
use super::context::Context;
use super::enrolment::{Step, next_step};
use super::retry::Retry;
use super::write::{permit, send};
use crate::api::{SidecarAwareAutoscaling, Time, describe_metrics};
use crate::cluster::{self, AnnotationUpdate, Destination, Notice};
use crate::model::{Hpa, ObjectKind};
use crate::plan::status::WriteResult;
use crate::plan::{self, ReleaseTo, Snapshot};

const RETRY: [TimeDelta; 2] = [TimeDelta::milliseconds(100), TimeDelta::minutes(5)];
/// How long an object and its history wait for an HPA that is being created anew. It is shorter
/// than the wait of the alert for an object that is stalled.
const ORPHAN_GRACE: TimeDelta = TimeDelta::minutes(20);

#[derive(Default)]
pub struct Enroller {
    retry: Option<Retry>,
    orphaned_at: Option<Time>,
    /// The last Warning Event, which is not repeated.
    warned: Option<String>,
    /// The HPA has been handed back, and only the object is left to delete.
    pub has_released: bool,
}

/// Whether a target needs a worker for enrolment's sake.
pub fn has_work(cache: &Cache, namespace: &str, snapshot: &Snapshot) -> bool {
    !matches!(step_for(cache, namespace, snapshot), Step::Nothing)
}

fn step_for<'a>(cache: &Cache, namespace: &str, snapshot: &'a Snapshot) -> Step<'a> {
    let label = cache.namespace_label(namespace);
    next_step(
        snapshot,
        cache.primary_of(namespace, snapshot).as_ref(),
        label.as_ref().map(Option::as_deref),
        &cache.enrolment,
    )
}

impl Enroller {
    /// An enrolment ends only `at_rest`, when no write is pending and no rename is under way.
    /// Returns when to look again.
    pub async fn follow(
        &mut self,
        context: &Arc<Context>,
        (namespace, snapshot): (&str, &Snapshot),
        at_rest: bool,
        changed: &mut watch::Receiver<()>,
    ) -> Option<Time> {
        let (step, now) = (step_for(&context.cache, namespace, snapshot), Utc::now());
        self.has_released &= matches!(step, Step::End { .. });
        let orphaned_at = self.orphaned_at.take();
        match &step {
            Step::Nothing => {
                *self = Self::default();
                return None;
            }
            Step::Warn { hpa, note } => {
                self.warn_once(context, hpa, "InvalidModeLabel", note.clone());
                return None;
            }
            Step::Orphaned(_) => {
                let until = *self.orphaned_at.insert(orphaned_at.unwrap_or(now)) + ORPHAN_GRACE;
                if now < until {
                    return Some(until);
                }
            }
            Step::End { .. } if !at_rest || snapshot.is_paused() => return None,
            _ => {}
        }
        if let Some(retry) = self.retry.filter(|retry| now < retry.at) {
            return Some(retry.at);
        }

        // An HPA that names a container which the template has lost cannot wait for a whole fleet.
        let permits = &context.permits;
        let permits = if awaits_rename(snapshot) { &permits.renames } else { &permits.enrolments };
        let _permit = permit(permits, changed).await?;
        let result = self.carry_out(context, namespace, snapshot, step).await;
        if let (Err(WriteResult::Refused(error)), Some(hpa)) = (&result, snapshot.hpas.first()) {
            let note = format!("This HPA's enrolment cannot be changed: {error}. Retrying");
            self.warn_once(context, hpa, "EnrolmentFailed", note);
        }
        self.retry = result.is_err().then(|| Retry::after(self.retry, RETRY));
        self.retry.map(|retry| retry.at)
    }

    async fn carry_out(
        &mut self,
        context: &Arc<Context>,
        namespace: &str,
        snapshot: &Snapshot,
        step: Step<'_>,
    ) -> Result<(), WriteResult> {
        let (client, kind) = (&context.client, ObjectKind::Autoscaling);
        match step {
            Step::Nothing | Step::Warn { .. } => {}
            Step::Create(object) => {
                let name = object.name_any();
                let created = cluster::create_autoscaling(client, &object);
                let result = send(context, (kind, namespace, &name), created).await;
                if result.is_err()
                    && context.cache.is_name_taken(namespace, &name, &snapshot.target)
                {
                    return Err(WriteResult::Refused(format!(
                        "SidecarAwareAutoscaling {name} is for another workload"
                    )));
                }
                result?;
                info!(mode = ?object.spec.mode, "enrolled as {name}");
            }
            Step::Update { object, mode, labels } => {
                let updated = cluster::set_mode(client, object, mode, &labels);
                send(context, (kind, namespace, &object.name_any()), updated).await?;
                info!(?mode, "the enrolment has changed");
            }
            Step::GiveWay(object) | Step::Orphaned(object) => {
                delete(context, namespace, object).await?
            }
            Step::End { object, hpa } => {
                if !context.dry_run && !self.has_released {
                    release(context, snapshot, hpa).await?;
                    if let Some(primary) = context.cache.primary_of(namespace, snapshot)
                        && let Some(hpa) = primary.hpas.first()
                    {
                        release(context, &primary, hpa).await?;
                    }
                    self.has_released = true;
                }
                delete(context, namespace, object).await?;
            }
        }
        Ok(())
    }

    fn warn_once(&mut self, context: &Arc<Context>, hpa: &Hpa, reason: &str, note: String) {
        if self.warned.as_ref() != Some(&note) {
            warn!(reason, "{note}");
            self.warned = Some(note.clone());
            context.publish(cluster::reference(&hpa.clone().into()), Notice::warning(reason, note));
        }
    }
}

fn awaits_rename(snapshot: &Snapshot) -> bool {
    let Some(workload) = &snapshot.workload else { return false };
    let metrics = snapshot.hpas.iter().flat_map(|hpa| &hpa.metrics);
    metrics.filter_map(|metric| metric.container()).any(|name| !workload.template.shape.has(name))
}

/// Puts the declared metrics back if they work. Ours would die of the next rename that nobody follows.
async fn release(
    context: &Arc<Context>,
    snapshot: &Snapshot,
    hpa: &Arc<Hpa>,
) -> Result<(), WriteResult> {
    let release_to = |to| {
        plan::release(snapshot, hpa, to, Utc::now())
            .map_err(|problem| WriteResult::Refused(problem.to_string()))
    };
    let Some(mut release) = release_to(ReleaseTo::Declared)? else { return Ok(()) };
    let flaw = release.flaw.take();
    let mut annotations = AnnotationUpdate::default();
    if flaw.is_some() {
        release = release_to(ReleaseTo::Ours)?.unwrap_or(release);
        // It is the only record of the declared metrics.
        annotations.state = hpa.state.as_deref();
    }
    let destination = Destination::behind(hpa, snapshot);
    let request =
        cluster::write_metrics(&context.client, destination, &release.metrics, annotations);
    let written = send(context, destination.address(), request).await?;

    let (name, metrics) = (&hpa.id.name, describe_metrics(&release.metrics));
    let notice = match flaw {
        Some(flaw) => Notice::warning(
            "MetricsKept",
            format!(
                "Enrolment has ended, but HPA {name} keeps {metrics}, as your own metrics would not work: \
             {flaw}. Nothing will follow the next rename of a container"
            ),
        ),
        None => {
            let note =
                format!("Enrolment has ended, and HPA {name} scales on {metrics} as you declared");
            Notice { warning: false, reason: "Released".into(), note }
        }
    };
    info!(notice.reason, "{}", notice.note);
    context.publish(cluster::reference(&written), notice);
    Ok(())
}

async fn delete(
    context: &Context,
    namespace: &str,
    object: &SidecarAwareAutoscaling,
) -> Result<(), WriteResult> {
    if !context.leadership.is_held() {
        return Err(WriteResult::Outdated);
    }
    match cluster::delete_autoscaling(&context.client, object).await {
        Ok(()) => info!("no longer enrolled"),
        Err(error) if error.code() == Some(404) => {}
        Err(error) if error.is_stale() => return Err(WriteResult::Outdated),
        Err(error) => return Err(WriteResult::Refused(error.to_string())),
    }
    context.cache.forget(ObjectKind::Autoscaling, namespace, &object.name_any());
    Ok(())
}
