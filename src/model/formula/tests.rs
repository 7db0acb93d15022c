//! What the differential test cannot reach: 1.35, other metric types, and the passing of time.

use chrono::TimeDelta;
use serde_json::{Value, from_value, json};

use super::*;
use crate::api::{Target, Time};
use crate::model::{Container, ContainerUsage, Phase, PodUsage};

/// Ready pods with one container each, which requests a core and uses so many millicores.
fn pods(containers: &[(&str, u64)]) -> (Vec<Arc<Pod>>, Usage) {
    let pod = |(index, &(name, cpu)): (usize, &(&str, u64))| {
        let container =
            Container { name: name.into(), cpu_request: Some(1000), ..Container::default() };
        let shape = Arc::new([container].into_iter().collect());
        let mut pod = Pod { shape, phase: Phase::Running, ready: true, ..Pod::default() };
        pod.id.name = index.to_string();
        let containers = [ContainerUsage { name: name.into(), cpu, memory: 0 }].into();
        (Arc::new(pod), (index.to_string(), PodUsage { at: Time::UNIX_EPOCH, containers }))
    };
    let (pods, usage): (_, Vec<_>) = containers.iter().enumerate().map(pod).unzip();
    (pods, usage.into_iter().collect())
}

fn hpa(spec: Value, readings: Value) -> Hpa {
    let status = json!({"currentReplicas": 4, "currentMetrics": readings});
    let hpa = from_value(json!({"spec": spec, "status": status})).unwrap();
    Hpa { min_replicas: 2, max_replicas: 50, ..hpa }
}

fn on_each_version(metric: &Metric, containers: &[(&str, u64)]) -> [Option<u32>; 3] {
    let (pods, usage) = pods(containers);
    [32, 34, 35].map(Rules::of_minor).map(|rules| {
        let (metric, replicas) = (metric.resource().unwrap(), pods.len() as u32);
        Some(propose(metric, &pods, &usage, replicas, Tolerance::default(), rules).ok()?.replicas)
    })
}

#[test]
fn versions_differ_on_a_container_that_some_pods_lack() {
    let mixed = [("app", 2000), ("api", 2000)];
    let on = |target| on_each_version(&Metric::container_cpu("app", target), &mixed);
    assert_eq!(on(Target::Utilization(50)), [None, Some(8), None]);
    assert_eq!(on(Target::millicores(500)), [None, Some(4), Some(4)]);
}

#[test]
fn versions_differ_on_the_edge_of_the_tolerance() {
    let replicas = on_each_version(&Metric::kubernetes_default(), &[("app", 880)]);
    assert_eq!(replicas, [Some(2), Some(1), Some(1)]);
}

#[test]
fn huge_readings_and_zero_targets_saturate() {
    for target in [Target::Utilization(1), Target::Utilization(0), Target::millicores(0)] {
        let replicas = on_each_version(&Metric::pod_cpu(target), &[("app", 1 << 60); 20]);
        assert_eq!(replicas, [Some(u32::MAX); 3]);
    }
}

#[test]
fn behavior_sets_the_tolerance_for_each_direction() {
    let hpa = hpa(json!({"behavior": {"scaleUp": {"tolerance": "10m"}}}), Value::Null);
    assert_eq!(Tolerance::of(hpa.behavior.as_deref()), Tolerance { up: 0.01, down: 0.1 });
    let (pods, usage) = pods(&[("app", 820); 4]);
    assert_eq!(project(&hpa.metrics, &hpa, &pods, &usage, 4, Rules::default()), Some(5));
}

#[test]
fn other_metrics_count_by_their_last_reading() {
    let (pods, usage) = pods(&[("app", 100); 4]);
    for (kind, field, target, current, projected) in [
        ("Pods", "pods", json!({"averageValue": "10"}), json!({"averageValue": "25"}), 10),
        ("Object", "object", json!({"value": "1k"}), json!({"value": "1500"}), 6),
        ("External", "external", json!({"averageValue": "30"}), json!({"averageValue": "20"}), 3),
        ("External", "external", json!({"value": "1"}), json!({"value": "900"}), 50),
        ("External", "external", json!({"value": "1"}), json!({}), 4),
    ] {
        let metrics = json!([{"type": kind, field: {"target": target}}]);
        let hpa = hpa(json!({"metrics": metrics}), json!([{field: {"current": current}}]));
        let metrics = [Metric::kubernetes_default(), hpa.metrics[0].clone()];
        assert_eq!(
            project(&metrics, &hpa, &pods, &usage, 4, Rules::default()),
            Some(projected),
            "{kind} {target}"
        );
    }
}

#[test]
fn a_dead_list_has_no_projection() {
    let (pods, usage) = pods(&[("app", 100)]);
    let metrics = [Metric::container_cpu("gone", Target::Utilization(50))];
    assert_eq!(
        project(&metrics, &hpa(json!({}), Value::Null), &pods, &usage, 1, Rules::default()),
        None
    );
}

/// The replicas after each sync, 15 s apart, from 10 and under one recommendation.
fn course(behavior: Value, recommendation: u32, syncs: i32) -> Vec<u32> {
    let hpa = hpa(json!({"behavior": behavior}), Value::Null);
    let (mut scaler, mut replicas) = (Scaler::new(&hpa).starting_from(10, Time::UNIX_EPOCH), 10);
    let step = |sync| {
        let now = Time::UNIX_EPOCH + TimeDelta::seconds(15) * sync;
        replicas = scaler.step(Some(recommendation), replicas, now).replicas;
        replicas
    };
    (1..=syncs).map(step).collect()
}

#[test]
fn windows_and_periods_pass() {
    assert_eq!(course(Value::Null, 99, 3), [20, 40, 50]);
    assert_eq!(course(Value::Null, 1, 21)[18..], [10, 2, 2]);
    let policies = json!([{"type": "Pods", "value": 3, "periodSeconds": 30}]);
    let rules = json!({"policies": policies, "stabilizationWindowSeconds": 30});
    assert_eq!(course(json!({"scaleUp": rules}), 18, 6), [10, 13, 13, 16, 16, 18]);
    assert_eq!(course(json!({"scaleDown": rules}), 3, 6), [10, 7, 7, 4, 4, 3]);
}
