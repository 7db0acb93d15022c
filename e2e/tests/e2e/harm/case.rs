//! A workload for the operator to look after, and its untouched twin.

use std::ops::RangeBounds;
use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::lab::*;
use serde_json::{Value, json};

const MIN_REPLICAS: u32 = 2;
/// The operator gives a verdict after 20 samples.
const SAMPLES_FOR_A_VERDICT: u64 = 24;
/// Replicas have settled when they stay in range while the operator takes this many samples.
const SAMPLES_AT_REST: u64 = 8;
const TIME_TO_SETTLE: Duration = Duration::from_secs(60);

/// What a test starts from.
pub struct Setup {
    pub name: &'static str,
    /// Each container's usage is found by its name, or by its image if that has the same name.
    pub containers: Vec<(Value, Usage)>,
    pub injected: Option<(Value, Usage)>,
    pub load: f64,
    pub replicas: u32,
    pub max_replicas: u32,
    pub metrics: Vec<Value>,
    pub has_twin: bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            name: "shop",
            containers: Vec::new(),
            injected: None,
            load: 0.0,
            replicas: MIN_REPLICAS,
            max_replicas: 16,
            metrics: vec![pod_cpu(75)],
            has_twin: true,
        }
    }
}

impl Setup {
    pub async fn deploy(self, ns: &Namespace) -> Result<Case<'_>> {
        let twin = self.has_twin.then(|| format!("untouched-{}", self.name));
        let case = Case { ns, workloads: [self.name.into()].into_iter().chain(twin).collect() };
        case.set_load(self.load);
        for (container, usage) in self.containers.iter().chain(&self.injected) {
            case.set_usage(container["name"].as_str().unwrap_or_default(), usage);
        }
        if let Some((sidecar, _)) = self.injected {
            case.inject(&[sidecar]).await?;
        }
        let containers: Vec<_> = self.containers.into_iter().map(|(spec, _)| spec).collect();
        for name in &case.workloads {
            ns.deploy(&deployment(name, self.replicas, &containers)).await?;
            ns.create(&hpa(name, MIN_REPLICAS, self.max_replicas, &self.metrics)).await?;
        }
        Ok(case)
    }
}

/// Whatever happens to the workload happens to its twin too.
pub struct Case<'a> {
    ns: &'a Namespace,
    /// The first is the operator's.
    pub workloads: Vec<String>,
}

/// Uses the pod's whole share of the load.
pub fn busy() -> Usage {
    Usage::linear(0.0, 1.0)
}

/// A `spec` that skips the measuring before a migration.
pub fn migrate_at_once() -> Value {
    json!({"strategy": "ContainerResource"})
}

pub fn with_image(container: Value, image: &str) -> Value {
    container.with(json!({"image": format!("example.com/{image}:1")}))
}

/// A `ContainerResource` metric with any target.
pub fn container_metric(container: &str, resource: &str, target: Value) -> Value {
    let source = json!({"name": resource, "container": container, "target": target});
    json!({"type": "ContainerResource", "containerResource": source})
}

impl Case<'_> {
    pub fn name(&self) -> &str {
        &self.workloads[0]
    }

    /// Starts the operator with default settings, but for a short `minDuration`.
    pub async fn start_operator(&self) -> Result<Operator> {
        self.start_operator_with(json!({})).await
    }

    pub async fn start_operator_with(&self, spec: Value) -> Result<Operator> {
        let spec = spec.with(json!({"analysis": {"minDuration": "10s"}}));
        self.ns.apply(&saa(self.name()).with(json!({"spec": spec}))).await?;
        let operator = self.ns.start_operator().await?;
        self.wait_for_samples(3).await?;
        Ok(operator)
    }

    pub async fn wait_for_samples(&self, count: u64) -> Result<()> {
        self.ns.wait_for_reads(Reader::Operator, count).await
    }

    /// Gives the operator the time to come to a verdict and to act on it.
    pub async fn let_operator_measure(&self) -> Result<()> {
        self.wait_for_samples(SAMPLES_FOR_A_VERDICT).await
    }

    pub fn set_load(&self, load: f64) {
        self.workloads.iter().for_each(|name| self.ns.set_load(name, load));
    }

    /// A load that swings by a fifth, so that the operator can see what follows it.
    pub fn vary_load(&self, mean: f64) {
        let load = move |second| mean * (1.0 + 0.2 * (second as f64 / 2.0).sin());
        self.workloads.iter().for_each(|name| self.ns.set_load_over_time(name, load));
    }

    pub fn set_usage(&self, container: &str, usage: &Usage) {
        self.workloads.iter().for_each(|name| self.ns.set_usage(name, container, usage.clone()));
    }

    pub async fn inject(&self, sidecars: &[Value]) -> Result<()> {
        for name in &self.workloads {
            self.ns.inject(name, sidecars).await?;
        }
        Ok(())
    }

    pub async fn patch_spec(&self, spec: Value) -> Result<()> {
        for name in &self.workloads {
            self.ns.patch(DEPLOYMENT, name, json!({"spec": spec})).await?;
        }
        Ok(())
    }

    /// Starts a rollout, also if the containers are the same as before.
    pub async fn release(&self, containers: &[Value]) -> Result<()> {
        let metadata = json!({"annotations": {"release": "next"}});
        self.patch_spec(
            json!({"template": {"metadata": metadata, "spec": {"containers": containers}}}),
        )
        .await
    }

    pub async fn wait_for_pods(&self, what: &str, fit: impl Fn(&[&Pod]) -> bool) -> Result<()> {
        wait_for(what, async || {
            for name in &self.workloads {
                let pods = self.ns.pods(name);
                ensure!(fit(&Vec::from_iter(pods.iter().map(AsRef::as_ref))), "not in {name}");
            }
            Ok(())
        })
        .await
    }

    /// Waits until the workload, and its twin, keep their replicas in `range`.
    pub async fn settles_at(&self, range: impl RangeBounds<u64> + std::fmt::Debug) -> Result<()> {
        let samples = || self.ns.metrics_reads(Reader::Operator);
        let mut in_range_since = samples();
        wait_up_to(TIME_TO_SETTLE, &format!("replicas to settle at {range:?}"), async || {
            let mut counts = Vec::new();
            for name in &self.workloads {
                counts.push((name, self.ns.replicas(name).await?));
            }
            if !counts.iter().all(|(_, replicas)| range.contains(replicas)) {
                in_range_since = samples();
            }
            ensure!(samples() >= in_range_since + SAMPLES_AT_REST, "last seen: {counts:?}");
            Ok(())
        })
        .await
    }
}
