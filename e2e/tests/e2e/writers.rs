//! Other writers of the HPA, with the real programs. No command may fail and no edit be lost.

use anyhow::{Result, ensure};
use e2e::lab::*;
use e2e::shop::{self, BEFORE, DURING, NAME};
use e2e::tools::{self, Tool};
use serde_json::{Value, json};

use crate::harness::{Test, test};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("helm_3_upgrades_and_rolls_back", async |ns| helm(ns, tools::HELM_3).await),
        Test::new("helm_4_upgrades_and_rolls_back", async |ns| helm(ns, tools::HELM_4).await),
        Test::new("client_side_apply", async |ns| reapply(ns, &["apply"]).await),
        Test::new("server_side_apply", async |ns| reapply(ns, &["apply", "--server-side"]).await),
        Test::new("replace", async |ns| reapply(ns, &["replace"]).await),
        test!(renames_by_helm_4_never_conflict),
        test!(an_apply_keeps_every_field_and_two_appliers_do_not_conflict),
        test!(an_autoscaling_v1_manifest),
        test!(edits_are_kept_even_in_the_middle_of_a_rename),
        test!(a_self_healing_loop_is_named_and_not_fought),
        test!(a_manifest_without_metrics_does_not_drift),
        test!(an_owned_hpa_is_left_alone),
    ]
}

fn manifest(percent: u32) -> Value {
    shop::hpa_manifest(&[pod_cpu(percent)])
}

async fn start(ns: &Namespace) -> Result<Operator> {
    shop::deploy(ns).await?;
    ns.create(&shop::autoscaling()).await?;
    ns.start_operator().await
}

async fn helm(ns: &Namespace, helm: Tool<'static>) -> Result<()> {
    let _operator = start(ns).await?;
    write_hpa_chart(ns)?;
    for (command, percent) in [
        ("install shop chart --set percent=75", 75),
        ("upgrade shop chart --set percent=75", 75),
        ("upgrade shop chart --set percent=50", 50),
        ("rollback shop 1", 75),
    ] {
        ns.tool(helm).await?.args(command.split(' ')).run().await?;
        wait_until_disowned(ns, NAME, &format!("app cpu {percent}%")).await?;
        shop::wait_for_replicas_in(ns, if percent == 50 { 11..=12 } else { 7..=8 }).await?;
    }
    Ok(())
}

/// `HELM_RENAMES` sets how many.
async fn renames_by_helm_4_never_conflict(ns: &Namespace) -> Result<()> {
    let renames = std::env::var("HELM_RENAMES").map_or(Ok(4), |count| count.parse())?;
    let proxy = Proxy::start(ns).await?;
    let _operator = ns.operator().through(&proxy).start().await?;
    shop::start_load(ns);
    ns.create(&shop::autoscaling()).await?;
    let [app, sidecar] = shop::containers();
    let containers = [app.with(json!({"name": "{{ .Values.app }}"})), sidecar];
    let workload = deployment(NAME, 0, &containers).with(json!({"spec": {"replicas": null}}));
    write_hpa_chart(ns)?;
    ns.write_file("chart/templates/deployment.yaml", format!("# The workload\n{workload}"))?;

    for round in 0..=renames {
        let command = format!("upgrade --install shop chart --set percent=75,app=app-{round}");
        ns.tool(tools::HELM_4).await?.args(command.split(' ')).run().await?;
        wait_for_metrics(ns, NAME, &format!("app-{round} cpu 75%")).await?;
    }
    let as_us = proxy.requests(|request| {
        request.writes_hpa()
            && !request.body["spec"].is_null()
            && !request.query.contains("fieldManager=helm")
    });
    assert!(as_us.is_empty(), "Helm would conflict with {as_us:?}");
    shop::scales_up(ns).await
}

