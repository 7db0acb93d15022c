//! The operator's own metrics.
//!
//! A series names an object only while it has a problem or starves, so a healthy cluster
//! of any size has the same few series.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::leader::LeaseName;
use crate::api::{Mode, Verdict};
use crate::plan::Reason;

type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

pub struct Telemetry {
    registry: Registry,
    pub leader: Gauge,
    pub unenrolled_dead_hpas: Gauge,
    pub status_writes: Counter,
    pub worker_panics: Counter,
    autoscalings: Labelled<Gauge>,
    problems: Labelled<Gauge>,
    starving: Labelled<Gauge>,
    reserved_cores: Labelled<Gauge<f64, AtomicU64>>,
    reconciles: Labelled<Counter>,
    reconcile_duration: Histogram,
    hpa_writes: Labelled<Counter>,
    metrics_requests: Labelled<Counter>,
    backfills: Labelled<Counter>,
}

impl Telemetry {
    /// The lease labels every series, so that alerts can tell two releases apart.
    pub fn new(lease: Option<&LeaseName>) -> Self {
        fn add<M>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M
        where
            M: prometheus_client::registry::Metric + Clone,
        {
            registry.register(name, help, metric.clone());
            metric
        }
        // A counter that first appears at 1 shows no increase.
        let from_zero = |name, values: &[String]| {
            let counters = Labelled::<Counter>::default();
            values.iter().for_each(|value| _ = counters.get_or_create(&label(name, value)));
            counters
        };
        let results = || from_zero("result", &["ok", "error"].map(String::from));
        let reasons = from_zero("reason", &Reason::ALL.map(Reason::name));
        let backfills = from_zero("result", &["ok", "empty", "error"].map(String::from));
        let durations = Histogram::new(exponential_buckets(0.0001, 4.0, 9));

        let lease = lease.map(|LeaseName { namespace, name }| {
            ("lease".into(), format!("{namespace}/{name}").into())
        });
        let mut registry = Registry::with_prefix_and_labels("sidecar_hpa", lease.into_iter());
        let r = &mut registry;
        Self {
            leader: add(r, "leader", "Whether this replica leads", Gauge::default()),
            unenrolled_dead_hpas: add(
                r,
                "unenrolled_dead_hpas",
                "Dead HPAs without an object",
                Gauge::default(),
            ),
            autoscalings: add(r, "autoscalings", "Objects by verdict", Family::default()),
            problems: add(r, "problem", "Present while an object has it", Family::default()),
            starving: add(
                r,
                "starving",
                "Present while an app uses more CPU than it requests",
                Family::default(),
            ),
            reserved_cores: add(
                r,
                "reserved_cores",
                "CPU requests of all replicas",
                Family::default(),
            ),
            reconciles: add(r, "reconciles", "Passes over a workload", results()),
            reconcile_duration: add(r, "reconcile_duration_seconds", "Their length", durations),
            hpa_writes: add(r, "hpa_writes", "Writes to HPAs", reasons),
            status_writes: add(r, "status_writes", "Writes to status", Counter::default()),
            metrics_requests: add(r, "metrics_requests", "Lists of pod metrics", results()),
            backfills: add(r, "backfills", "Reads of history from Prometheus", backfills),
            worker_panics: add(
                r,
                "worker_panics",
                "Workers restarted after a panic",
                Counter::default(),
            ),
            registry,
        }
    }
}

fn label(name: &'static str, value: &(impl ToString + ?Sized)) -> Vec<(&'static str, String)> {
    vec![(name, value.to_string())]
}

fn result(ok: bool) -> Vec<(&'static str, String)> {
    label("result", if ok { "ok" } else { "error" })
}

impl Telemetry {
    pub fn encode(&self) -> String {
        let mut text = String::new();
        let _ = encode(&mut text, &self.registry);
        text
    }

    pub fn count_reconcile(&self, ok: bool, duration: Duration) {
        self.reconciles.get_or_create(&result(ok)).inc();
        self.reconcile_duration.observe(duration.as_secs_f64());
    }

    pub fn count_hpa_write(&self, reason: Reason) {
        self.hpa_writes.get_or_create(&label("reason", &reason.name())).inc();
    }

    pub fn count_metrics_request(&self, ok: bool) {
        self.metrics_requests.get_or_create(&result(ok)).inc();
    }

    pub fn count_backfill(&self, result: &str) {
        self.backfills.get_or_create(&label("result", result)).inc();
    }
}

/// How one object of ours shows in the gauges.
#[derive(Default, PartialEq)]
pub struct GaugeValues {
    pub mode: Mode,
    pub verdict: Option<Verdict>,
    pub problems: Vec<ProblemLabels>,
    /// The app uses more CPU than it requests.
    pub is_starving: bool,
    /// The CPU requests of all replicas.
    pub app_millicores: u64,
    pub sidecar_millicores: u64,
}

#[derive(PartialEq)]
pub struct ProblemLabels {
    pub problem: &'static str,
    pub cause: String,
    /// Empty if no one container is at fault.
    pub container: String,
}

/// Keeps an object in the gauges until it is dropped.
pub struct ObjectGauges {
    telemetry: Arc<Telemetry>,
    object: Vec<(&'static str, String)>,
    pub values: GaugeValues,
}

impl ObjectGauges {
    pub fn new(
        telemetry: Arc<Telemetry>,
        namespace: &str,
        name: &str,
        values: GaugeValues,
    ) -> Self {
        let object = [label("namespace", namespace), label("name", name)].concat();
        let gauges = Self { telemetry, object, values };
        gauges.count(1);
        gauges
    }

    /// Counted and not set, as a successor may be shown before this is dropped.
    fn count(&self, change: i64) {
        let (telemetry, values) = (&self.telemetry, &self.values);
        if let Some(verdict) = &values.verdict {
            telemetry.autoscalings.get_or_create(&label("verdict", verdict)).inc_by(change);
        }
        let count_while_present = |gauges: &Labelled<Gauge>, labels| {
            let before = gauges.get_or_create(&labels).inc_by(change);
            if before + change == 0 {
                gauges.remove(&labels);
            }
        };
        for ProblemLabels { problem, cause, container } in &values.problems {
            let mode = label("mode", &format!("{:?}", values.mode));
            // Prometheus Operator gives `container` to the scraped container.
            let about = [mode, label("cause", cause), label("container_name", container)].concat();
            let labels = [about, self.object.clone(), label("problem", problem)].concat();
            count_while_present(&telemetry.problems, labels);
        }
        if values.is_starving {
            count_while_present(&telemetry.starving, self.object.clone());
        }
        for (role, millicores) in
            [("app", values.app_millicores), ("sidecar", values.sidecar_millicores)]
        {
            let cores = telemetry.reserved_cores.get_or_create(&label("role", role));
            // Summed as whole millicores, so that rounding errors do not pile up.
            cores
                .set(((cores.get() * 1000.0).round() + change as f64 * millicores as f64) / 1000.0);
        }
    }
}

impl Drop for ObjectGauges {
    fn drop(&mut self) {
        self.count(-1);
    }
}
