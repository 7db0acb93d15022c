//! Where one worker's samples come from: its namespace's list, or a list of its own pods alone.

use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::watch::Receiver;

use super::sampler::{Query, Sampled, Sampler};
use crate::model::Usage;
use crate::plan::Snapshot;

/// A bridge follows the load, and a usual sample may be half a minute old.
const MID_RENAME_INTERVAL: Duration = Duration::from_secs(10);
const NO_SAMPLES: &str = "it has no sample of any running pod";

pub struct Samples {
    namespace: Receiver<Sampled>,
    /// The namespace has been listed since the last pass.
    is_new: bool,
    /// The namespace's list came back empty while our pods were serving.
    list_is_useless: bool,
    own: Option<(Query, Receiver<Sampled>)>,
}

impl Samples {
    pub fn new(sampler: &Sampler, namespace: &str) -> Self {
        let query =
            Query { namespace: namespace.into(), selector: None, interval: sampler.interval };
        let namespace = sampler.subscribe(query);
        Self { namespace, is_new: false, list_is_useless: false, own: None }
    }

    pub async fn changed(&mut self) {
        let own = OptionFuture::from(self.own.as_mut().map(|(_, own)| own.changed()));
        tokio::select! {
            _ = self.namespace.changed() => self.is_new = true,
            Some(_) = own => {}
        }
    }

    /// Whether we ask by selector because the namespace's list is of no use.
    pub fn is_falling_back(&self) -> bool {
        self.list_is_useless && self.own.as_ref().is_some_and(|(_, own)| has_items(&own.borrow()))
    }

    /// The newest sample. An empty list is no sample of pods that serve.
    pub fn latest(&mut self, sampler: &Sampler, snapshot: &Snapshot, mid_rename: bool) -> Sampled {
        let is_new = std::mem::take(&mut self.is_new) || self.namespace.borrow().has_changed();
        let shared = self.namespace.borrow_and_update().clone();
        let is_serving = snapshot.pods.iter().any(|pod| pod.is_serving());
        let misses_pods =
            |sampled: &Sampled| is_serving && sampled.usage().is_some_and(Usage::is_empty);
        if is_new && shared.usage().is_some() {
            self.list_is_useless = misses_pods(&shared);
        }

        let query = self.own_query(sampler.interval, snapshot, mid_rename);
        if self.own.as_ref().map(|(query, _)| query) != query.as_ref() {
            self.own = query.map(|query| (query.clone(), sampler.subscribe(query)));
        }
        match self.own.as_mut().map(|(_, own)| own.borrow_and_update().clone()) {
            Some(own) if misses_pods(&own) && !has_items(&shared) => {
                Sampled::Failed(NO_SAMPLES.into())
            }
            Some(own) if has_items(&own) => own,
            Some(own) if self.list_is_useless => own,
            // It may have been listed before these pods started.
            _ if misses_pods(&shared) => Sampled::NotYet,
            _ => shared,
        }
    }

    fn own_query(&self, usual: Duration, snapshot: &Snapshot, mid_rename: bool) -> Option<Query> {
        let interval = if mid_rename { usual.min(MID_RENAME_INTERVAL) } else { usual };
        let workload = snapshot.workload.as_ref()?;
        if workload.selector.is_empty() || (interval == usual && !self.list_is_useless) {
            return None;
        }
        let selector = Some(workload.scale_selector());
        Some(Query { namespace: workload.id.namespace.clone(), selector, interval })
    }
}

fn has_items(sampled: &Sampled) -> bool {
    sampled.usage().is_some_and(|usage| !usage.is_empty())
}