async fn an_apply_keeps_every_field_and_two_appliers_do_not_conflict(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    let apply = async |manager: &str, object: &Value| {
        kubectl_with(ns, &["apply", "--server-side", "--field-manager", manager], object).await
    };
    let whole = manifest(75).with(json!({
        "metadata": {"labels": {"team": "web"}, "annotations": {"note": "kept"}},
        "spec": {"behavior": {"scaleUp": {"policies": [{"type": "Pods", "value": 9, "periodSeconds": 1}]}}},
    }));
    apply("first", &whole).await?;
    let mut hpa = wait_until_disowned(ns, NAME, BEFORE).await?;
    hpa["spec"]["metrics"] = whole["spec"]["metrics"].clone();
    assert_eq!(hpa.clone().with(whole.clone()), hpa, "every field of the manifest is still there");

    let pause =
        |value: Value| json!({"metadata": {"annotations": {"sidecar-hpa.dev/paused": value}}});
    ns.patch(SAA, NAME, pause(json!("true"))).await?;
    wait_for_reason(ns, NAME, "Paused", "Annotated").await?;
    apply("first", &whole).await?;
    apply("second", &whole).await?;
    ns.patch(SAA, NAME, pause(Value::Null)).await?;
    wait_until_disowned(ns, NAME, BEFORE).await?;
    apply("second", &whole).await?;
    shop::scales_up(ns).await
}

async fn reapply(ns: &Namespace, command: &[&str]) -> Result<()> {
    let _operator = start(ns).await?;
    kubectl_with(ns, if command == ["replace"] { &["create"] } else { command }, &manifest(75))
        .await?;
    wait_until_disowned(ns, NAME, BEFORE).await?;
    shop::wait_until_measured(ns).await?;

    kubectl_with(ns, command, &manifest(75)).await?;
    wait_for_event(ns, HPA, "Repaired").await?;
    wait_until_disowned(ns, NAME, BEFORE).await?;

    kubectl_with(ns, command, &manifest(50).with(json!({"spec": {"maxReplicas": 11}}))).await?;
    wait_until_disowned(ns, NAME, "app cpu 50%").await?;
    ns.wait_for_replicas(NAME, 11).await
}

async fn an_autoscaling_v1_manifest(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    let v1 = |percent: u32| {
        let spec = json!({"metrics": null, "targetCPUUtilizationPercentage": percent});
        manifest(0).with(json!({"apiVersion": "autoscaling/v1", "spec": spec}))
    };
    for (command, percent) in [
        (&["apply"][..], 75),
        (&["apply"], 75),
        (&["apply"], 60),
        (&["apply", "--server-side"], 70),
        (&["apply", "--server-side"], 50),
    ] {
        kubectl_with(ns, command, &v1(percent)).await?;
        wait_until_disowned(ns, NAME, &format!("app cpu {percent}%")).await?;
    }
    shop::wait_for_replicas_in(ns, 11..=12).await
}

async fn edits_are_kept_even_in_the_middle_of_a_rename(ns: &Namespace) -> Result<()> {
    let _operator = ns.start_operator().await?;
    shop::migrated(ns).await?;
    let edit = async |script: &str| {
        let editor = ns.write_file(
            "editor.sh",
            format!("sed '{script}' \"$1\" > edited && cat edited > \"$1\""),
        )?;
        let mut kubectl = ns.kubectl_command().await?;
        kubectl
            .env("KUBE_EDITOR", format!("sh {}", editor.display()))
            .args(["edit", "hpa", NAME])
            .run()
            .await
    };
    edit("s/averageUtilization: 75$/averageUtilization: 80/").await?;
    metrics_hold(ns, NAME, "app cpu 80%").await?;

    shop::rename_halfway(ns).await?;
    wait_until_disowned(ns, NAME, "app cpu 800m, api cpu 800m, pod cpu 843m").await?;
    edit("s/averageValue: 800m$/averageValue: 750m/").await?;
    wait_for_metrics(ns, NAME, DURING).await?;
    let memory = json!({"type": "Resource", "resource": {"name": "memory", "target": {"type": "AverageValue", "averageValue": "1Ti"}}});
    let append = json!([{"op": "add", "path": "/spec/metrics/-", "value": memory}]).to_string();
    ns.kubectl(&["patch", "hpa", NAME, "--type=json", "-p", &append]).await?;

    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, "api cpu 75%, pod memory 1Ti").await?;
    ns.patch(SAA, NAME, json!({"spec": {"strategy": "Resource"}})).await?;
    wait_for_metrics(ns, NAME, "pod cpu 75%, pod memory 1Ti").await.map(drop)
}

