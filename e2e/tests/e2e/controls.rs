//! The ways to stop, undo and divide the operator's work.

use anyhow::{Result, ensure};
use e2e::lab::*;
use e2e::shop::{self, AFTER, BEFORE, DURING, NAME};
use serde_json::{Value, json};

use crate::harness::{Test, test};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_pause_on_either_object_stops_every_write),
        test!(a_dry_run_reports_and_writes_no_hpa),
        test!(a_dry_run_beside_the_operator_does_not_chase_it),
        test!(strategy_resource_undoes_a_migration),
        test!(deletion_finishes_a_rename_and_then_lets_go),
        test!(release_works_without_the_operator),
        test!(nothing_is_written_at_rest),
        test!(migrations_are_paced_and_renames_are_not),
        test!(instances_share_a_namespace_by_selector),
    ]
}

async fn a_pause_on_either_object_stops_every_write(ns: &Namespace) -> Result<()> {
    let proxy = Proxy::start(ns).await?;
    let _operator = ns.operator().through(&proxy).start().await?;
    shop::migrated(ns).await?;
    for (kind, from, to) in [(SAA, "app", "api"), (HPA, "api", "server")] {
        let pause =
            |value: Value| json!({"metadata": {"annotations": {"sidecar-hpa.dev/paused": value}}});
        wait_until_disowned(ns, NAME, &format!("{from} cpu 75%")).await?;
        ns.patch(kind, NAME, pause(json!("true"))).await?;
        wait_for_reason(ns, NAME, "Paused", "Annotated").await?;
        let writes = proxy.requests(Request::writes_hpa).len();
        ns.rename_container(NAME, from, to).await?;
        ns.wait_until(SAA, NAME, "the rename is seen", |object| {
            object["status"]["appContainer"] == to
        })
        .await?;
        ns.wait_for_reads(Reader::Operator, 2).await?;
        assert_eq!(proxy.requests(Request::writes_hpa).len(), writes);
        ns.patch(kind, NAME, pause(Value::Null)).await?;
    }
    wait_for_metrics(ns, NAME, "server cpu 75%").await?;
    shop::scales_up(ns).await
}

async fn a_dry_run_reports_and_writes_no_hpa(ns: &Namespace) -> Result<()> {
    donate_api::deploy(ns, 0).await?;
    ns.deploy(&deployment("web", 1, &shop::containers())).await?;
    ns.create(&saa(donate_api::NAME)).await?;
    ns.create(&saa("web").with(json!({"spec": {"hpaTemplate": {"maxReplicas": 3}}}))).await?;
    let proxy = Proxy::start(ns).await?;
    let operator =
        ns.operator().through(&proxy).args(&["--dry-run", "--log-format=json"]).start().await?;

    let message = wait_for_reason(ns, donate_api::NAME, "Ready", "DeadHPA").await?;
    assert!(message.contains("Without --dry-run the HPA would get app cpu 80%"), "{message}");
    ns.wait_for_reads(Reader::Operator, 2).await?;
    assert_eq!(proxy.requests(Request::writes_hpa).len(), 0);
    let lines =
        operator.log().lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let told = |line: &&Value| line["message"] == "dry run: the HPA would scale on app cpu 80%";
    assert_eq!(lines.iter().filter(told).count(), 1);
    Ok(())
}

async fn a_dry_run_beside_the_operator_does_not_chase_it(ns: &Namespace) -> Result<()> {
    let operator = ns.start_operator().await?;
    shop::migrated(ns).await?;
    let dry_run = ns.operator().args(&["--dry-run"]).start().await?;
    shop::rename_halfway(ns).await?;
    let state = wait_for_metrics(ns, NAME, DURING).await?["metadata"]["annotations"][STATE].take();
    ns.wait_for_reads(Reader::Operator, 6).await?;

    let writes = async || {
        let name = "sidecar_hpa_status_writes_total";
        anyhow::Ok([operator.metric(name).await?, dry_run.metric(name).await?])
    };
    let before = writes().await?;
    ns.wait_for_reads(Reader::Operator, 8).await?;
    assert_eq!(writes().await?, before);
    assert!(before[1] <= 3.0, "the dry run wrote {} times", before[1]);
    assert_eq!(ns.get(SAA, NAME).await?["status"]["state"], state);
    wait_for_reason(ns, NAME, "Ready", "Renaming").await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    shop::scales_up(ns).await
}

async fn strategy_resource_undoes_a_migration(ns: &Namespace) -> Result<()> {
    let _operator = ns.start_operator().await?;
    shop::migrated(ns).await?;
    let spec =
        json!({"targetCPUUtilization": 60, "sidecars": [{"name": "proxy", "guard": "Always"}]});
    ns.patch(SAA, NAME, json!({"spec": spec})).await?;
    wait_for_metrics(ns, NAME, "app cpu 60%, proxy cpu 800m").await?;

    ns.patch(SAA, NAME, json!({"spec": {"strategy": "Resource"}})).await?;
    let hpa = wait_until_disowned(ns, NAME, "pod cpu 75%").await?;
    assert!(hpa["metadata"]["annotations"][STATE].is_null());
    wait_for_event(ns, HPA, "MigrationUndone").await?;
    shop::scales_down(ns).await
}

