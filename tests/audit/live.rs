use chrono::TimeDelta;
use serde_json::{Value, from_value, json};
use sidecar_hpa::analysis::{History, Sample};
use sidecar_hpa::api::Verdict;
use sidecar_hpa::audit::Gap;
use sidecar_hpa::model::formula::Rules;
use sidecar_hpa::model::{ObjectKind, PodShape, Ref};
use sidecar_hpa::plan::{self, Controls, Memory, Snapshot};

use crate::cluster::*;
use crate::objects::*;

fn reading(percent: u32) -> Value {
    json!({"resource": {"name": "cpu", "current": {"averageUtilization": percent}}})
}

#[test]
fn an_injected_proxy_without_a_request_is_found_in_the_pods() {
    (Cluster::default().workload(2, "app=1").pods(2, "app=1 mesh", "app=900m mesh=9m"))
        .audit(hpa(&[pod_cpu(60)]))
        .are(&["error MissingRequest mesh"])
        .say("takes 2 replicas to 3 now: kubectl patch hpa web -n default --context 'my prod'");
}

#[test]
fn one_sample_tells_a_diluted_hpa_from_a_sound_one() {
    donate_api()
        .audit(hpa(&[pod_cpu(80)]))
        .are(&["warning Diluted app"])
        .say("reads 73% while app is at 95%");
    Cluster::running(4, "app=1 envoy=1", "app=700m envoy=700m").audit(hpa(&[pod_cpu(70)])).are(&[]);
    Cluster::running(4, "app=1 envoy=1", "app=2m envoy=3m")
        .audit(hpa(&[pod_cpu(70)]))
        .are(&["info Diluted app"]);
}

#[test]
fn a_throttled_proxy_is_reported_with_a_higher_limit() {
    Cluster::running(4, "app=1 envoy=100m/200m", "app=400m envoy=199m")
        .audit(hpa(&[container_cpu("app", 70)]))
        .are(&["warning SidecarSaturated envoy"])
        .say("limits: {cpu: 400m}");
}

#[test]
fn the_history_in_our_status_shows_a_bursty_shipper() {
    let shape = "app=500m shipper=100m";
    let sample = |minute: i64| Sample {
        at: now() - TimeDelta::minutes(1441 - minute),
        pods: 3,
        app: 300.0 + (minute % 100) as f64,
        sidecars: vec![("shipper".into(), if minute % 360 < 60 { 400.0 } else { 20.0 })],
    };
    let containers = json!([{"name": "app"}, {"name": "shipper"}]);
    let parsed: PodShape = from_value(json!({"containers": containers})).unwrap();
    let history =
        History::from_samples(&Vec::from_iter((0..1440).map(sample)), &parsed, TimeDelta::days(7));
    Cluster::running(3, shape, "app=350m shipper=20m")
        .add(with(ours(json!({"mode": "Recommend"})), "status.history", history.encode().into()))
        .audit(hpa(&[pod_cpu(70)]))
        .are(&["warning Inflated shipper", "info SidecarUndersized shipper"]);
}

#[test]
fn a_finished_job_is_named_and_its_container_is_no_sidecar() {
    let with_job = |shape| {
        Cluster::running(2, "app=1", "app=700m").pod(["Job", "migrate"], "Succeeded", shape, "")
    };
    with_job("migrate")
        .audit(hpa(&[pod_cpu(70)]))
        .are(&["error ForeignPods"])
        .say("1 pod of Job/migrate");
    with_job("migrate=1").audit(hpa(&[pod_cpu(70)])).are(&["info ForeignPods"]);
}

#[test]
fn another_deployments_pods_leave_no_verdict() {
    Cluster::running(2, "app=1 envoy=1", "app=1 envoy=1m")
        .pod(["ReplicaSet", "admin-1"], "Running", "app=1", "app=1m")
        .audit(hpa(&[pod_cpu(70)]))
        .are(&["warning ForeignPods"])
        .say("Deployment/admin");
}

#[test]
fn a_crash_loop_is_no_unknown_container() {
    let shape = "app=1 envoy=100m";
    let cluster = || Cluster::running(3, shape, "app=700m envoy=9m").pods(1, shape, "envoy=1m");
    let on_app = hpa(&[container_cpu("app", 70)]);
    cluster().audit(on_app.clone()).are(&[]);

    let failed = json!({"currentReplicas": 4, "currentMetrics": [{"type": ""}]});
    let mut frozen = cluster().add(with(on_app, "status", failed)).view();
    frozen.rules = Rules::V1_32;
    Findings::of(&frozen).are(&["error InvalidMetric"]).say("lacks container app");
}

#[test]
fn flaggers_resting_source_is_no_fault_and_its_copy_is_not_patched() {
    let resting = json!({"currentReplicas": 0, "currentMetrics": [{"type": ""}]});
    Cluster::default().workload(0, "app=1").audit(with(hpa(&[]), "status", resting)).are(&[]);

    let owner = json!([{"kind": "Canary", "name": "web", "controller": true}]);
    let copy = with(hpa(&[]), "metadata", json!({"name": "web-primary", "ownerReferences": owner}));
    let findings =
        donate_api().audit(copy).are(&["warning Diluted app"]).say("Change HPA web, which Flagger");
    assert_eq!(findings.0[0].fix.paste, None);
}

