//! What is wrong is named, the HPA is left alone, and the operator recovers by itself.

use anyhow::Result;
use e2e::lab::donate_api::{self, NAME};
use e2e::lab::*;
use serde_json::json;

use crate::harness::{Test, test};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    vec![
        test!(the_schema_refuses_bad_specs).on_every_version(),
        test!(each_obstacle_is_named_until_it_is_gone),
        test!(metrics_down_holds_a_migration_back),
        test!(an_app_without_a_request_is_stalled_with_the_fix),
        test!(a_template_never_replaces_someone_elses_hpa),
        test!(the_oldest_of_two_objects_acts),
        test!(a_refused_write_is_reported_and_retried),
        test!(run_says_how_to_get_going).in_empty_lab(),
    ]
}

async fn the_schema_refuses_bad_specs(ns: &Namespace) -> Result<()> {
    let stored = ns.create(&saa("web")).await?;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let analysis = json!({"window": "7d", "minDuration": "1h"});
    let defaults =
        json!({"targetRef": target, "mode": "Apply", "strategy": "Measured", "analysis": analysis});
    assert_eq!(stored["spec"], defaults);

    for (spec, cause) in [
        (json!({"targetRef": {"name": "other"}}), "targetRef cannot be changed"),
        (json!({"hpaTemplate": {"maxReplicas": 3}}), "hpaTemplate cannot be added or removed"),
        (
            json!({"hpaTemplate": {"minReplicas": 4, "maxReplicas": 3}}),
            "must not be above maxReplicas",
        ),
        (
            json!({"analysis": {"window": "1d12h", "minDuration": "37h"}}),
            "must not be longer than window",
        ),
        (json!({"analysis": {"window": "0s", "minDuration": "0s"}}), "must be longer than zero"),
        (json!({"analysis": {"window": "a week"}}), "spec.analysis.window"),
        (json!({"targetCPUUtilization": 0}), "spec.targetCPUUtilization"),
        (json!({"appContainer": "My App"}), "spec.appContainer"),
        (json!({"mode": "apply"}), "supported values"),
        (json!({"sidecars": [{"name": "a"}, {"name": "a"}]}), "Duplicate value"),
    ] {
        let error = ns.patch(SAA, "web", json!({"spec": spec})).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{spec}: {error}");
    }
    ns.patch(SAA, "web", json!({"spec": {"analysis": {"window": "1d12h", "minDuration": "36h"}}}))
        .await?;
    Ok(())
}

async fn each_obstacle_is_named_until_it_is_gone(ns: &Namespace) -> Result<()> {
    let proxy = Proxy::start(ns).await?;
    let _operator = ns.operator().through(&proxy).start().await?;
    let containers =
        [container("left", 500, 0), container("right", 500, 0), container("fluentd", 0, 0)];

    let daemon = json!({"spec": {"targetRef": {"kind": "DaemonSet"}}});
    ns.create(&saa("agent").with(daemon)).await?;
    wait_for_stall(ns, "agent", "UnsupportedKind", &["apps/v1 DaemonSet", "StatefulSet"]).await?;

    ns.create(&saa("web")).await?;
    wait_for_stall(ns, "web", "TargetNotFound", &["Deployment/web does not exist"]).await?;
    ns.create(&stateful_set("web", 0, &containers)).await?;
    let points_at_it = |object: &_| {
        condition(object, "Stalled")["message"].to_string().contains("StatefulSet/web does")
    };
    ns.wait_until(SAA, "web", "points at the StatefulSet", points_at_it).await?;

    ns.set_load("web", 1600.0);
    for equally_busy in ["left", "right"] {
        ns.set_usage("web", equally_busy, Usage::linear(0.0, 1.0));
    }
    ns.deploy(&deployment("web", 2, &containers)).await?;
    wait_for_stall(ns, "web", "HPANotFound", &["spec.hpaTemplate"]).await?;

    ns.create(&hpa("web", 2, 10, &[pod_cpu(80)])).await?;
    wait_for_stall(ns, "web", "AmbiguousAppContainer", &["left, right could", "spec.appContainer"])
        .await?;

    ns.patch(SAA, "web", json!({"spec": {"appContainer": "lefft"}})).await?;
    wait_for_stall(ns, "web", "AppContainerNotFound", &["lefft", "left, right"]).await?;

    ns.create(&hpa("web", 2, 10, &[pod_cpu(80)]).with(json!({"metadata": {"name": "second"}})))
        .await?;
    wait_for_stall(ns, "web", "MultipleHPAs", &["second, web", "Delete all but one"]).await?;
    ns.patch(SAA, "web", json!({"spec": {"appContainer": "left"}})).await?;
    metrics_hold(ns, "web", "pod cpu 80%").await?;
    assert_eq!(proxy.requests(Request::writes_hpa).len(), 0);
    assert!(wait_for_event(ns, SAA, "MultipleHPAs").await?.contains("Delete all but one"));

    ns.delete(HPA, "second").await?;
    ns.wait_for_replicas("web", 4).await?;
    wait_until_ready(ns, "web").await.map(drop)
}

