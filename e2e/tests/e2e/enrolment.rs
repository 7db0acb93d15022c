//! Enrolment by label.

use anyhow::{Result, ensure};
use e2e::lab::*;
use e2e::shop::{self, AFTER, BEFORE, DURING, NAME};
use serde_json::{Value, json};

use crate::harness::{Test, test};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_namespace_in_repair_mode_mends_dead_hpas_and_reports_the_rest),
        test!(taking_the_label_away_finishes_a_rename_and_restores_what_works),
        test!(the_default_mode_with_a_selector_and_a_users_object),
    ]
}

const UNENROLLED_DEAD: &str = "sidecar_hpa_unenrolled_dead_hpas";

/// Three pods at 95% of the app's request, under an HPA that is dead unless the sidecar has a request.
async fn deploy(ns: &Namespace, name: &str, sidecar_request: u32, hpa_extra: Value) -> Result<()> {
    ns.set_load(name, 3.0 * 950.0);
    ns.set_usage(name, "app", Usage::linear(0.0, 1.0));
    ns.set_usage(name, "fluent-bit", Usage::constant(5.0));
    let containers = [container("app", 1000, 0), container("fluent-bit", sidecar_request, 0)];
    ns.deploy(&deployment(name, 3, &containers)).await?;
    ns.create(&hpa(name, 3, 9, &[pod_cpu(80)]).with(hpa_extra)).await.map(drop)
}

async fn wait_for_objects(ns: &Namespace, expected: &[&str]) -> Result<()> {
    wait_for(&format!("the objects {expected:?}"), async || {
        let objects = ns.list(SAA).await?;
        let names = Vec::from_iter(objects.iter().map(name_of));
        ensure!(names == expected, "last seen: {names:?}");
        Ok(())
    })
    .await
}

async fn a_namespace_in_repair_mode_mends_dead_hpas_and_reports_the_rest(
    ns: &Namespace,
) -> Result<()> {
    let operator = ns.start_operator().await?;
    tokio::try_join!(
        deploy(ns, "dead", 0, json!({})),
        deploy(ns, "diluted", 1000, json!({})),
        deploy(ns, "ignored", 0, mode_label("Ignore")),
        deploy(ns, "misspelt", 0, mode_label("ignore")),
        deploy(ns, "own", 0, json!({})),
    )?;
    let own = ns.create(&saa("own").with(json!({"spec": {"mode": "Recommend"}}))).await?;
    wait_for("dead and misspelt to be counted", async || {
        ensure!(operator.metric(UNENROLLED_DEAD).await? == 2.0);
        Ok(())
    })
    .await?;

    ns.patch(NAMESPACE, &ns.name, mode_label("Repair")).await?;
    ns.wait_for_replicas("dead", 4).await?;
    deploy(ns, "later", 0, json!({})).await?;
    ns.wait_for_replicas("later", 4).await?;
    let analysis = json!({"spec": {"analysis": {"minDuration": "2s"}}});
    ns.patch(SAA, &enrolled("diluted"), analysis).await?;
    let is_diluted = |object: &Value| object["status"]["verdict"] == "Diluted";
    ns.wait_until(SAA, &enrolled("diluted"), "diluted", is_diluted).await?;
    metrics_hold(ns, "diluted", "pod cpu 80%").await?;

    wait_for_objects(ns, &["dead.deployment", "diluted.deployment", "later.deployment", "own"])
        .await?;
    for name in ["diluted", "ignored", "misspelt", "own"] {
        assert_eq!(metrics_of(&ns.get(HPA, name).await?), "pod cpu 80%");
        assert_eq!(ns.replicas(name).await?, 3);
    }
    assert_eq!(ns.get(SAA, "own").await?["spec"], own["spec"]);
    assert!(wait_for_event(ns, HPA, "InvalidModeLabel").await?.contains("\"ignore\""));
    assert_eq!(operator.metric(UNENROLLED_DEAD).await?, 1.0);
    let dead = r#"{mode="Recommend",cause="MissingRequest",container_name="fluent-bit",namespace="#;
    assert_eq!(operator.metric(&format!("sidecar_hpa_problem{dead}")).await?, 1.0);

    // The declared metrics are still dead, so ours stay.
    ns.patch(NAMESPACE, &ns.name, mode_label(Value::Null)).await?;
    wait_for_objects(ns, &["own"]).await?;
    assert!(wait_for_event(ns, HPA, "MetricsKept").await?.contains("fluent-bit"));
    ns.set_load("dead", 6.0 * 800.0);
    ns.wait_for_replicas("dead", 6).await
}

async fn taking_the_label_away_finishes_a_rename_and_restores_what_works(
    ns: &Namespace,
) -> Result<()> {
    let _operator = ns.start_operator().await?;
    let (object, declared) = (enrolled(NAME), shop::hpa_manifest(&[container_cpu("app", 75)]));
    shop::deploy(ns).await?;
    ns.create(&declared).await?;
    ns.patch(DEPLOYMENT, NAME, mode_label("Apply")).await?;
    let uid = wait_until_ready(ns, &object).await?["metadata"]["uid"].take();

    ns.delete(HPA, NAME).await?;
    wait_for_reason(ns, &object, "Stalled", "HPANotFound").await?;
    ns.create(&declared).await?;
    let kept = wait_until_ready(ns, &object).await?;
    assert!(kept["metadata"]["uid"] == uid && kept["status"]["history"].is_string());

    shop::rename_halfway(ns).await?;
    wait_for_metrics(ns, NAME, DURING).await?;
    ns.patch(DEPLOYMENT, NAME, mode_label(Value::Null)).await?;
    metrics_hold(ns, NAME, DURING).await?;
    shop::finish_rollout(ns).await?;
    wait_for_objects(ns, &[]).await?;
    assert!(
        wait_until_disowned(ns, NAME, AFTER).await?["metadata"]["annotations"][STATE].is_null()
    );

    ns.apply(&shop::hpa_manifest(&[pod_cpu(60)]).with(mode_label("Apply"))).await?;
    wait_until_ready(ns, &object).await?;
    ns.patch(SAA, &object, json!({"spec": {"strategy": "ContainerResource"}})).await?;
    wait_for_metrics(ns, NAME, "api cpu 60%").await?;
    ns.patch(HPA, NAME, mode_label("Ignore")).await?;
    wait_for_objects(ns, &[]).await?;
    assert_eq!(metrics_of(&ns.get(HPA, NAME).await?), "pod cpu 60%");
    shop::scales_up(ns).await
}

async fn the_default_mode_with_a_selector_and_a_users_object(ns: &Namespace) -> Result<()> {
    let shard = json!({"metadata": {"labels": {"shard": "a"}}});
    let _operator =
        ns.operator().args(&["--default-mode=Recommend", "--selector=shard=a"]).start().await?;
    tokio::try_join!(shop::deploy(ns), deploy(ns, "other", 0, json!({})))?;
    ns.create(&shop::hpa_manifest(&[container_cpu("app", 75)]).with(shard.clone())).await?;
    assert_eq!(wait_until_ready(ns, &enrolled(NAME)).await?["spec"]["mode"], "Recommend");

    ns.create(&saa(NAME).with(shard)).await?;
    wait_for_objects(ns, &[NAME]).await?;
    wait_until_ready(ns, NAME).await?;
    metrics_hold(ns, NAME, BEFORE).await
}
