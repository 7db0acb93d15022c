//! The chart's admission policy: applying the manifest in Git again changes nothing, and an edit does.

use anyhow::{Result, ensure};
use e2e::generated::{CHART, RELEASE};
use e2e::lab::*;
use e2e::repository_path;
use e2e::shop::{self, AFTER, BEFORE, NAME};
use e2e::tools::{HELM_3, HELM_4, Tool};
use serde_json::{Value, json};
use sidecar_hpa::api::PAUSED_ANNOTATION;

use crate::harness::{Test, test};
use crate::support::*;

const DECLARED: &str = "pod cpu 75%";
const REWRITE: &str = "sidecar-hpa.dev/rewrite";
const WRITES: &str = "sidecar_hpa_hpa_writes_total";

pub fn tests() -> Vec<Test> {
    vec![
        test!(applying_again_is_no_drift_even_in_mid_rename),
        test!(a_dead_hpa_is_mended_under_constant_applies),
        test!(every_edit_goes_through),
        Test::new("helm_3_rolls_back", async |ns| roll_back(ns, HELM_3).await),
        Test::new("helm_4_rolls_back", async |ns| roll_back(ns, HELM_4).await),
        test!(pause_undo_and_deletion_end_it),
        test!(nothing_is_locked_in_while_the_operator_is_down),
        test!(it_comes_and_goes_with_the_release).in_empty_lab(),
    ]
}

fn manifest(percent: u32) -> Value {
    shop::hpa_manifest(&[pod_cpu(percent)])
}

/// Installs the policy that the chart renders for this API server, bound to the test's namespace only.
async fn install_policy(ns: &Namespace) -> Result<()> {
    let mut helm = ns.tool(HELM_4).await?;
    helm.args(["template", &ns.name, "--dry-run=server", "--set=crd.install=false"]);
    helm.arg("--show-only=templates/policy.yaml").arg(repository_path(CHART));
    let mut objects = parse_yaml(&helm.run().await?)?;
    objects[1]["spec"]["matchResources"] =
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    kubectl_with(ns, &["create"], &list).await?;

    // The API server takes up a new policy within a second or so.
    let annotations = json!({REWRITE: "cpu=75% -> app/cpu=75%"});
    let probe = hpa("probe", 1, 2, &[container_cpu("app", 75)]);
    ns.apply(&probe.with(json!({"metadata": {"annotations": annotations}}))).await?;
    wait_for_drift(ns, &hpa("probe", 1, 2, &[pod_cpu(75)]), false).await?;
    ns.delete(HPA, "probe").await
}

/// Waits until the dry run by which Flux and Argo CD look for drift finds some, or none.
async fn wait_for_drift(ns: &Namespace, manifest: &Value, drifts: bool) -> Result<()> {
    wait_for(&format!("drift to be {drifts}"), async || {
        let mut kubectl = ns.kubectl_command().await?;
        kubectl.args(["diff", "--server-side", "--force-conflicts", "--field-manager=lab", "-f-"]);
        let diff = kubectl.outcome(&manifest.to_string()).await?;
        ensure!(diff.code == Some(drifts.into()), "last seen: {diff:?}");
        Ok(())
    })
    .await
}

async fn start(ns: &Namespace) -> Result<Operator> {
    tokio::try_join!(install_policy(ns), shop::deploy(ns))?;
    ns.create(&shop::autoscaling()).await?;
    ns.start_operator().await
}

/// Applies a manifest that must get through to the HPA, and waits until it is migrated and held again.
async fn declare(ns: &Namespace, manifest: &Value, migrated: &str) -> Result<()> {
    assert_eq!(metrics_of(&ns.apply(manifest).await?), metrics_of(manifest));
    wait_for_metrics(ns, NAME, migrated).await?;
    wait_for_drift(ns, manifest, false).await
}

