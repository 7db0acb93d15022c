//! While some pods lack a container, a pod-wide value stands in for it. That value has to stay true.

use anyhow::Result;
use e2e::lab::*;
use e2e::shop;
use serde_json::{Value, json};

use super::case::{Case, Setup, busy, container_metric};
use crate::harness::{Test, test};

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_rename_that_began_in_a_burst_still_scales_up).on_every_version(),
        test!(a_burst_in_the_middle_of_a_rename_adds_no_lasting_replicas),
        test!(a_bridge_that_reads_a_proxy_tells_a_burst_from_load_with_no_operator)
            .on_every_version(),
        test!(a_start_without_samples_does_not_count_an_agent_as_nothing),
        test!(a_jobs_pod_with_the_same_labels_adds_no_replicas),
        test!(replicas_follow_the_app_beside_a_job_and_a_sidecar_that_bursts).on_every_version(),
        test!(a_renamed_canary_and_a_memory_metric_do_not_block_scale_down),
        test!(an_edit_of_the_bridge_does_not_make_it_permanent),
    ]
}

/// Four pods, each with the app right at its target, under an HPA on the app alone.
fn at_target(request: u32, sidecar_cpu: f64) -> Setup {
    Setup {
        containers: vec![
            (container("app", request, 0), busy()),
            (container("logs", 100, 0), Usage::constant(sidecar_cpu)),
        ],
        load: 4.0 * 0.74 * f64::from(request),
        replicas: 4,
        metrics: vec![container_cpu("app", 75)],
        ..Setup::default()
    }
}

/// Renames `app` to `api` in the pods that the rollout may replace before one becomes available.
async fn begin_rename(ns: &Namespace, case: &Case<'_>, rolling_update: Value) -> Result<()> {
    let strategy = json!({"rollingUpdate": rolling_update});
    case.patch_spec(
        json!({"minReadySeconds": 7200, "progressDeadlineSeconds": 9000, "strategy": strategy}),
    )
    .await?;
    for name in &case.workloads {
        ns.rename_container(name, "app", "api").await?;
    }
    let is_renamed = |pod: &&Pod| pod.has_container("api") && pod.takes_load();
    case.wait_for_pods("a renamed pod", |pods| pods.iter().any(is_renamed)).await
}

async fn pause_rename_halfway(ns: &Namespace, case: &Case<'_>) -> Result<()> {
    begin_rename(ns, case, json!({"maxSurge": 0, "maxUnavailable": "50%"})).await?;
    case.patch_spec(json!({"paused": true})).await
}

async fn a_rename_that_began_in_a_burst_still_scales_up(ns: &Namespace) -> Result<()> {
    let mut setup = Setup { has_twin: false, ..at_target(1000, 600.0) };
    setup.containers[0] = (container("app", 1000, 1000), busy().capped_at(1000.0));
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    pause_rename_halfway(ns, &case).await?;
    case.set_usage("logs", &Usage::constant(20.0));
    case.set_load(6000.0);
    case.settles_at(7..=10).await
}

async fn a_burst_in_the_middle_of_a_rename_adds_no_lasting_replicas(ns: &Namespace) -> Result<()> {
    let case = at_target(250, 10.0).deploy(ns).await?;
    let _operator = case.start_operator().await?;
    pause_rename_halfway(ns, &case).await?;
    case.set_usage("logs", &Usage::constant(310.0));
    case.settles_at(4..=5).await
}

async fn a_bridge_that_reads_a_proxy_tells_a_burst_from_load_with_no_operator(
    ns: &Namespace,
) -> Result<()> {
    let mut setup = Setup { has_twin: false, ..at_target(1000, 10.0) };
    setup.containers.push((container("envoy", 300, 0), Usage::linear(0.0, 0.2)));
    let load = setup.load;
    let case = setup.deploy(ns).await?;
    case.vary_load(load);
    let operator = case.start_operator().await?;
    let follows_load = |sidecar: &Value| sidecar["pattern"] == "FollowsLoad";
    let has_follower = |it: &Value| items(&it["status"]["sidecars"]).iter().any(follows_load);
    ns.wait_until(SAA, case.name(), "a sidecar that follows the load", has_follower).await?;
    case.set_load(load);
    case.settles_at(4..=5).await?;
    pause_rename_halfway(ns, &case).await?;
    case.settles_at(4..=5).await?;

    drop(operator);
    let replicas = ns.replicas(case.name()).await?;
    case.set_usage("logs", &Usage::constant(900.0));
    ns.replicas_hold(case.name(), replicas).await?;
    case.set_load(3.0 * load);
    shop::wait_for_replicas_in(ns, 11..=14).await
}

