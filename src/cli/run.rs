//! `run`: the operator's flags, logs and signals.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::Connection;
use crate::api::MANAGER;
use crate::cluster::prometheus::{Prometheus, PrometheusArgs};
use crate::model::Selector;
use crate::operator::{self, LabelMode, LeaseName, Options};

#[derive(clap::Args)]
pub struct Args {
    /// How often to read each namespace's pod metrics
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = sample_interval)]
    sample_interval: Duration,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,

    /// Watch this namespace; may be repeated [default: all]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,

    /// Look after only the SidecarAwareAutoscalings, and enrol only the HPAs, with these labels
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<Selector>,

    /// The mode of an HPA that has no label sidecar-hpa.dev/mode on it, its workload or its namespace
    #[arg(long, value_name = "MODE", default_value = "Ignore")]
    default_mode: LabelMode,

    /// Measure and write status, but change no HPA
    #[arg(long)]
    dry_run: bool,

    /// Write a KEDA ScaledObject's cpu and memory triggers, as KEDA undoes a change to its HPA
    #[arg(long)]
    keda: bool,

    /// The most HPAs to migrate in any minute. Renames are not held back
    #[arg(long, value_name = "COUNT", default_value = "20")]
    migrations_per_minute: NonZeroUsize,

    /// Act only while holding a Lease, so that a second replica can stand by
    #[arg(long)]
    leader_elect: bool,

    /// The Lease's name. Instances with different scopes need one each
    #[arg(long, value_name = "NAME", default_value = MANAGER, requires = "leader_elect")]
    lease_name: String,

    /// The Lease's namespace [default: the context's, or the pod's]
    #[arg(long, value_name = "NAME", requires = "leader_elect")]
    lease_namespace: Option<String>,

    /// The form of the log on standard error. RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    #[command(flatten)]
    prometheus: PrometheusArgs,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn sample_interval(text: &str) -> Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    let sensible = Duration::from_millis(100)..=Duration::from_secs(300);
    anyhow::ensure!(sensible.contains(&interval), "it must be from 100ms to 5m");
    Ok(interval)
}

pub async fn run(mut args: Args) -> Result<()> {
    start_logging(args.log_format);
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let client = args.connection.client().await?;
    let namespace = args.lease_namespace.unwrap_or_else(|| client.default_namespace().to_owned());
    args.namespaces.sort();
    args.namespaces.dedup();
    let options = Options {
        sample_interval: args.sample_interval,
        listen: args.listen,
        lease: args.leader_elect.then_some(LeaseName { namespace, name: args.lease_name }),
        namespaces: args.namespaces,
        selector: args.selector,
        default_mode: args.default_mode,
        dry_run: args.dry_run,
        keda: args.keda,
        migrations_per_minute: args.migrations_per_minute.get(),
        prometheus: Prometheus::new(&args.prometheus)?,
    };
    tracing::info!(version = env!("CARGO_PKG_VERSION"), options.dry_run, "starting");
    operator::run(client, args.connection.client_without_retries().await?, options, shutdown).await
}

fn start_logging(format: LogFormat) {
    // kube logs each failure too, and may quote a whole response in doing so.
    let default = || EnvFilter::new("info,kube_client=off,kube_runtime=error");
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default());
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    match format {
        LogFormat::Text => log.with_target(false).with_ansi(colour).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
    }
}