const AS_ARGO_CD: &[&str] =
    &["apply", "--server-side", "--force-conflicts", "--field-manager=argocd-controller"];

async fn a_self_healing_loop_is_named_and_not_fought(ns: &Namespace) -> Result<()> {
    let operator = start(ns).await?;
    kubectl_with(ns, AS_ARGO_CD, &manifest(75)).await?;
    let message = wait_for("the contest to be reported", async || {
        if metrics_of(&ns.get(HPA, NAME).await?) != "pod cpu 75%" {
            kubectl_with(ns, AS_ARGO_CD, &manifest(75)).await?;
        }
        let object = ns.get(SAA, NAME).await?;
        Ok(condition(&object, "Contested")["message"]
            .as_str()
            .ok_or(anyhow::anyhow!("not yet"))?
            .to_owned())
    })
    .await?;
    assert!(
        message.contains("argocd-controller") && message.contains("ignoreDifferences"),
        "{message}"
    );
    assert_eq!(operator.metric(r#"sidecar_hpa_hpa_writes_total{reason="Repaired"}"#).await?, 2.0);
    assert!(operator.get("/metrics").await?.contains(r#"name="shop",problem="Contested"} 1"#));
    metrics_hold(ns, NAME, "pod cpu 75%").await?;

    let recommended = ns.get(SAA, NAME).await?["status"]["recommendedMetrics"].clone();
    kubectl_with(ns, AS_ARGO_CD, &shop::hpa_manifest(items(&recommended))).await?;
    metrics_hold(ns, NAME, BEFORE).await?;
    assert_eq!(operator.metric(r#"sidecar_hpa_hpa_writes_total{reason="Repaired"}"#).await?, 2.0);
    shop::scales_up(ns).await
}

async fn a_manifest_without_metrics_does_not_drift(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    ns.patch(SAA, NAME, json!({"spec": {"targetCPUUtilization": 75}})).await?;
    let bare = manifest(0).with(json!({"spec": {"metrics": null}}));
    for command in [AS_ARGO_CD, &["apply"]] {
        kubectl_with(ns, command, &bare).await?;
        wait_until_disowned(ns, NAME, BEFORE).await?;
        let applied = kubectl_with(ns, &[command, &["-o=json"]].concat(), &bare).await?;
        ensure!(metrics_of(&serde_json::from_str(&applied)?) == BEFORE, "{command:?} drifted");
        ns.delete(HPA, NAME).await?;
    }
    Ok(())
}

async fn an_owned_hpa_is_left_alone(ns: &Namespace) -> Result<()> {
    let proxy = Proxy::start(ns).await?;
    let _operator = ns.operator().through(&proxy).start().await?;
    shop::start_load(ns);
    for (name, kind, advice) in [
        (NAME, "ScaledObject", "containerName: app"),
        ("web", "Database", "Give it the metrics app cpu 75%"),
    ] {
        // The garbage collector leaves an object alone whose owner's kind is not installed.
        let owner = json!({"apiVersion": "example.com/v1", "kind": kind, "name": NAME, "uid": "1", "controller": true});
        ns.deploy(&deployment(name, 3, &shop::containers())).await?;
        ns.create(
            &hpa(name, 3, 8, &[pod_cpu(75)])
                .with(json!({"metadata": {"ownerReferences": [owner]}})),
        )
        .await?;
        ns.create(&saa(name).with(json!({"spec": {"strategy": "ContainerResource"}}))).await?;
        wait_for_stall(ns, name, "HPAOwnedElsewhere", &[advice]).await?;
    }
    assert_eq!(proxy.requests(Request::writes_hpa).len(), 0);

    // KEDA and Flagger rest a workload at zero replicas.
    ns.deploy(&deployment("source", 0, &shop::containers())).await?;
    ns.create(&hpa("source", 1, 8, &[pod_cpu(75)])).await?;
    ns.wait_until(HPA, "source", "disabled", |hpa| {
        condition(hpa, "ScalingActive")["status"] == "False"
    })
    .await?;
    ns.create(&saa("source")).await?;
    wait_until_ready(ns, "source").await.map(drop)
}
