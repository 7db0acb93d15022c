//! What all workers share.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use tokio::sync::{Semaphore, watch};
use tracing::{Instrument, warn};

use super::cache::Cache;
use super::leader::Leadership;
use super::pacer::Pacer;
use super::sampler::Sampler;
use super::supervisor::Supervisor;
use super::telemetry::Telemetry;
use crate::cluster::prometheus::Prometheus;
use crate::cluster::{self, Notice};

pub struct Context {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub sampler: Sampler,
    pub telemetry: Arc<Telemetry>,
    pub leadership: Leadership,
    pub supervisor: Supervisor,
    pub pacer: Pacer,
    pub permits: Permits,
    pub prometheus: Option<Prometheus>,
    pub dry_run: bool,
    /// Turns true when we are told to stop. Each worker listens until it has saved its history.
    pub stopping: watch::Sender<bool>,
}

/// Each kind of request has its own limit, so that a rename waits for none of the others.
pub struct Permits {
    pub renames: Semaphore,
    pub other_hpa_writes: Semaphore,
    pub enrolments: Semaphore,
    /// Status writes and Events.
    pub reports: Semaphore,
    pub backfills: Semaphore,
}

impl Default for Permits {
    fn default() -> Self {
        Self {
            renames: Semaphore::new(16),
            other_hpa_writes: Semaphore::new(4),
            enrolments: Semaphore::new(2),
            reports: Semaphore::new(4),
            backfills: Semaphore::new(2),
        }
    }
}

impl Context {
    /// Publishes an Event in the background. One that is lost fails nothing else.
    pub fn publish(self: &Arc<Self>, regarding: ObjectReference, notice: Notice) {
        let context = self.clone();
        let publish = async move {
            let _permit = context.permits.reports.acquire().await;
            if let Err(error) = cluster::publish(&context.client, regarding, &notice).await {
                warn!(%error, notice.reason, "cannot publish an Event");
            }
        };
        tokio::spawn(publish.in_current_span());
    }
}