async fn a_start_without_samples_does_not_count_an_agent_as_nothing(ns: &Namespace) -> Result<()> {
    let case = at_target(250, 200.0).deploy(ns).await?;
    pause_rename_halfway(ns, &case).await?;
    ns.set_metrics_down(true);
    let _operator = case.start_operator().await?;
    ns.set_metrics_down(false);
    case.settles_at(4..=5).await
}

/// Its pod has the workload's labels, and uses two cores.
async fn start_job(ns: &Namespace, case: &Case<'_>) -> Result<()> {
    ns.set_usage("batch", "migrate", Usage::constant(2000.0));
    for name in &case.workloads {
        let template = pod_template(name, &[container("migrate", 2000, 0)]).with(json!({
            "metadata": {"labels": {WORKLOAD_LABEL: "batch"}},
            "spec": {"restartPolicy": "Never"},
        }));
        let (metadata, spec) = (json!({"name": name}), json!({"template": template}));
        ns.create(
            &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}),
        )
        .await?;
    }
    Ok(())
}

async fn a_jobs_pod_with_the_same_labels_adds_no_replicas(ns: &Namespace) -> Result<()> {
    let case = at_target(250, 10.0).deploy(ns).await?;
    let _operator = case.start_operator().await?;
    start_job(ns, &case).await?;
    case.settles_at(4..=5).await?;
    let running = ns.pods("batch").iter().filter(|pod| pod.takes_load()).count();
    assert_eq!(running, case.workloads.len());
    Ok(())
}

async fn replicas_follow_the_app_beside_a_job_and_a_sidecar_that_bursts(
    ns: &Namespace,
) -> Result<()> {
    let case = Setup { has_twin: false, ..at_target(1000, 10.0) }.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    for cpu in [900.0, 10.0] {
        case.set_usage("logs", &Usage::constant(cpu));
        case.wait_for_samples(3).await?;
    }
    start_job(ns, &case).await?;
    case.set_load(1200.0);
    case.settles_at(2..=2).await?;
    case.set_usage("logs", &Usage::constant(900.0));
    case.settles_at(2..=2).await?;
    case.set_load(4200.0);
    case.settles_at(6..=8).await
}

async fn a_renamed_canary_and_a_memory_metric_do_not_block_scale_down(
    ns: &Namespace,
) -> Result<()> {
    let app =
        container("app", 1000, 0).with(json!({"resources": {"requests": {"memory": "512Mi"}}}));
    let memory_target = json!({"type": "Utilization", "averageUtilization": 80});
    let setup = Setup {
        containers: vec![(app, busy())],
        load: 9000.0,
        replicas: 12,
        metrics: vec![pod_cpu(75), container_metric("app", "memory", memory_target)],
        ..Setup::default()
    };
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    begin_rename(ns, &case, json!({"maxSurge": 1, "maxUnavailable": 0})).await?;
    case.set_load(1500.0);
    case.settles_at(..=3).await
}

async fn an_edit_of_the_bridge_does_not_make_it_permanent(ns: &Namespace) -> Result<()> {
    let setup = Setup { has_twin: false, ..at_target(1000, 40.0) };
    let renamed =
        |index: usize, name| setup.containers[index].0.clone().with(json!({"name": name}));
    let swapped = [renamed(0, "logs"), renamed(1, "app")];
    let case = setup.deploy(ns).await?;
    let _operator = case.start_operator().await?;
    // When two containers swap names, the bridge stands alone on every version.
    shop::hold_rollouts_halfway(ns).await?;
    case.release(&swapped).await?;
    let is_bridge_alone = |hpa: &Value| matches!(items(&hpa["spec"]["metrics"]), [metric] if metric["type"] == "Resource");
    ns.wait_until(HPA, case.name(), "the bridge alone", is_bridge_alone).await?;
    let raise = |hpa: &mut Value| {
        hpa["spec"]["metrics"][0]["resource"]["target"]["averageValue"] = "850m".into();
    };
    ns.edit(HPA, case.name(), raise).await?;
    case.wait_for_samples(2).await?;
    shop::finish_rollout(ns).await?;
    ns.kubectl(&["rollout", "status", "deployment", case.name()]).await?;

    // The user's target was a percentage, so half the request takes twice the replicas.
    let [app, logs] = swapped;
    case.release(&[app.with(json!({"resources": {"requests": {"cpu": "500m"}}})), logs]).await?;
    case.settles_at(7..=9).await
}