async fn metrics_down_holds_a_migration_back(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    ns.set_metrics_down(true);
    let _operator = ns.start_operator().await?;
    ns.create(&saa(NAME)).await?;
    assert!(
        wait_for_reason(ns, NAME, "Ready", "MetricsUnavailable").await?.contains("kubectl top pod")
    );
    metrics_hold(ns, NAME, "pod cpu 80%").await?;

    ns.set_metrics_down(false);
    ns.wait_for_replicas(NAME, 8).await?;
    wait_until_ready(ns, NAME).await.map(drop)
}

async fn an_app_without_a_request_is_stalled_with_the_fix(ns: &Namespace) -> Result<()> {
    ns.deploy(&deployment("web", 2, &[container("app", 0, 0), container("envoy", 0, 0)])).await?;
    ns.create(&hpa("web", 2, 10, &[pod_cpu(80)])).await?;
    let _operator = ns.start_operator().await?;
    ns.create(&saa("web")).await?;
    wait_for_stall(ns, "web", "AppHasNoRequest", &["resources.requests.cpu"]).await?;
    metrics_hold(ns, "web", "pod cpu 80%").await?;

    ns.apply(&deployment("web", 2, &[container("app", 500, 0), container("envoy", 0, 0)])).await?;
    wait_for_metrics(ns, "web", "app cpu 80%").await?;
    wait_until_ready(ns, "web").await.map(drop)
}

async fn a_template_never_replaces_someone_elses_hpa(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    let _operator = ns.start_operator().await?;
    ns.create(&saa(NAME).with(json!({"spec": {"hpaTemplate": {"maxReplicas": 20}}}))).await?;
    wait_for_stall(ns, NAME, "HPAExists", &["will not be replaced"]).await?;
    metrics_hold(ns, NAME, "pod cpu 80%").await?;

    ns.delete(HPA, NAME).await?;
    ns.wait_for_replicas(NAME, 8).await
}

async fn the_oldest_of_two_objects_acts(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    let _operator = ns.start_operator().await?;
    ns.create(&saa(NAME)).await?;
    let younger = json!({"metadata": {"name": "younger"}, "spec": {"targetCPUUtilization": 60}});
    ns.create(&saa(NAME).with(younger)).await?;
    wait_for_stall(ns, "younger", "DuplicateTarget", &["older SidecarAwareAutoscaling donate-api"])
        .await?;
    wait_for_metrics(ns, NAME, "app cpu 80%").await?;

    ns.delete(SAA, NAME).await?;
    wait_for_metrics(ns, NAME, "app cpu 60%").await?;
    wait_until_ready(ns, "younger").await.map(drop)
}

async fn a_refused_write_is_reported_and_retried(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    let proxy = Proxy::start(ns).await?;
    proxy.inject(Fault::Reply(403), usize::MAX, Request::writes_hpa);
    let _operator = ns.operator().through(&proxy).start().await?;
    ns.create(&saa(NAME)).await?;
    assert!(wait_for_reason(ns, NAME, "Ready", "HPAWriteFailed").await?.contains("403"));
    assert_eq!(ns.get(SAA, NAME).await?["status"]["scalingOn"], "Resource");

    proxy.heal();
    ns.wait_for_replicas(NAME, 8).await
}

async fn run_says_how_to_get_going(ns: &Namespace) -> Result<()> {
    let stopped = std::fs::read_to_string(&ns.kubeconfig)?
        .replace(&ns.lab.control_plane.url, &format!("https://127.0.0.1:{}", free_port()?));
    for (kubeconfig, remedy) in [
        (ns.kubeconfig.clone(), "sidecar-hpa crd | kubectl apply -f -"),
        (ns.write_file("stopped", stopped)?, "Check that the cluster is up"),
        (ns.folder().join("absent"), "Set KUBECONFIG"),
    ] {
        let mut run = ns.sidecar_hpa(&["run", "--listen", "127.0.0.1:0"])?;
        let outcome = run
            .env("KUBECONFIG", kubeconfig)
            .env_remove("KUBERNETES_SERVICE_HOST")
            .outcome("")
            .await?;
        assert!(outcome.code == Some(2) && outcome.stderr.contains(remedy), "{outcome:?}");
    }
    Ok(())
}
