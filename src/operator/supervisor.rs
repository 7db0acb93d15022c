//! What happens when a task panics.
//!
//! A worker is restarted, as it has only one target to lose. Any other task ends the process:
//! without it, every worker would act on a cluster that it no longer sees.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinHandle};
use tracing::error;

const FIRST_RESTART_DELAY: Duration = Duration::from_millis(250);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Supervisor {
    /// The task whose panic ends the process.
    failed: watch::Sender<Option<&'static str>>,
    restarting: Arc<Mutex<BTreeSet<String>>>,
}

impl Supervisor {
    /// Runs a task that the operator cannot do without.
    pub fn spawn(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> AbortHandle {
        let failed = self.failed.clone();
        let supervised = AssertUnwindSafe(task).catch_unwind().map(move |result| {
            if result.is_err() {
                failed.send_replace(Some(name));
            }
        });
        tokio::spawn(supervised).abort_handle()
    }

    /// Runs what `start` returns, and again after each panic, waiting longer each time.
    pub async fn restart_on_panic<Task: Future<Output = ()>>(
        &self,
        name: impl ToString,
        start: impl Fn() -> Task,
        on_panic: impl Fn(),
    ) {
        let mut delay = FIRST_RESTART_DELAY;
        while AssertUnwindSafe(start()).catch_unwind().await.is_err() {
            let name = name.to_string();
            error!("{name} panicked, and restarts in {delay:?}");
            on_panic();
            lock(&self.restarting).insert(name.clone());
            let _listed = Restarting { supervisor: self, name };
            tokio::time::sleep(delay).await;
            delay = (delay * 2).min(LONGEST_RESTART_DELAY);
        }
    }

    pub async fn failed(&self) {
        let _ = self.failed.subscribe().wait_for(Option::is_some).await;
    }

    pub fn health(&self) -> Result<()> {
        match *self.failed.borrow() {
            Some(task) => bail!("{task} panicked. This is a bug; the log says where it happened"),
            None => Ok(()),
        }
    }

    pub fn restarting(&self) -> BTreeSet<String> {
        lock(&self.restarting).clone()
    }
}

/// Takes a task off the list when it restarts, or is cancelled while it waits.
struct Restarting<'a> {
    supervisor: &'a Supervisor,
    name: String,
}

impl Drop for Restarting<'_> {
    fn drop(&mut self) {
        lock(&self.supervisor.restarting).remove(&self.name);
    }
}

/// At most one request that runs beside a worker. It is a task of its own, so it goes on, and frees
/// its permit, while the worker is busy. It ends with the worker, and its panic is the worker's.
pub struct Background<T>(Option<JoinHandle<T>>);

impl<T: Send + 'static> Background<T> {
    pub fn start(&mut self, request: impl Future<Output = T> + Send + 'static) {
        *self = Self(Some(tokio::spawn(request)));
    }

    /// True until [`finished`](Self::finished) has returned the result.
    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    /// Never returns while nothing runs.
    pub async fn finished(&mut self) -> T {
        let Some(task) = &mut self.0 else { return std::future::pending().await };
        let result = task.await;
        self.0 = None;
        match result.map_err(|error| error.try_into_panic()) {
            Ok(value) => value,
            Err(Ok(panic)) => resume_unwind(panic),
            // Only a runtime that shuts down cancels it.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

impl<T> Default for Background<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.abort();
        }
    }
}

/// A worker that panics is restarted, so what it had locked must stay usable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_workers_request_restarts_that_worker_alone() {
        let (supervisor, starts, panics) = (Supervisor::default(), Cell::new(0), Cell::new(0));
        let worker = || async {
            let earlier_starts = starts.replace(starts.get() + 1);
            let mut request = Background::default();
            request.start(async move { assert!(earlier_starts > 0, "on purpose") });
            request.finished().await
        };
        supervisor.restart_on_panic("the worker", worker, || panics.set(panics.get() + 1)).await;
        assert_eq!((starts.get(), panics.get()), (2, 1));
        assert!(supervisor.health().is_ok() && supervisor.restarting().is_empty());
    }
}
