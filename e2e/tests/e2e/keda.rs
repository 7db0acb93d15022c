//! HPAs that another controller makes: KEDA's, and the primary's under Flagger.

use anyhow::{Result, ensure};
use e2e::lab::*;
use e2e::shop::{self, AFTER, BEFORE, LOAD, NAME, metrics_of};
use serde_json::{Value, json};

use crate::harness::{Test, test};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_dead_hpa_is_mended_through_its_scaled_object),
        test!(a_rename_an_undo_and_a_release_go_through_the_scaled_object).on_every_version(),
        test!(flaggers_primary_is_measured_and_scales_through_a_promotion),
    ]
}

fn cpu_trigger(percent: u32) -> Value {
    json!({"type": "cpu", "name": "busy", "metricType": "Utilization", "metadata": {"value": percent.to_string()}})
}

fn scaled_object(name: &str, triggers: &[Value]) -> Value {
    let spec = json!({"scaleTargetRef": {"name": name}, "minReplicaCount": 3, "maxReplicaCount": 30, "triggers": triggers});
    json!({"apiVersion": SCALED_OBJECT.0, "kind": SCALED_OBJECT.1, "metadata": {"name": name}, "spec": spec})
}

async fn a_dead_hpa_is_mended_through_its_scaled_object(ns: &Namespace) -> Result<()> {
    let (name, _keda) = (donate_api::NAME, Keda::start(ns).await?);
    let object = enrolled(name);
    donate_api::deploy_workload(ns, 0).await?;
    let nightly = json!({"timezone": "UTC", "start": "0 1 * * *", "end": "0 2 * * *", "desiredReplicas": "3"});
    let cron = json!({"type": "cron", "metadata": nightly});
    ns.create(&scaled_object(name, &[cpu_trigger(80), cron.clone()]).with(mode_label("Repair")))
        .await?;

    let mut without_keda = ns.start_operator().await?;
    wait_for_stall(
        ns,
        &object,
        "HPAOwnedElsewhere",
        &["containerName: app, value: \"80\"", "keda.enabled"],
    )
    .await?;
    without_keda.terminate().await?;
    assert_eq!(ns.replicas(name).await?, 6);

    let proxy = Proxy::start(ns).await?;
    proxy.inject(Fault::Reply(400), usize::MAX, |request| request.writes("scaledobjects"));
    let _operator = ns.operator().through(&proxy).args(&["--keda"]).start().await?;
    let message = wait_for_reason(ns, &object, "Ready", "HPAWriteFailed").await?;
    assert!(message.contains("ScaledObject") && message.contains("injected fault"), "{message}");
    proxy.heal();
    ns.wait_for_replicas(name, 8).await?;
    let on_app = cpu_trigger(80).with(json!({"metadata": {"containerName": "app"}}));
    let triggers = ns.get(SCALED_OBJECT, name).await?["spec"]["triggers"].take();
    assert_eq!(items(&triggers)[..2], [on_app, cron]);

    let pause =
        |value: Value| json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": value}}});
    ns.patch(SCALED_OBJECT, name, pause(json!("true"))).await?;
    wait_for("KEDA to delete its HPA", async || {
        ensure!(ns.list(HPA).await?.is_empty());
        Ok(())
    })
    .await?;
    assert!(wait_for_reason(ns, &object, "Paused", "Annotated").await?.contains("KEDA"));
    ns.wait_for_reads(Reader::Operator, 2).await?;
    wait_until_ready(ns, &object).await?;
    ns.patch(SCALED_OBJECT, name, pause(Value::Null)).await?;
    ns.set_load(name, 10.0 * 800.0);
    ns.wait_for_replicas(name, 10).await?;
    assert_eq!(proxy.requests(Request::writes_hpa).len(), 0);
    Ok(())
}

async fn a_rename_an_undo_and_a_release_go_through_the_scaled_object(ns: &Namespace) -> Result<()> {
    let (hpa, _keda) = (&format!("keda-hpa-{NAME}"), Keda::start(ns).await?);
    let mut operator = ns.operator().args(&["--keda"]).start().await?;
    shop::deploy(ns).await?;
    ns.create(&shop::autoscaling()).await?;
    let manifest = scaled_object(NAME, &[cpu_trigger(75)]);
    kubectl_with(ns, &["apply", "--server-side"], &manifest).await?;
    wait_for_metrics(ns, hpa, BEFORE).await?;
    shop::wait_until_measured(ns).await?;

    shop::rename_halfway(ns).await?;
    kubectl_with(ns, &["apply", "--server-side"], &manifest).await?;
    ns.set_load(NAME, 3.0 * LOAD);
    shop::wait_for_replicas_in(ns, 20..=30).await?;
    ns.set_load(NAME, LOAD);
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, hpa, AFTER).await?;

    let guard = json!([{"name": "proxy", "guard": "Always"}]);
    for (spec, metrics) in [
        (json!({"strategy": "Resource"}), "pod cpu 75%"),
        (
            json!({"strategy": "ContainerResource", "sidecars": guard}),
            "api cpu 75%, proxy cpu 800m",
        ),
    ] {
        ns.patch(SAA, NAME, json!({"spec": spec})).await?;
        wait_for_metrics(ns, hpa, metrics).await?;
    }
    operator.terminate().await?;
    ns.sidecar_hpa(&["release", hpa, "--restore"])?.run().await?;
    wait_for_metrics(ns, hpa, "pod cpu 75%").await?;
    let released = ns.get(SCALED_OBJECT, NAME).await?;
    assert_eq!(released["spec"]["triggers"], manifest["spec"]["triggers"]);
    assert!(released["metadata"]["annotations"][STATE].is_null());
    Ok(())
}