async fn deletion_finishes_a_rename_and_then_lets_go(ns: &Namespace) -> Result<()> {
    let mut operator = ns.start_operator().await?;
    shop::migrated(ns).await?;
    shop::rename_halfway(ns).await?;
    wait_for_metrics(ns, NAME, DURING).await?;
    ns.kubectl(&["delete", "saa", NAME]).await?;
    operator.restart().await?;
    shop::finish_rollout(ns).await?;
    wait_until_disowned(ns, NAME, AFTER).await?;
    shop::scales_up(ns).await?;

    ns.apply(&shop::hpa_manifest(&[pod_cpu(75)])).await?;
    ns.holds_for(Reader::HpaController, 3, async || {
        ensure!(metrics_of(&ns.get(HPA, NAME).await?) == "pod cpu 75%");
        Ok(())
    })
    .await
}

async fn release_works_without_the_operator(ns: &Namespace) -> Result<()> {
    let mut operator = ns.start_operator().await?;
    shop::migrated(ns).await?;
    shop::rename_halfway(ns).await?;
    let bridged = wait_until_disowned(ns, NAME, DURING).await?;
    operator.terminate().await?;
    ns.delete(SAA, NAME).await?;
    shop::finish_rollout(ns).await?;
    ns.kubectl(&["rollout", "status", "deployment/shop"]).await?;

    for (flags, metrics) in [(&[][..], AFTER), (&["--restore"], "pod cpu 75%")] {
        let as_left = json!({"metadata": {"annotations": bridged["metadata"]["annotations"]}, "spec": bridged["spec"]});
        ns.patch(HPA, NAME, as_left).await?;
        let output = ns.sidecar_hpa(&["release", NAME])?.args(flags).run().await?;
        assert!(output.contains(&format!("shop: scales on {metrics}")), "{output}");
        assert!(
            wait_until_disowned(ns, NAME, metrics).await?["metadata"]["annotations"][STATE]
                .is_null()
        );
    }
    shop::scales_down(ns).await?;
    assert!(ns.sidecar_hpa(&["release", NAME])?.run().await?.starts_with("Nothing to release"));
    let outcome = ns.sidecar_hpa(&["release", "shoe"])?.outcome("").await?;
    assert!(outcome.code == Some(2) && outcome.stderr.contains("no HPA \"shoe\""), "{outcome:?}");
    Ok(())
}

async fn nothing_is_written_at_rest(ns: &Namespace) -> Result<()> {
    let proxy = Proxy::start(ns).await?;
    let mut operator = ns.operator().through(&proxy).start().await?;
    shop::migrated(ns).await?;
    wait_for_event(ns, HPA, "Migrated").await?;
    ns.wait_for_reads(Reader::Operator, 2).await?;
    let writes = || proxy.requests(|request| request.method != "GET").len();
    let before = writes();
    ns.wait_for_reads(Reader::Operator, 3).await?;
    operator.restart().await?;
    ns.wait_for_reads(Reader::Operator, 3).await?;
    assert_eq!(writes(), before, "{:#?}", proxy.requests(|request| request.method != "GET").last());
    Ok(())
}

async fn migrations_are_paced_and_renames_are_not(ns: &Namespace) -> Result<()> {
    let _operator = ns.operator().args(&["--migrations-per-minute=1"]).start().await?;
    shop::migrated(ns).await?;
    donate_api::deploy(ns, 0).await?;
    ns.create(&saa(donate_api::NAME)).await?;
    ns.wait_until(SAA, donate_api::NAME, "queued", |object| {
        condition(object, "Reconciling")["message"].to_string().contains("--migrations-per-minute")
    })
    .await?;

    ns.rename_container(NAME, "app", "api").await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    assert_eq!(metrics_of(&ns.get(HPA, donate_api::NAME).await?), "pod cpu 80%");
    ns.wait_for_replicas(donate_api::NAME, 8).await
}

async fn instances_share_a_namespace_by_selector(ns: &Namespace) -> Result<()> {
    let shard = |name: &str| json!({"metadata": {"labels": {"shard": name}}});
    let a = ns.operator().args(&["--selector=shard=a"]).start().await?;
    let b = ns.operator().args(&["--selector=shard in (b)"]).start().await?;
    let writes = async |operator: &Operator| operator.metric("sidecar_hpa_hpa_writes_total").await;
    shop::deploy(ns).await?;
    ns.create(&shop::hpa_manifest(&[pod_cpu(75)])).await?;
    ns.create(&shop::autoscaling().with(shard("a"))).await?;
    wait_for_metrics(ns, NAME, BEFORE).await?;
    shop::wait_until_measured(ns).await?;
    shop::rename_halfway(ns).await?;
    wait_until_disowned(ns, NAME, DURING).await?;
    assert_eq!(writes(&b).await?, 0.0);

    ns.patch(SAA, NAME, shard("b")).await?;
    wait_for("the second instance to take it", async || {
        ensure!(
            b.metric("sidecar_hpa_autoscalings").await? == 1.0
                && a.metric("sidecar_hpa_autoscalings").await? == 0.0
        );
        Ok(())
    })
    .await?;
    let before = writes(&a).await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    assert_eq!(writes(&a).await?, before);
    Ok(())
}