#[test]
fn the_operators_bridge_and_old_name_are_no_findings() {
    let renamed = |name: &str| {
        let mut web = with(deployment("app=1 envoy=1"), "spec.replicas", 4.into());
        web["spec"]["template"]["spec"]["containers"][0]["name"] = name.into();
        Cluster::default().add(web).add(ours(json!({})))
    };
    let cluster = || {
        let mut cluster = renamed("api").pods(2, "app=1 envoy=1", "app=700m envoy=9m");
        cluster = cluster.pods(2, "app=1 envoy=1", "api=700m envoy=9m");
        for pod in cluster.objects.iter_mut().rev().take(2) {
            pod["spec"]["containers"][0]["name"] = "api".into();
        }
        cluster
    };
    let declared = hpa(&[container_cpu("app", 70)]);
    cluster().audit(declared.clone()).are(&["error UnknownContainer app"]).say("only old pods");

    let view = cluster().add(declared).view();
    let snapshot = Snapshot::of(
        view.inventory.namespace("default").unwrap(),
        &Ref::new("Deployment", "web"),
        view.rules,
    );
    let controls = Controls { dry_run: false, may_migrate: true };
    let plan = plan::decide(&snapshot, None, Memory::default(), controls, now()).plan.unwrap();
    let write = plan.action.write().unwrap();
    assert_eq!(write.metrics.len(), 3, "both names and the bridge");
    let bridged = with(hpa(&[]), "spec.metrics", json!(write.metrics));
    let state = json!({"sidecar-hpa.dev/state": write.state.encode()});
    cluster().audit(with(bridged, "metadata.annotations", state)).are(&[]);
}

#[test]
fn a_failing_external_metric_blocks_scale_down() {
    let source = json!({"metric": {"name": "queue"}, "target": {"type": "Value", "value": "30"}});
    let both = hpa(&[pod_cpu(70), json!({"type": "External", "external": source})]);
    let status = json!({"currentReplicas": 2, "currentMetrics": [reading(10), {"type": ""}]});
    Cluster::running(2, "app=1", "app=100m")
        .audit(with(both, "status", status))
        .are(&["error InvalidMetric"])
        .say("External queue, so the HPA cannot scale down");
}

#[test]
fn what_holds_replicas_back_is_reported() {
    let capped = json!({"type": "ScalingLimited", "status": "True", "reason": "TooManyReplicas"});
    let status =
        json!({"currentReplicas": 20, "currentMetrics": [reading(100)], "conditions": [capped]});
    Cluster::running(20, "app=1", "app=1")
        .audit(with(hpa(&[pod_cpu(80)]), "status", status))
        .are(&["warning AtMaxReplicas"])
        .say("{maxReplicas: 25}");

    let two = || Cluster::running(2, "app=1", "app=800m");
    two()
        .pod(["ReplicaSet", "web-1"], "Pending", "app=1", "")
        .audit(hpa(&[]))
        .are(&["warning BlockedScaleUp"]);
    let quota = object("v1", "ResourceQuota", "team", json!({"hard": {"cpu": "4"}}));
    (two().add(with(quota, "status.used.cpu", "3500m".into())).audit(hpa(&[])))
        .are(&["warning BlockedScaleUp"])
        .say("room for 2 replicas");
}

#[test]
fn explain_sets_what_the_hpa_reads_beside_what_the_app_feels() {
    let explanation = donate_api().explain(hpa(&[pod_cpu(80)]));
    assert_eq!(
        (explanation.pod.utilization, explanation.containers[0].utilization),
        (Some(73), Some(95))
    );
    assert_eq!(
        (explanation.verdict, explanation.projected_replicas),
        (Some(Verdict::Diluted), Some(8))
    );
    assert_eq!(explanation.metrics[0].steps[0], "reads 73%, and 73% ÷ 80% = 0.91");
    assert_eq!(explanation.decision, ["It stays at 6 replicas."]);
}

#[test]
fn explain_follows_any_metric_through_policies_and_bounds() {
    let source = json!({"metric": {"name": "queue"}, "target": {"type": "Value", "value": "30"}});
    let queue = json!({"external": {"current": {"value": "120"}}});
    let mut hpa = hpa(&[pod_cpu(80), json!({"type": "External", "external": source})]);
    hpa["status"] = json!({"currentReplicas": 6, "currentMetrics": [reading(73), queue]});
    let policy = json!([{"type": "Pods", "value": 2, "periodSeconds": 60}]);
    let paced = donate_api().explain(with(hpa.clone(), "spec.behavior.scaleUp.policies", policy));
    assert_eq!(paced.metrics[1].steps[0], "reads 120, and 120 ÷ 30 = 4.00");
    assert_eq!(
        paced.decision.join(" "),
        "The largest answer wins: 24, from External queue. The scale-up policy allows 8 in one step. \
         It goes from 6 to 8 replicas.",
    );
    let capped = donate_api().explain(with(hpa, "spec.maxReplicas", 7.into()));
    assert_eq!(capped.decision[1], "maxReplicas caps that at 7.");
}

#[test]
fn explain_claims_no_more_evidence_than_it_has() {
    let explanation =
        Cluster::running(4, "app=1 envoy=1", "app=700m envoy=700m").explain(hpa(&[pod_cpu(70)]));
    assert_eq!(explanation.verdict, Some(Verdict::Observing));
    assert!(explanation.message.contains("app at about 70%"), "{}", explanation.message);
}

#[test]
fn pods_that_could_not_be_listed_are_not_taken_to_be_absent() {
    let failed = json!({"currentReplicas": 2, "currentMetrics": [{"type": ""}]});
    let mut view =
        Cluster::default().workload(2, "app=1").add(with(hpa(&[]), "status", failed)).view();
    Findings::of(&view).are(&["error MetricsUnavailable"]).say("no ready pod has a sample");

    let failure = Some("timed out".into());
    view.gaps.push(Gap::Objects { kind: Some(ObjectKind::Pod), resource: "pods".into(), failure });
    Findings::of(&view).are(&["error InvalidMetric", "warning NotChecked"]);
}
