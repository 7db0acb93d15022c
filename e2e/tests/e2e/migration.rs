//! From one object to an HPA that scales again.

use anyhow::Result;
use e2e::lab::donate_api::{self, NAME};
use e2e::lab::*;
use serde_json::{Value, json};

use crate::harness::{Test, test};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_dead_hpa_scales_again).on_every_version(),
        test!(a_diluted_hpa_scales_again),
        test!(an_injected_proxy_without_a_request_is_found_in_the_pods),
        test!(a_native_sidecar_counts_and_a_plain_init_container_does_not),
        test!(other_metrics_keep_their_place_and_their_values),
        test!(recommend_reports_and_leaves_the_hpa_alone),
        test!(a_generated_hpa_scales_and_comes_back),
        test!(a_finished_jobs_pod_is_named_and_scaling_works).on_every_version(),
        test!(another_deployments_pods_prevent_a_verdict),
    ]
}

async fn deploy_dead(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    let is_dead = |hpa: &Value| condition(hpa, "ScalingActive")["status"] == "False";
    ns.wait_until(HPA, NAME, "dead", is_dead).await.map(drop)
}

async fn a_dead_hpa_scales_again(ns: &Namespace) -> Result<()> {
    deploy_dead(ns).await?;
    ns.replicas_hold(NAME, 6).await?;
    let _operator = ns.start_operator().await?;
    ns.create(&saa(NAME)).await?;
    ns.wait_for_replicas(NAME, 8).await?;

    let status = &wait_until_ready(ns, NAME).await?["status"];
    assert_eq!(metrics_of(&ns.get(HPA, NAME).await?), "app cpu 80%");
    assert_eq!(status["recommendedMetrics"], json!([container_cpu("app", 80)]));
    assert_eq!(status["lastChange"]["before"], json!([pod_cpu(80)]));
    assert_eq!((&status["hpaName"], &status["projectedReplicas"]), (&json!(NAME), &json!(8)));
    for kind in [SAA, HPA] {
        assert!(
            wait_for_event(ns, kind, "Migrated").await?.contains("fluent-bit has no CPU request")
        );
    }
    let table = ns.kubectl(&["get", "saa"]).await?.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        table.contains("donate-api donate-api app ScalingOnContainer ContainerResource True"),
        "{table}"
    );
    Ok(())
}

async fn a_diluted_hpa_scales_again(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 100).await?;
    let reading = "/status/currentMetrics/0/resource/current/averageUtilization";
    ns.wait_until(HPA, NAME, "reads 73%", |hpa| hpa.pointer(reading) == Some(&json!(73))).await?;
    ns.replicas_hold(NAME, 6).await?;

    let _operator = ns.start_operator().await?;
    ns.create(&saa(NAME).with(json!({"spec": {"analysis": {"minDuration": "5s"}}}))).await?;
    ns.wait_for_replicas(NAME, 8).await?;
    assert_eq!(ns.get(SAA, NAME).await?["status"]["verdict"], "Diluted");
    let event = wait_for_event(ns, SAA, "Migrated").await?;
    assert!(event.contains("HPA reads 73% while app is at 95% of its request"), "{event}");
    Ok(())
}

/// Two pods at 150% of the app's request, under a 75% target: four once it works.
async fn mend_web(ns: &Namespace, deployment: &Value, metrics: &[Value]) -> Result<Operator> {
    ns.set_load("web", 3000.0);
    ns.set_usage("web", "server", Usage::linear(0.0, 1.0));
    ns.deploy(deployment).await?;
    ns.create(&hpa("web", 2, 10, metrics)).await?;
    ns.create(&saa("web")).await?;
    let operator = ns.start_operator().await?;
    ns.wait_for_replicas("web", 4).await?;
    Ok(operator)
}

async fn an_injected_proxy_without_a_request_is_found_in_the_pods(ns: &Namespace) -> Result<()> {
    ns.inject("web", &[container("mesh", 0, 0)]).await?;
    let _operator =
        mend_web(ns, &deployment("web", 2, &[container("server", 1000, 0)]), &[pod_cpu(75)])
            .await?;
    assert!(wait_for_event(ns, SAA, "Migrated").await?.contains("MissingRequest: mesh has no"));
    Ok(())
}

async fn a_native_sidecar_counts_and_a_plain_init_container_does_not(ns: &Namespace) -> Result<()> {
    let native = container("tunnel", 0, 0).with(json!({"restartPolicy": "Always"}));
    let init = json!({"spec": {"template": {"spec": {"initContainers": [container("setup", 0, 0), native]}}}});
    let web = deployment("web", 2, &[container("server", 1000, 0)]).with(init);
    let _operator = mend_web(ns, &web, &[pod_cpu(75)]).await?;
    let sidecars = &wait_until_ready(ns, "web").await?["status"]["sidecars"];
    assert_eq!(
        items(sidecars).iter().map(|sidecar| &sidecar["name"]).collect::<Vec<_>>(),
        ["tunnel"]
    );
    Ok(())
}

async fn other_metrics_keep_their_place_and_their_values(ns: &Namespace) -> Result<()> {
    let queue = json!({"type": "External", "external": {
        "metric": {"name": "queue", "selector": {"matchLabels": {"topic": "orders"}}},
        "target": {"type": "AverageValue", "averageValue": "30"},
    }});
    let memory = json!({"type": "Resource", "resource": {
        "name": "memory", "target": {"type": "AverageValue", "averageValue": "1500M"},
    }});
    let web = deployment("web", 2, &[container("server", 1000, 0), container("fluent-bit", 0, 0)]);
    let _operator = mend_web(ns, &web, &[queue.clone(), pod_cpu(75), memory.clone()]).await?;
    let metrics = &ns.get(HPA, "web").await?["spec"]["metrics"];
    assert_eq!(*metrics, json!([queue, container_cpu("server", 75), memory]));
    Ok(())
}