/// Plays Flagger's steps in its order: the source rests at zero replicas, a promotion copies its
/// template to the primary, and its HPA is copied only once the primary has rolled out.
async fn flaggers_primary_is_measured_and_scales_through_a_promotion(ns: &Namespace) -> Result<()> {
    const PRIMARY: &str = "shop-primary";
    let proxy = Proxy::start(ns).await?;
    let _operator = ns.operator().through(&proxy).start().await?;
    // The garbage collector leaves an object alone whose owner's kind is not installed.
    let canary = json!({"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "metadata": {"name": NAME, "uid": "1"}});
    let owned = json!({"metadata": {"ownerReferences": [controlled_by(&canary)]}});
    let containers = [container("app", 1000, 0), container("proxy", 1000, 0)];
    ns.set_load(PRIMARY, 4.0 * 1450.0);
    ns.set_usage(PRIMARY, "app", Usage::linear(0.0, 1.0));
    ns.set_usage(PRIMARY, "proxy", Usage::constant(40.0));
    ns.deploy(&deployment(NAME, 0, &containers)).await?;
    ns.create(&shop::hpa_manifest(&[pod_cpu(75)])).await?;
    ns.deploy(&deployment(PRIMARY, 4, &containers).with(owned.clone())).await?;
    ns.create(&hpa(PRIMARY, 3, 30, &[pod_cpu(75)]).with(owned)).await?;

    ns.patch(NAMESPACE, &ns.name, mode_label("Apply")).await?;
    let object = enrolled(NAME);
    wait_until_ready(ns, &object).await?;
    ns.patch(SAA, &object, json!({"spec": {"analysis": {"minDuration": "2s"}}})).await?;
    ns.wait_for_replicas(PRIMARY, 8).await?;
    wait_for_metrics(ns, NAME, BEFORE).await?;
    let objects = ns.list(SAA).await?;
    assert_eq!((objects.len(), &objects[0]["status"]["verdict"]), (1, &json!("Diluted")));

    ns.rename_container(NAME, "app", "api").await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    ns.patch(DEPLOYMENT, PRIMARY, shop::halfway_strategy()).await?;
    ns.rename_container(PRIMARY, "app", "api").await?;
    wait_for("both names to run", async || {
        ensure!(ns.pods(PRIMARY).iter().filter(|pod| pod.has_container("api")).count() == 4);
        Ok(())
    })
    .await?;
    ns.set_load(PRIMARY, 16.0 * 750.0);
    wait_for("the primary to scale up", async || {
        ensure!(ns.replicas(PRIMARY).await? >= 14);
        Ok(())
    })
    .await?;
    // The HPA is copied while the old pods are still ending, and so replaces a bridge.
    ns.set_pods_linger(true);
    ns.patch(DEPLOYMENT, PRIMARY, json!({"spec": {"minReadySeconds": 0}})).await?;
    ns.kubectl(&["rollout", "status", "deployment", PRIMARY]).await?;
    let metrics = ns.get(HPA, NAME).await?["spec"]["metrics"].take();
    ns.edit(HPA, PRIMARY, |hpa| hpa["spec"]["metrics"] = metrics.clone()).await?;
    ns.set_pods_linger(false);
    wait_for_metrics(ns, PRIMARY, AFTER).await?;
    metrics_hold(ns, NAME, AFTER).await?;
    ns.set_load(PRIMARY, 750.0);
    ns.wait_for_replicas(PRIMARY, 3).await?;
    wait_for_metrics(ns, PRIMARY, AFTER).await?;
    metrics_hold(ns, PRIMARY, AFTER).await?;

    // The source is handed back first. It is mended again, slowly, while the primary awaits a retry.
    let sets = |hpa: &'static str, metrics: &'static str| {
        move |request: &Request| request.path.ends_with(hpa) && metrics_of(&request.body) == metrics
    };
    proxy.inject(Fault::Reply(409), 1, sets(PRIMARY, "pod cpu 75%"));
    proxy.inject(Fault::Hold, 1, sets(NAME, AFTER));
    ns.patch(NAMESPACE, &ns.name, mode_label(Value::Null)).await?;
    proxy.wait_for_faults(2).await?;
    ns.replicas_hold(PRIMARY, 3).await?;
    proxy.heal();
    for name in [PRIMARY, NAME] {
        wait_for_metrics(ns, name, "pod cpu 75%").await?;
    }
    Ok(())
}
