//! A target that the user wrote for one thing can be wrong for another.

use anyhow::Result;
use e2e::lab::*;
use serde_json::json;

use super::case::{Setup, busy, container_metric};
use crate::harness::{Test, test};

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_removed_mesh_proxys_target_does_not_move_to_the_app),
        test!(an_app_that_rests_above_its_request_does_not_end_at_max_replicas),
        test!(a_backstop_on_the_app_does_not_replace_the_pods_target),
    ]
}

async fn a_removed_mesh_proxys_target_does_not_move_to_the_app(ns: &Namespace) -> Result<()> {
    let app = container("app", 1000, 0);
    let proxy_target = json!({"type": "AverageValue", "averageValue": "100m"});
    let setup = Setup {
        containers: vec![(app.clone(), busy())],
        injected: Some((container("mesh-proxy", 100, 0), Usage::linear(0.0, 0.1))),
        load: 3000.0,
        replicas: 4,
        metrics: vec![pod_cpu(75), container_metric("mesh-proxy", "cpu", proxy_target)],
        ..Setup::default()
    };
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    case.inject(&[]).await?;
    case.release(&[app]).await?;
    case.wait_for_pods("the rollout", |pods| {
        !pods.iter().any(|pod| pod.has_container("mesh-proxy"))
    })
    .await?;
    case.settles_at(4..=5).await
}

async fn an_app_that_rests_above_its_request_does_not_end_at_max_replicas(
    ns: &Namespace,
) -> Result<()> {
    let containers = vec![
        (container("app", 10, 0), Usage::linear(12.0, 1.0)),
        (container("proxy", 100, 0), Usage::constant(5.0)),
    ];
    let setup = Setup { containers, load: 10.0, metrics: vec![pod_cpu(80)], ..Setup::default() };
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    case.let_operator_measure().await?;
    case.settles_at(2..=2).await
}

async fn a_backstop_on_the_app_does_not_replace_the_pods_target(ns: &Namespace) -> Result<()> {
    let containers = vec![
        (container("app", 1000, 1000), busy().capped_at(1000.0)),
        (container("agent", 700, 0), Usage::constant(3.0)),
    ];
    let metrics = vec![pod_cpu(50), container_cpu("app", 95)];
    let setup = Setup { containers, load: 2400.0, replicas: 3, metrics, ..Setup::default() };
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    case.let_operator_measure().await?;
    // An app at its limit reads 100%, which is within the tolerance of 95%.
    case.set_load(7000.0);
    case.settles_at(8..).await
}