async fn recommend_reports_and_leaves_the_hpa_alone(ns: &Namespace) -> Result<()> {
    deploy_dead(ns).await?;
    let proxy = Proxy::start(ns).await?;
    let _operator = ns.operator().through(&proxy).start().await?;
    let spec = json!({"mode": "Recommend", "targetCPUUtilization": 75});
    ns.create(&saa(NAME).with(json!({"spec": spec}))).await?;

    let message = wait_for_reason(ns, NAME, "Ready", "DeadHPA").await?;
    assert!(message.contains("Set spec.mode: Apply, or give the HPA app cpu 75%"), "{message}");
    let status = &ns.get(SAA, NAME).await?["status"];
    assert_eq!(status["recommendedMetrics"], json!([container_cpu("app", 75)]));
    assert_eq!(
        (&status["projectedReplicas"], &status["scalingOn"]),
        (&json!(8), &json!("Resource"))
    );
    ns.replicas_hold(NAME, 6).await?;
    assert_eq!(proxy.requests(Request::writes_hpa).len(), 0);

    ns.patch(SAA, NAME, json!({"spec": {"mode": "Apply"}})).await?;
    ns.wait_for_replicas(NAME, 8).await
}

async fn a_generated_hpa_scales_and_comes_back(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    ns.delete(HPA, NAME).await?;
    let proxy = Proxy::start(ns).await?;
    let _operator = ns.operator().through(&proxy).start().await?;
    let behavior = json!({"scaleDown": {"stabilizationWindowSeconds": 1, "tolerance": "0.05"}});
    let template = json!({"minReplicas": 3, "maxReplicas": 20, "behavior": behavior});
    let object = ns.create(&saa(NAME).with(json!({"spec": {"hpaTemplate": template}}))).await?;
    ns.wait_for_replicas(NAME, 8).await?;

    let generated = wait_for_metrics(ns, NAME, "app cpu 75%").await?;
    assert_eq!(generated["metadata"]["ownerReferences"][0]["uid"], object["metadata"]["uid"]);
    metrics_hold(ns, NAME, "app cpu 75%").await?;
    assert_eq!(proxy.requests(Request::writes_hpa).len(), 1, "server defaults are no drift");

    let edit = json!({"spec": {
        "maxReplicas": 9,
        "metrics": [pod_cpu(10)],
        "scaleTargetRef": {"name": "elsewhere"},
        "behavior": {"scaleUp": {"stabilizationWindowSeconds": 600}},
    }});
    ns.patch(HPA, NAME, edit).await?;
    ns.wait_until(HPA, NAME, "as generated", |hpa| hpa["spec"] == generated["spec"]).await?;

    ns.delete(HPA, NAME).await?;
    ns.set_load(NAME, 12.0 * 750.0);
    ns.wait_for_replicas(NAME, 12).await?;

    ns.patch(SAA, NAME, json!({"spec": {"hpaTemplate": {"maxReplicas": 10, "behavior": null}}}))
        .await?;
    ns.wait_for_replicas(NAME, 10).await?;
    assert!(ns.get(HPA, NAME).await?["spec"]["behavior"].is_null());
    Ok(())
}

async fn a_finished_jobs_pod_is_named_and_scaling_works(ns: &Namespace) -> Result<()> {
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "schema"}, "spec": {
        "template": pod_template("web", &[container("migrate", 0, 0)]).with(json!({"spec": {"restartPolicy": "Never"}})),
    }});
    ns.set_pod_states(|pod| {
        if pod.has_container("migrate") { PodState::Succeeded } else { PodState::Ready }
    });
    ns.create(&job).await?;
    ns.kubectl(&["wait", "--for=condition=Complete", "job/schema", "--timeout=90s"]).await?;

    let _operator =
        mend_web(ns, &deployment("web", 2, &[container("server", 1000, 0)]), &[pod_cpu(75)])
            .await?;
    assert!(
        wait_for_reason(ns, "web", "ForeignPods", "SelectorOverlap").await?.contains("Job/schema")
    );
    // From 1.35 even a finished pod without the container makes a percentage invalid.
    let is_strict = ns.lab.control_plane.version.as_str() >= "1.35";
    let expected = if is_strict { "server cpu 750m" } else { "server cpu 75%" };
    wait_for_metrics(ns, "web", expected).await?;
    let status = &ns.get(SAA, "web").await?["status"];
    assert_eq!((&status["appContainer"], &status["sidecars"]), (&json!("server"), &Value::Null));
    Ok(())
}

async fn another_deployments_pods_prevent_a_verdict(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 100).await?;
    let other = deployment(NAME, 1, &donate_api::containers(100)).with(json!({
        "metadata": {"name": "canary"},
        "spec": {"selector": {"matchLabels": {"track": "canary"}}, "template": {"metadata": {"labels": {"track": "canary"}}}},
    }));
    ns.deploy(&other).await?;
    let _operator = ns.start_operator().await?;
    ns.create(&saa(NAME).with(json!({"spec": {"analysis": {"minDuration": "1s"}}}))).await?;

    assert!(
        wait_for_reason(ns, NAME, "ForeignPods", "SelectorOverlap")
            .await?
            .contains("Deployment/canary")
    );
    ns.wait_for_reads(Reader::Operator, 13).await?;
    assert_eq!(ns.get(SAA, NAME).await?["status"]["verdict"], "Observing");
    assert_eq!(metrics_of(&ns.get(HPA, NAME).await?), "pod cpu 80%");

    ns.delete(DEPLOYMENT, "canary").await?;
    wait_for_metrics(ns, NAME, "app cpu 80%").await.map(drop)
}
