//! An HPA passes from the operator to its user, or from one version of the operator to the next.

use std::fs;

use anyhow::{Result, ensure};
use e2e::lab::*;
use e2e::repository_path;
use e2e::shop::{self, AFTER, NAME};
use serde_json::{Value, from_str, json};

use super::case::{Setup, busy};
use crate::harness::{Test, test};
use crate::support::{metrics_of, wait_for_metrics, wait_until_ready};

/// What 0.1.0 left on the shop's HPA and in its own object's status, halfway through a rename.
const STORED_BY_0_1_0: &str = "tests/fixtures/mid-rename-0.1.0.json";

pub fn tests() -> Vec<Test> {
    vec![
        test!(restore_does_not_put_dead_metrics_back_unless_forced),
        test!(a_rename_that_0_1_0_began_is_finished),
    ]
}

async fn restore_does_not_put_dead_metrics_back_unless_forced(ns: &Namespace) -> Result<()> {
    let containers =
        vec![(container("app", 1000, 0), busy()), (container("logs", 0, 0), Usage::constant(5.0))];
    let case =
        Setup { containers, load: 1500.0, has_twin: false, ..Setup::default() }.deploy(ns).await?;
    let mut operator = case.start_operator().await?;
    wait_for_metrics(ns, NAME, "app cpu 75%").await?;
    operator.terminate().await?;
    ns.delete(SAA, NAME).await?;
    let restore = async |flags: &[&str]| {
        ns.sidecar_hpa(&["release", NAME, "--restore"])?.args(flags).outcome("").await
    };

    for flags in [&[][..], &["--dry-run"]] {
        let refused = restore(flags).await?;
        let names_the_cause = refused.stderr.contains("logs has no CPU request");
        ensure!(refused.code == Some(2) && names_the_cause, "{refused:?}");
    }
    let planned = restore(&["--force", "--dry-run"]).await?;
    ensure!(planned.code == Some(0) && planned.stdout.contains("would scale on"), "{planned:?}");
    case.set_load(3000.0);
    ns.wait_for_replicas(NAME, 4).await?;

    let forced = restore(&["--force"]).await?;
    ensure!(
        forced.code == Some(0) && forced.stdout.contains("logs has no CPU request"),
        "{forced:?}"
    );
    assert_eq!(metrics_of(&ns.get(HPA, NAME).await?), "pod cpu 75%");
    Ok(())
}

async fn a_rename_that_0_1_0_began_is_finished(ns: &Namespace) -> Result<()> {
    let stored: Value = from_str(&fs::read_to_string(repository_path(STORED_BY_0_1_0))?)?;
    shop::deploy(ns).await?;
    shop::rename_halfway(ns).await?;
    ns.create(&shop::hpa_manifest(&[]).with(stored["hpa"].clone())).await?;
    ns.create(&shop::autoscaling()).await?;
    ns.patch_status(SAA, NAME, json!({"status": stored["status"]})).await?;

    let _operator = ns.start_operator().await?;
    ns.wait_for_reads(Reader::Operator, 2).await?;
    ns.replicas_hold(NAME, 8).await?;
    shop::scales_up(ns).await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    shop::scales_down(ns).await?;

    assert_eq!(wait_until_ready(ns, NAME).await?["status"]["appContainer"], "api");
    assert!(ns.list(EVENT).await?.iter().all(|event| event["reason"] != "HistoryDropped"));
    let declared = ns.sidecar_hpa(&["release", NAME, "--restore", "--dry-run"])?.run().await?;
    ensure!(declared.contains("pod cpu 75%"), "the user's own metric is lost: {declared}");
    Ok(())
}
