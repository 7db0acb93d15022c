//! Repeats lists of `metrics.k8s.io`, and shares each answer among the workers that want it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tokio::time::MissedTickBehavior;
use tracing::{info, warn};

use super::supervisor::{Supervisor, lock};
use super::telemetry::Telemetry;
use crate::cluster::MetricsApi;
use crate::model::Usage;

const CONCURRENT_LISTS: usize = 2;
/// One failed list is a blip, and reporting it would cost two status writes per workload.
const FAILURES_TO_REPORT: u32 = 2;

#[derive(Clone, Default)]
pub enum Sampled {
    #[default]
    NotYet,
    Usage(Arc<Usage>),
    Failed(Arc<str>),
}

impl Sampled {
    pub fn usage(&self) -> Option<&Usage> {
        match self {
            Self::Usage(usage) => Some(usage),
            Self::NotYet | Self::Failed(_) => None,
        }
    }

    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Failed(error) => Some(error),
            Self::NotYet | Self::Usage(_) => None,
        }
    }
}

/// One list that is repeated.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Query {
    pub namespace: String,
    /// `None` for the whole namespace.
    pub selector: Option<String>,
    pub interval: Duration,
}

pub struct Sampler {
    /// `--sample-interval`.
    pub interval: Duration,
    supervisor: Supervisor,
    shared: Arc<Shared>,
}

struct Shared {
    api: MetricsApi,
    telemetry: Arc<Telemetry>,
    /// Apart, so that a workload in mid-rename does not wait for a large namespace.
    namespace_lists: Semaphore,
    selector_lists: Semaphore,
    queries: Mutex<HashMap<Query, watch::Sender<Sampled>>>,
}

impl Sampler {
    pub fn new(
        api: MetricsApi,
        interval: Duration,
        telemetry: &Arc<Telemetry>,
        supervisor: &Supervisor,
    ) -> Self {
        let shared = Shared {
            api,
            telemetry: telemetry.clone(),
            namespace_lists: Semaphore::new(CONCURRENT_LISTS),
            selector_lists: Semaphore::new(CONCURRENT_LISTS),
            queries: Mutex::default(),
        };
        Self { interval, supervisor: supervisor.clone(), shared: shared.into() }
    }

    /// A query is repeated for as long as it has a subscriber.
    pub fn subscribe(&self, query: Query) -> watch::Receiver<Sampled> {
        let mut queries = lock(&self.shared.queries);
        let samples = queries.entry(query).or_insert_with_key(|query| {
            let samples = watch::Sender::default();
            let sampling = self.shared.clone().sample(query.clone(), samples.clone());
            self.supervisor.spawn("a sampler", sampling);
            samples
        });
        samples.subscribe()
    }
}

impl Shared {
    async fn sample(self: Arc<Self>, query: Query, samples: watch::Sender<Sampled>) {
        let Query { namespace, selector, interval } = &query;
        let lists = if selector.is_some() { &self.selector_lists } else { &self.namespace_lists };
        let mut ticks = tokio::time::interval(*interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut failures = 0u32;
        loop {
            ticks.tick().await;
            let _permit = lists.acquire().await;
            if self.retire_if_unused(&query, &samples) {
                return;
            }
            let result = match selector {
                Some(selector) => self.api.usage_of(namespace, selector).await,
                None => self.api.usage(Some(namespace)).await,
            };
            self.telemetry.count_metrics_request(result.is_ok());
            match result {
                Ok(usage) => {
                    if std::mem::take(&mut failures) > 0 {
                        info!(namespace, selector, "metrics.k8s.io answers again");
                    }
                    samples.send_replace(Sampled::Usage(Arc::new(usage)));
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    if failures == 1 {
                        warn!(namespace, selector, %error, "cannot read metrics.k8s.io");
                    }
                    samples.send_modify(|sampled| {
                        if failures >= FAILURES_TO_REPORT || sampled.usage().is_none() {
                            *sampled = Sampled::Failed(error.to_string().into());
                        }
                    });
                }
            }
        }
    }

    fn retire_if_unused(&self, query: &Query, samples: &watch::Sender<Sampled>) -> bool {
        let mut queries = lock(&self.queries);
        samples.is_closed() && queries.remove(query).is_some()
    }
}
