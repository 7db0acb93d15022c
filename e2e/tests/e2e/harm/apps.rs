//! Names, images and requests can point at the wrong container.

use anyhow::{Result, ensure};
use e2e::lab::*;
use serde_json::json;

use super::case::{Setup, busy, with_image};
use crate::harness::{Test, test};

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_gateway_with_a_sidecars_name_scales_up_after_a_quiet_spell),
        test!(a_dead_hpa_is_not_repaired_onto_a_front_that_does_little),
        test!(a_repaired_hpa_keeps_the_replicas_that_its_front_needs),
        test!(a_worker_beside_the_web_container_gets_replicas_for_its_backlog),
        test!(the_app_stays_the_app_when_a_cron_takes_over_its_old_image),
    ]
}

async fn a_gateway_with_a_sidecars_name_scales_up_after_a_quiet_spell(
    ns: &Namespace,
) -> Result<()> {
    let containers = vec![
        (container("envoy", 1000, 0), Usage::linear(5.0, 1.0)),
        (container("configmap-reload", 10, 0), Usage::constant(2.0)),
    ];
    let case =
        Setup { name: "envoy", containers, load: 10.0, ..Setup::default() }.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    case.let_operator_measure().await?;
    case.set_load(6000.0);
    case.settles_at(8..=9).await
}

async fn a_dead_hpa_is_not_repaired_onto_a_front_that_does_little(ns: &Namespace) -> Result<()> {
    let containers = vec![
        (container("nginx", 100, 0), Usage::linear(1.0, 0.02)),
        (container("php-fpm", 0, 0), busy()),
    ];
    let setup = Setup { name: "nginx", containers, load: 4000.0, replicas: 8, ..Setup::default() };
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    case.let_operator_measure().await?;
    case.settles_at(8..=10).await
}

async fn a_repaired_hpa_keeps_the_replicas_that_its_front_needs(ns: &Namespace) -> Result<()> {
    let front = container("nginx", 200, 0).with(json!({"ports": [{"containerPort": 80}]}));
    let containers = vec![
        (container("app", 1000, 0), busy()),
        (front, Usage::linear(0.0, 0.6)),
        (container("agent", 0, 0), Usage::constant(2.0)),
    ];
    let setup =
        Setup { containers, load: 2100.0, replicas: 12, has_twin: false, ..Setup::default() };
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    let left = wait_for("the scale-down", async || {
        let replicas = ns.replicas(case.name()).await?;
        ensure!(replicas < 12, "there are {replicas} replicas");
        Ok(replicas)
    })
    .await?;
    // The app alone needs 3 replicas. nginx is within its request on 7, and at the app's target on 9.
    ensure!(left >= 7, "the scale-down left {left} replicas");
    case.settles_at(7..=9).await
}

async fn a_worker_beside_the_web_container_gets_replicas_for_its_backlog(
    ns: &Namespace,
) -> Result<()> {
    let of_the_app = |name| with_image(container(name, 1000, 1000), "shop");
    let setup = Setup {
        name: "web",
        containers: vec![(of_the_app("web"), busy()), (of_the_app("worker"), Usage::constant(5.0))],
        load: 1500.0,
        max_replicas: 12,
        metrics: vec![pod_cpu(50)],
        ..Setup::default()
    };
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    case.let_operator_measure().await?;
    // Twelve workers at their limit just keep up with the queue.
    case.set_usage("worker", &Usage::linear(0.0, 8.0).capped_at(1000.0));
    case.settles_at(11..).await?;
    // The backlog outlasts `minDuration`.
    case.wait_for_samples(5).await?;
    case.settles_at(11..).await
}

async fn the_app_stays_the_app_when_a_cron_takes_over_its_old_image(ns: &Namespace) -> Result<()> {
    let app = container("app", 1000, 0).with(json!({"ports": [{"containerPort": 8080}]}));
    let setup = Setup {
        containers: vec![(with_image(app.clone(), "shop"), busy())],
        load: 1500.0,
        metrics: vec![container_cpu("app", 75)],
        ..Setup::default()
    };
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator_with(json!({"appContainer": "app"})).await?;
    case.set_usage("cron", &Usage::constant(5.0));
    case.release(&[with_image(app, "shop-next"), with_image(container("cron", 100, 0), "shop")])
        .await?;
    case.wait_for_pods("the rollout", |pods| pods.iter().all(|pod| pod.has_container("cron")))
        .await?;
    case.set_load(6000.0);
    case.settles_at(8..=9).await
}
