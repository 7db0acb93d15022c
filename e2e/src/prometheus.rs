//! A real Prometheus, loaded with a made-up past in cAdvisor's and kube-state-metrics' series.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Parser;
use serde_json::json;
use sidecar_hpa::api::Time;
use sidecar_hpa::cluster::prometheus::PrometheusArgs;
use sidecar_hpa::model::Workload;

use crate::lab::{Process, Run, Workdir, free_port, http_client};
use crate::tools;

/// The series of one namespace. Add to each in order of time.
pub struct Recording {
    namespace: String,
    series: BTreeMap<String, Points>,
    readings: Readings,
    rng: fastrand::Rng,
}

/// Times are in milliseconds since 1970.
#[derive(Default)]
struct Points {
    points: Vec<(i64, f64)>,
    last_read: i64,
}

/// When a container's counter is read, and which time is stored with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Readings {
    /// At the scrape, which no kubelet does.
    Exact,
    /// Up to 15 s before the scrape, with that time, as cAdvisor gives them.
    Timestamped,
    /// The same, with the time of the scrape, as with `honor_timestamps: false`.
    Untimestamped,
}

impl Recording {
    pub fn new(namespace: &str) -> Self {
        Self::with_readings(namespace, Readings::Exact)
    }

    pub fn with_readings(namespace: &str, readings: Readings) -> Self {
        let rng = fastrand::Rng::with_seed(0);
        Self { namespace: namespace.into(), series: BTreeMap::new(), readings, rng }
    }

    /// One scrape of a pod whose containers have used these millicores since the last one.
    /// `labels` are further labels, each with a comma after it.
    pub fn scrape(&mut self, at: Time, pod: &str, labels: &str, usage: &[(&str, f64)]) {
        // cAdvisor also reports the whole pod, and its pause container.
        let whole_pod = ("", usage.iter().map(|(_, millicores)| millicores).sum());
        for (container, millicores) in usage.iter().chain(&[whole_pod, ("POD", 0.0)]) {
            let labels = format!(r#"{labels}container="{container}","#);
            let age = if self.readings == Readings::Exact { 0 } else { self.rng.i64(0..15_000) };
            let (scraped, read) = (at.timestamp() * 1000, at.timestamp() * 1000 - age);
            let stored = if self.readings == Readings::Timestamped { read } else { scraped };
            let series = self.series_of("container_cpu_usage_seconds_total", pod, &labels);
            let total = series.points.last().map_or(0.0, |(_, total)| {
                total + (read - series.last_read) as f64 * millicores / 1e6
            });
            series.points.push((stored, total));
            series.last_read = read;
        }
    }

    /// One scrape of kube-state-metrics.
    pub fn owner(&mut self, at: Time, pod: &str, kind: &str, name: &str) {
        let labels = format!(r#"owner_kind="{kind}",owner_name="{name}","#);
        self.series_of("kube_pod_owner", pod, &labels).points.push((at.timestamp() * 1000, 1.0));
    }

    pub fn points(&self) -> usize {
        self.series.values().map(|series| series.points.len()).sum()
    }

    /// Adds it to a Prometheus data folder. Each run of so many hours since 1970 makes one block.
    pub async fn write_blocks(&self, data: &Path, hours: u32) -> Result<()> {
        let workdir = Workdir::new()?;
        let input = workdir.write("recording.txt", self.open_metrics()?)?;
        let mut promtool = tools::PROMTOOL.command().await?;
        promtool.args(["tsdb", "create-blocks-from", &format!("--max-block-duration={hours}h")]);
        promtool.arg("openmetrics").arg(input).arg(data).run().await.map(drop)
    }

    fn series_of(&mut self, metric: &str, pod: &str, labels: &str) -> &mut Points {
        let name = format!(r#"{metric}{{{labels}namespace="{}",pod="{pod}"}}"#, self.namespace);
        self.series.entry(name).or_default()
    }

    /// In order of time, because promtool drops points that are far older than one before them.
    fn open_metrics(&self) -> Result<String> {
        let series = self.series.iter();
        let mut points: Vec<_> = series
            .flat_map(|(name, series)| series.points.iter().map(move |p| (name, p)))
            .collect();
        points.sort_by_key(|(_, (millis, _))| *millis);
        let mut text = String::new();
        for (name, (millis, value)) in points {
            writeln!(text, "{name} {value:.3} {}.{:03}", millis / 1000, millis % 1000)?;
        }
        Ok(text + "# EOF\n")
    }
}

/// The revision that [`pod_name`] puts pods in.
pub const REVISION_HASH: &str = "7d9f8b6c54";

/// The name that Kubernetes could give a Deployment's pod, different for each `number`.
pub fn pod_name(deployment: &str, number: u32) -> String {
    const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
    let prefix = format!("{deployment}-{REVISION_HASH}-");
    let suffix =
        (0..5).map(|place| char::from(ALPHABET[(number / 27u32.pow(place) % 27) as usize]));
    prefix.chars().take(58).chain(suffix).collect()
}

pub fn workload(kind: &str, namespace: &str, name: &str) -> Workload {
    let object = json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}});
    serde_json::from_value(object).expect("a workload needs no other field")
}

/// Parses `--prometheus-…` flags as the command line does.
pub fn args(flags: &[&str]) -> Result<PrometheusArgs> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Flags {
        #[command(flatten)]
        prometheus: PrometheusArgs,
    }
    Ok(Flags::try_parse_from(flags)?.prometheus)
}

/// Dropping it ends the server.
pub struct Server {
    pub url: String,
    _process: Process,
    pub workdir: Workdir,
}

impl Server {
    pub async fn start(recording: &Recording) -> Result<Self> {
        let workdir = Workdir::new()?;
        let data = workdir.path().join("data");
        if recording.points() > 0 {
            // promtool reads the whole input again for each block, so they are as long as can be.
            recording.write_blocks(&data, 54).await?;
        }
        Self::serve(&data, workdir).await
    }

    /// Serves a data folder that outlives it.
    pub async fn serve(data: &Path, workdir: Workdir) -> Result<Self> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let mut command = tools::PROMETHEUS.command().await?;
        command.arg("--config.file").arg(workdir.write("prometheus.yaml", "{}")?);
        command.arg("--storage.tsdb.path").arg(data).args(["--web.listen-address", &address]);
        let mut process = workdir.spawn("prometheus", &mut command)?;

        let (url, client) = (format!("http://{address}"), http_client().no_proxy().build()?);
        let probe = async || {
            ensure!(client.get(format!("{url}/-/ready")).send().await?.status().is_success());
            Ok(())
        };
        process.wait_until_ready(probe).await?;
        Ok(Self { url, _process: process, workdir })
    }

    /// Its URL, with further flags.
    pub fn args(&self, flags: &[&str]) -> Result<PrometheusArgs> {
        args(&[&["--prometheus-url", &self.url], flags].concat())
    }
}
