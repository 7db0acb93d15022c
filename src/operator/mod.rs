//! The operator: watches fill a cache, and while we lead, one worker per scale target acts on it.
//!
//! A worker is a task that owns its target's memory and sleeps until something about that target
//! changes. So no target ever queues behind another, and none is reconciled twice at once. The key
//! is the target and not our object, because a rename is finished even after that is deleted.

mod backfill;
mod cache;
mod context;
mod endpoints;
mod enroller;
mod enrolment;
mod flagger_source;
mod gauges;
mod leader;
mod pacer;
mod retry;
mod sampler;
mod samples;
mod status;
mod status_schedule;
mod supervisor;
mod telemetry;
#[cfg(test)]
mod tests;
mod worker;
mod worker_state;
mod workers;
mod write;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use kube::Client;
use tokio::net::TcpListener;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tracing::{info, warn};

use self::cache::{Cache, Key};
use self::context::{Context, Permits};
pub use self::enrolment::LabelMode;
use self::leader::Leadership;
pub use self::leader::LeaseName;
use self::pacer::Pacer;
use self::sampler::Sampler;
use self::supervisor::Supervisor;
use self::telemetry::Telemetry;
use self::workers::Workers;
use crate::cluster::prometheus::Prometheus;
use crate::cluster::{self, MetricsApi};
use crate::model::{ObjectKind, Selector};

/// Kubernetes kills a pod 30 s after SIGTERM, and the lease has yet to be released.
const SAVE_ON_EXIT: Duration = Duration::from_secs(20);
const EXTRA_SAVES_ON_EXIT: usize = 28;

pub struct Options {
    pub sample_interval: Duration,
    pub listen: SocketAddr,
    pub lease: Option<LeaseName>,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub selector: Option<Selector>,
    pub default_mode: LabelMode,
    pub dry_run: bool,
    pub keda: bool,
    pub migrations_per_minute: usize,
    pub prometheus: Option<Prometheus>,
}

/// Runs until `shutdown`. `metrics_client` must not retry, as the next sample is its retry.
pub async fn run(
    client: Client,
    metrics_client: Client,
    options: Options,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let scopes: Vec<_> = match options.namespaces.as_slice() {
        [] => vec![None],
        names => names.iter().cloned().map(Some).collect(),
    };
    let listener = (TcpListener::bind(options.listen).await)
        .with_context(|| format!("cannot listen on {}; choose another --listen", options.listen))?;
    let kinds = cache::eager_kinds(options.keda);
    check_access(&client, &scopes, &kinds).await?;

    let supervisor = Supervisor::default();
    let telemetry = Arc::new(Telemetry::new(options.lease.as_ref()));
    let enrolment = enrolment::Settings {
        default_mode: options.default_mode,
        selector: options.selector,
        dry_run: options.dry_run,
    };
    let (cache, changes) =
        Cache::start(client.clone(), scopes, kinds, enrolment, supervisor.clone());
    cache.follow_namespaces(options.sample_interval);
    let endpoints =
        endpoints::serve(listener, telemetry.clone(), cache.clone(), supervisor.clone());
    supervisor.spawn("the HTTP server", endpoints);
    let mut stop = pin!(async {
        tokio::select! {
            () = shutdown => {}
            () = supervisor.failed() => {}
        }
    });
    tokio::select! {
        () = cache.warm() => info!("caches are warm"),
        () = &mut stop => return supervisor.health(),
    }

    let metrics = MetricsApi::new(metrics_client);
    let context = Arc::new(Context {
        sampler: Sampler::new(metrics, options.sample_interval, &telemetry, &supervisor),
        leadership: Leadership::start(&client, options.lease, &supervisor).await?,
        pacer: Pacer::new(options.migrations_per_minute),
        prometheus: options.prometheus,
        dry_run: options.dry_run,
        stopping: watch::Sender::default(),
        permits: Permits::default(),
        supervisor: supervisor.clone(),
        client,
        cache,
        telemetry,
    });
    work_while_leading(&context, changes, stop).await;
    supervisor.health()
}

/// Leads and stands by in turn, until `stop`.
async fn work_while_leading(
    context: &Arc<Context>,
    mut changes: UnboundedReceiver<Key>,
    mut stop: impl Future<Output = ()> + Unpin,
) {
    loop {
        tokio::select! {
            () = context.leadership.acquired() => info!("leading"),
            () = &mut stop => return,
            () = async { while changes.recv().await.is_some() {} } => return,
        }
        context.telemetry.leader.set(1);
        let mut workers = Workers::new(context.clone());
        tokio::select! {
            () = workers.dispatch(&mut changes) => {}
            () = context.leadership.lost() => warn!("lost the lease; standing by"),
            () = save_histories_after(&mut stop, context) => {}
        }
        workers.stop().await;
        if *context.stopping.borrow() {
            return context.leadership.resign().await;
        }
        context.telemetry.leader.set(0);
    }
}

/// A fleet takes seconds to save, so the workers go on following renames meanwhile.
async fn save_histories_after(shutdown: impl Future<Output = ()>, context: &Context) {
    shutdown.await;
    context.permits.reports.add_permits(EXTRA_SAVES_ON_EXIT);
    context.stopping.send_replace(true);
    if tokio::time::timeout(SAVE_ON_EXIT, context.stopping.closed()).await.is_err() {
        warn!("stopping with some history unsaved");
    }
}

/// Fails early, and with the remedy, where the watches would retry in silence.
async fn check_access(
    client: &Client,
    scopes: &[Option<String>],
    kinds: &[ObjectKind],
) -> Result<()> {
    for (scope, kind) in
        scopes.iter().flat_map(|scope| kinds.iter().map(move |&kind| (scope, kind)))
    {
        let Err(error) = cluster::probe(client, kind, scope.as_deref()).await else {
            continue;
        };
        let remedy = match error.code() {
            Some(404) if kind == ObjectKind::Autoscaling => {
                bail!(
                    "the CRD is not installed\nInstall it with: sidecar-hpa crd | kubectl apply -f -"
                )
            }
            Some(404) if kind == ObjectKind::ScaledObject => continue,
            Some(403) if kind == ObjectKind::ScaledObject => {
                "Set the chart's value keda.enabled=true, which grants the right, or leave out --keda."
            }
            Some(401) => "Renew the credentials in the kubeconfig.",
            Some(403) => {
                "Grant the rights in config/install.yaml, or narrow the scope with --namespace."
            }
            Some(_) => "Check the API server with `kubectl get --raw /readyz`.",
            None => {
                "Check that the cluster is up, and that KUBECONFIG or --context names the right one."
            }
        };
        bail!("cannot list {}: {error}\n{remedy}", cluster::resource_name(kind));
    }
    Ok(())
}
