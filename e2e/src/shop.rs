//! The rename case: eight pods right at their target, under an HPA that is to scale on `app`.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use serde_json::{Value, from_value, json};
use sidecar_hpa::api::{Metric, describe_metrics};

use crate::lab::*;

pub const NAME: &str = "shop";
/// Millicores of work for the app: 750 in each of eight pods.
pub const LOAD: f64 = 8.0 * 750.0;
/// The HPA's metrics before, during and after a rename of `app` to `api`.
pub const BEFORE: &str = "app cpu 75%";
pub const DURING: &str = "app cpu 750m, api cpu 750m, pod cpu 790m";
pub const AFTER: &str = "api cpu 75%";

pub fn containers() -> [Value; 2] {
    [container("app", 1000, 0), container("proxy", 200, 1000)]
}

pub fn hpa_manifest(metrics: &[Value]) -> Value {
    hpa(NAME, 3, 30, metrics)
}

/// An object that migrates at once.
pub fn autoscaling() -> Value {
    saa(NAME).with(json!({"spec": {"strategy": "ContainerResource"}}))
}

pub fn start_load(ns: &Namespace) {
    ns.set_load(NAME, LOAD);
    ns.set_usage(NAME, "app", Usage::linear(0.0, 1.0));
    ns.set_usage(NAME, "proxy", Usage::constant(40.0));
}

pub async fn deploy(ns: &Namespace) -> Result<()> {
    start_load(ns);
    ns.deploy(&deployment(NAME, 8, &containers())).await
}

/// The workload, our object and a migrated HPA, given that an operator runs.
pub async fn migrated(ns: &Namespace) -> Result<()> {
    deploy(ns).await?;
    adopt(ns, &hpa_manifest(&[pod_cpu(75)])).await
}

/// Creates our object, then the HPA, and waits until that is migrated and the sidecar measured.
pub async fn adopt(ns: &Namespace, hpa: &Value) -> Result<()> {
    let target = &hpa["spec"]["scaleTargetRef"];
    ns.apply(&autoscaling().with(json!({"spec": {"targetRef": target}}))).await?;
    // With the operator waiting, the HPA is migrated before its pod-wide metric can scale down.
    let is_waiting = |object: &Value| condition(object, "Stalled")["reason"] == "HPANotFound";
    ns.wait_until(SAA, NAME, "waiting for an HPA", is_waiting).await?;
    ns.create(hpa).await?;
    wait_until_measured(ns).await
}

pub async fn wait_until_measured(ns: &Namespace) -> Result<()> {
    let is_settled = |object: &Value| {
        object["status"]["projectedReplicas"].is_number()
            && object["status"]["scalingOn"] == "ContainerResource"
            && condition(object, "Ready")["status"] == "True"
    };
    ns.wait_until(SAA, NAME, "migrated and measured", is_settled).await.map(drop)
}

/// Makes the Deployment's next rollout stop when half of the pods are new.
pub async fn hold_rollouts_halfway(ns: &Namespace) -> Result<()> {
    ns.patch(DEPLOYMENT, NAME, halfway_strategy()).await.map(drop)
}

/// The patch that does so.
pub fn halfway_strategy() -> Value {
    json!({"spec": {
        "minReadySeconds": 7200,
        "progressDeadlineSeconds": 9000,
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "50%"}},
    }})
}

pub async fn finish_rollout(ns: &Namespace) -> Result<()> {
    ns.patch(DEPLOYMENT, NAME, json!({"spec": {"minReadySeconds": 0, "paused": false}}))
        .await
        .map(drop)
}

/// Renames `app` to `api` in four pods of the eight.
pub async fn rename_halfway(ns: &Namespace) -> Result<()> {
    hold_rollouts_halfway(ns).await?;
    ns.rename_container(NAME, "app", "api").await?;
    wait_for_halves(ns, |pod| pod.has_container("api")).await
}

pub async fn wait_for_halves(ns: &Namespace, is_new: impl Fn(&Pod) -> bool) -> Result<()> {
    wait_for("half of the pods to be new", async || {
        let pods = ns.pods(NAME);
        let new = pods.iter().filter(|pod| is_new(pod)).count();
        ensure!((new, pods.len()) == (4, 8), "last seen: {new} of {}", pods.len());
        Ok(())
    })
    .await
}

/// An HPA's metrics in the operator's short form, such as `app cpu 75%`.
pub fn metrics_of(hpa: &Value) -> String {
    let metrics: Vec<Metric> = from_value(hpa["spec"]["metrics"].clone()).unwrap_or_default();
    describe_metrics(&metrics)
}

/// A bridge is tuned from whichever sample was the latest, and stays until its true value is 4% lower
/// or 6% higher.
pub fn are_as_expected(metrics: &str, expected: &str) -> bool {
    fn split_off_bridge(metrics: &str) -> Option<(&str, f64)> {
        let (names, value) = metrics.rsplit_once(", pod cpu ")?;
        Some((names, value.strip_suffix('m')?.parse().ok()?))
    }
    match split_off_bridge(metrics).zip(split_off_bridge(expected)) {
        Some((seen, wanted)) => seen.0 == wanted.0 && (0.96..=1.06).contains(&(wanted.1 / seen.1)),
        None => metrics == expected,
    }
}

pub async fn wait_for_metrics(ns: &Namespace, hpa: &str, expected: &str) -> Result<Value> {
    ns.wait_until(HPA, hpa, expected, |hpa| are_as_expected(&metrics_of(hpa), expected)).await
}

/// Has the real controller prove that the HPA can scale up, from any count below twelve.
pub async fn scales_up(ns: &Namespace) -> Result<()> {
    // Enough that even a diluted pod-wide metric is past the tolerance at eleven.
    ns.set_load(NAME, 14.5 * 750.0);
    wait_for_replicas_in(ns, 12..=30).await
}

/// For where the controller's tolerance leaves the exact count to timing.
pub async fn wait_for_replicas_in(ns: &Namespace, range: RangeInclusive<u64>) -> Result<()> {
    wait_for(&format!("{range:?} replicas"), async || {
        let replicas = ns.replicas(NAME).await?;
        ensure!(range.contains(&replicas), "last seen: {replicas}");
        Ok(())
    })
    .await
}

/// Has it prove that the HPA can scale down to its minimum.
pub async fn scales_down(ns: &Namespace) -> Result<()> {
    ns.set_load(NAME, 750.0);
    ns.wait_for_replicas(NAME, 3).await
}
