//! Starts, wakes and ends the workers.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{Instrument, info_span};

use super::cache::Key;
use super::context::Context;
use super::enroller;
use super::worker::Worker;

pub struct Workers {
    context: Arc<Context>,
    /// A worker wakes when its channel is touched, and ends when it is closed.
    wakers: HashMap<Key, watch::Sender<()>>,
    tasks: JoinSet<()>,
}

impl Workers {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, wakers: HashMap::new(), tasks: JoinSet::new() }
    }

    /// Wakes every target's worker, and then those that each change affects.
    pub async fn dispatch(&mut self, changes: &mut UnboundedReceiver<Key>) {
        for key in self.context.cache.keys() {
            self.wake(key);
        }
        while let Some(key) = changes.recv().await {
            self.wake(key);
            while self.tasks.try_join_next().is_some() {}
        }
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }

    fn wake(&mut self, key: Key) {
        let cache = &self.context.cache;
        if let Some(source) = cache.source_of(&key) {
            self.wakers.remove(&key);
            return self.wake(source);
        }
        let enrols = |snapshot| enroller::has_work(cache, &key.namespace, &snapshot);
        if !cache.needs_worker(&key) && !cache.snapshot(&key).is_some_and(enrols) {
            self.wakers.remove(&key);
        } else if self.wakers.get(&key).is_none_or(|waker| waker.send(()).is_err()) {
            let (waker, woken) = watch::channel(());
            let span = info_span!("workload", namespace = key.namespace, target = %key.target);
            self.tasks.spawn(supervise(self.context.clone(), key.clone(), woken).instrument(span));
            self.wakers.insert(key, waker);
        }
    }
}

async fn supervise(context: Arc<Context>, key: Key, woken: watch::Receiver<()>) {
    let name =
        std::fmt::from_fn(|f| write!(f, "the worker for {} in {}", key.target, key.namespace));
    // An `async fn` holds its arguments twice, so the worker is passed as a pointer.
    let start = || Box::new(Worker::new(context.clone(), key.clone(), woken.clone())).run();
    let count = || _ = context.telemetry.worker_panics.inc();
    context.supervisor.restart_on_panic(name, start, count).await;
}