async fn repairs(operator: &Operator) -> Result<f64> {
    operator.metric(&format!(r#"{WRITES}{{reason="Repaired"}}"#)).await
}

async fn wait_until_let_go(ns: &Namespace, metrics: &str) -> Result<()> {
    let is_let_go = |hpa: &Value| {
        hpa["metadata"]["annotations"][REWRITE].is_null() && metrics_of(hpa) == metrics
    };
    ns.wait_until(HPA, NAME, &format!("{metrics}, unannotated"), is_let_go).await.map(drop)
}

async fn applying_again_is_no_drift_even_in_mid_rename(ns: &Namespace) -> Result<()> {
    let operator = start(ns).await?;
    declare(ns, &manifest(75), BEFORE).await?;
    shop::wait_until_measured(ns).await?;

    let writes = operator.metric(WRITES).await?;
    for _ in 0..100 {
        assert_eq!(metrics_of(&ns.apply(&manifest(75)).await?), BEFORE);
    }
    metrics_hold(ns, NAME, BEFORE).await?;
    assert_eq!(operator.metric(WRITES).await?, writes);

    shop::rename_halfway(ns).await?;
    wait_for_drift(ns, &manifest(75), false).await?;
    ns.set_load(NAME, 2.0 * shop::LOAD);
    wait_for("the half-renamed workload to scale up", async || {
        let metrics = metrics_of(&ns.apply(&manifest(75)).await?);
        assert!(metrics.contains("app cpu") && metrics.contains("api cpu"), "{metrics}");
        ensure!(ns.replicas(NAME).await? >= 12);
        Ok(())
    })
    .await?;

    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    wait_for_drift(ns, &manifest(75), false).await?;
    assert_eq!(repairs(&operator).await?, 0.0);
    Ok(())
}

/// The HPA's status still shows the old failure when the first apply after the migration arrives.
async fn a_dead_hpa_is_mended_under_constant_applies(ns: &Namespace) -> Result<()> {
    let name = donate_api::NAME;
    tokio::try_join!(install_policy(ns), donate_api::deploy(ns, 0))?;
    let is_dead = |hpa: &Value| condition(hpa, "ScalingActive")["status"] == "False";
    ns.wait_until(HPA, name, "dead", is_dead).await?;
    let manifest = hpa(name, 3, 20, &[pod_cpu(80)]);
    let operator = ns.start_operator().await?;
    ns.create(&saa(name)).await?;

    wait_for("8 replicas", async || {
        ns.apply(&manifest).await?;
        ensure!(ns.replicas(name).await? == 8);
        Ok(())
    })
    .await?;
    assert_eq!(repairs(&operator).await?, 0.0);
    Ok(())
}

async fn every_edit_goes_through(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    let with_memory = |percent, value: &str| {
        let target = json!({"type": "AverageValue", "averageValue": value});
        let memory = json!({"type": "Resource", "resource": {"name": "memory", "target": target}});
        shop::hpa_manifest(&[pod_cpu(percent), memory])
    };
    declare(ns, &with_memory(75, "1Ti"), "app cpu 75%, pod memory 1Ti").await?;
    declare(ns, &with_memory(80, "1Ti"), "app cpu 80%, pod memory 1Ti").await?;
    declare(ns, &with_memory(80, "2Ti"), "app cpu 80%, pod memory 2Ti").await?;
    // Another spelling of the same quantity is no edit.
    wait_for_drift(ns, &with_memory(80, "2048Gi"), false).await?;

    let target = json!({"type": "Value", "value": "30"});
    let queue =
        json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": target}});
    declare(ns, &shop::hpa_manifest(&[pod_cpu(75), queue]), "app cpu 75%, External queue").await?;
    declare(ns, &manifest(75), BEFORE).await?;

    let bounded = manifest(75).with(json!({"spec": {"maxReplicas": 11}}));
    let replaced: Value =
        serde_json::from_str(&kubectl_with(ns, &["replace", "-o=json"], &bounded).await?)?;
    assert_eq!(metrics_of(&replaced), BEFORE);
    assert_eq!(replaced["spec"]["maxReplicas"], 11);
    for annotation in [STATE, REWRITE] {
        assert!(replaced["metadata"]["annotations"][annotation].is_string(), "{annotation}");
    }

    // The policy lets autoscaling/v1 pass, and the operator migrates it as it does without one.
    for percent in [75, 50] {
        let spec = json!({"metrics": null, "targetCPUUtilizationPercentage": percent});
        let v1 = bounded.clone().with(json!({"apiVersion": "autoscaling/v1", "spec": spec}));
        kubectl_with(ns, &["apply"], &v1).await?;
        wait_for_metrics(ns, NAME, &format!("app cpu {percent}%")).await?;
    }
    ns.wait_for_replicas(NAME, 11).await
}

async fn roll_back(ns: &Namespace, helm: Tool<'static>) -> Result<()> {
    let operator = start(ns).await?;
    write_hpa_chart(ns)?;
    for (command, percent) in [
        ("install shop chart --set percent=75", 75),
        ("upgrade shop chart --set percent=75", 75),
        ("rollback shop 1", 75),
        ("upgrade shop chart --set percent=50", 50),
        ("rollback shop 1", 75),
    ] {
        ns.tool(helm).await?.args(command.split(' ')).run().await?;
        wait_until_disowned(ns, NAME, &format!("app cpu {percent}%")).await?;
        shop::wait_for_replicas_in(ns, if percent == 50 { 11..=12 } else { 7..=8 }).await?;
    }
    assert_eq!(repairs(&operator).await?, 0.0);
    Ok(())
}

async fn pause_undo_and_deletion_end_it(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    declare(ns, &manifest(75), BEFORE).await?;
    let set_spec = async |spec| ns.patch(SAA, NAME, json!({"spec": spec})).await;
    let set_paused = async |paused: Value| {
        ns.patch(SAA, NAME, json!({"metadata": {"annotations": {PAUSED_ANNOTATION: paused}}})).await
    };

    set_paused("true".into()).await?;
    wait_until_let_go(ns, BEFORE).await?;
    assert_eq!(metrics_of(&ns.apply(&manifest(75)).await?), DECLARED);
    set_paused(Value::Null).await?;
    wait_for_metrics(ns, NAME, BEFORE).await?;
    wait_for_drift(ns, &manifest(75), false).await?;

    set_spec(json!({"strategy": "Resource"})).await?;
    wait_until_let_go(ns, DECLARED).await?;
    set_spec(json!({"strategy": "ContainerResource"})).await?;
    wait_for_metrics(ns, NAME, BEFORE).await?;
    wait_for_drift(ns, &manifest(75), false).await?;

    ns.delete(SAA, NAME).await?;
    wait_until_let_go(ns, BEFORE).await?;
    assert_eq!(metrics_of(&ns.apply(&manifest(75)).await?), DECLARED);
    Ok(())
}

async fn nothing_is_locked_in_while_the_operator_is_down(ns: &Namespace) -> Result<()> {
    let mut operator = start(ns).await?;
    declare(ns, &manifest(75), BEFORE).await?;
    shop::wait_until_measured(ns).await?;
    operator.terminate().await?;
    let migrated = ns.get(HPA, NAME).await?;
    let migrate_by_hand = async || {
        let metadata = json!({"annotations": migrated["metadata"]["annotations"]});
        let spec = json!({"metrics": migrated["spec"]["metrics"]});
        ns.patch(HPA, NAME, json!({"metadata": metadata, "spec": spec})).await?;
        wait_for_drift(ns, &manifest(75), false).await
    };

    let paused = json!({"metadata": {"annotations": {PAUSED_ANNOTATION: "true"}}});
    assert_eq!(metrics_of(&ns.apply(&manifest(75).with(paused)).await?), DECLARED);
    ns.apply(&manifest(75)).await?;
    migrate_by_hand().await?;

    // After an edit the annotation is out of date, and must not hold that edit against the next.
    ns.patch(HPA, NAME, json!({"spec": {"metrics": [container_cpu("app", 80)]}})).await?;
    assert_eq!(metrics_of(&ns.apply(&manifest(75)).await?), DECLARED);
    migrate_by_hand().await?;

    ns.sidecar_hpa(&["release", NAME, "--restore"])?.run().await?;
    wait_until_let_go(ns, DECLARED).await?;
    migrate_by_hand().await?;

    ns.rename_container(NAME, "app", "api").await?;
    let has_died = |hpa: &Value| {
        condition(hpa, "ScalingActive")["reason"] == "FailedGetContainerResourceMetric"
    };
    ns.wait_until(HPA, NAME, "dead", has_died).await?;
    assert_eq!(metrics_of(&ns.apply(&manifest(75)).await?), DECLARED);
    shop::scales_up(ns).await
}

async fn it_comes_and_goes_with_the_release(ns: &Namespace) -> Result<()> {
    let chart = repository_path(CHART).display().to_string();
    let helm = async |arguments: &[&str]| ns.tool(HELM_4).await?.args(arguments).run().await;
    helm(&["install", RELEASE, &chart, "--wait"]).await?;
    let _operator = ns.start_operator().await?;
    shop::deploy(ns).await?;
    ns.create(&shop::autoscaling()).await?;
    declare(ns, &manifest(75), BEFORE).await?;

    for (value, drifts) in [("false", true), ("true", false)] {
        helm(&["upgrade", RELEASE, &chart, &format!("--set=admissionPolicy.enabled={value}")])
            .await?;
        wait_for_drift(ns, &manifest(75), drifts).await?;
    }
    helm(&["uninstall", RELEASE]).await?;
    wait_for_drift(ns, &manifest(75), true).await?;
    assert_eq!(metrics_of(&ns.apply(&manifest(75)).await?), DECLARED);
    Ok(())
}
