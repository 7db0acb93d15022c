//! Whatever happens to a rollout, the HPA can scale up during it and down after it.

use anyhow::{Result, ensure};
use e2e::lab::*;
use e2e::shop::{self, AFTER, BEFORE, DURING, LOAD, NAME};
use serde_json::{Value, json};

use crate::harness::{Test, test};
use crate::support::*;

pub fn tests() -> Vec<Test> {
    vec![
        test!(a_half_renamed_workload_scales_up_and_then_down).on_every_version(),
        test!(a_swap_of_two_names_runs_on_the_bridge).on_every_version(),
        test!(a_paused_rollout_still_scales_down).on_every_version(),
        test!(a_crash_loop_is_no_rename_and_does_not_stop_scaling).on_every_version(),
        test!(lingering_pods_do_not_block_scale_down).on_every_version(),
        test!(a_guarded_sidecar_is_renamed_alone_and_with_the_app),
        test!(a_changed_request_gives_each_name_its_own_value),
        test!(app_container_may_change_before_or_after_the_template),
        test!(a_typo_in_app_container_stops_nothing),
        test!(a_second_rename_and_a_rollback_midway),
        test!(a_stuck_rollout_drops_the_name_without_pods),
        test!(a_recreate_rollout),
        test!(a_container_is_removed_for_a_while),
        test!(adoption_in_the_middle_of_a_rename),
        test!(adoption_after_a_rename),
        test!(the_users_own_container_metrics_follow),
        test!(a_rename_works_with_metrics_down),
    ]
}

async fn start(ns: &Namespace) -> Result<Operator> {
    let operator = ns.start_operator().await?;
    shop::migrated(ns).await?;
    Ok(operator)
}

async fn set_containers(ns: &Namespace, containers: &[Value]) -> Result<()> {
    let template = json!({"spec": {"template": {"spec": {"containers": containers}}}});
    ns.patch(DEPLOYMENT, NAME, template).await.map(drop)
}

fn named(container: &Value, name: &str) -> Value {
    container.clone().with(json!({"name": name}))
}

async fn a_half_renamed_workload_scales_up_and_then_down(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    shop::rename_halfway(ns).await?;
    wait_for_metrics(ns, NAME, DURING).await?;
    ns.holds_for(Reader::HpaController, 15, async || {
        ensure!(ns.replicas(NAME).await? <= 9, "the rename alone added replicas");
        Ok(())
    })
    .await?;

    ns.set_load(NAME, 3.0 * LOAD);
    ns.wait_for_replicas(NAME, 24).await?;
    let metrics = metrics_of(&ns.get(HPA, NAME).await?);
    assert!(are_as_expected(&metrics, DURING), "{metrics}");
    wait_for_reason(ns, NAME, "Reconciling", "Renaming").await?;

    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    shop::scales_down(ns).await?;
    assert_eq!(wait_until_ready(ns, NAME).await?["status"]["appContainer"], "api");
    Ok(())
}

async fn a_swap_of_two_names_runs_on_the_bridge(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    let [app, proxy] = shop::containers();
    shop::hold_rollouts_halfway(ns).await?;
    set_containers(ns, &[named(&app, "proxy"), named(&proxy, "app")]).await?;
    wait_for_metrics(ns, NAME, "pod cpu 790m").await?;
    ns.replicas_hold(NAME, 8).await?;
    shop::scales_up(ns).await?;

    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, "proxy cpu 75%").await?;
    shop::scales_down(ns).await
}

async fn a_paused_rollout_still_scales_down(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    shop::rename_halfway(ns).await?;
    ns.patch(DEPLOYMENT, NAME, json!({"spec": {"paused": true}})).await?;
    wait_for_reason(ns, NAME, "Ready", "Bridging").await?;
    ns.set_load(NAME, 4.0 * 750.0);
    shop::wait_for_replicas_in(ns, 3..=6).await?;
    shop::scales_up(ns).await?;

    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await.map(drop)
}

async fn a_crash_loop_is_no_rename_and_does_not_stop_scaling(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    let pod = ns.pods(NAME)[0].name().to_owned();
    ns.set_pod_state(&pod, PodState::CrashLooping("app".into()));
    shop::scales_up(ns).await?;
    assert_eq!(wait_until_ready(ns, NAME).await?["status"]["appContainer"], "app");

    ns.delete(POD, &pod).await?;
    wait_for_metrics(ns, NAME, BEFORE).await.map(drop)
}

async fn lingering_pods_do_not_block_scale_down(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    let evicted = ns.pods(NAME)[0].name().to_owned();
    ns.set_pod_state(&evicted, PodState::Evicted);
    ns.wait_until(POD, &evicted, "evicted", |pod| pod["status"]["phase"] == "Failed").await?;
    ns.set_pods_linger(true);
    ns.rename_container(NAME, "app", "api").await?;
    ns.kubectl(&["rollout", "status", "deployment/shop"]).await?;
    shop::scales_down(ns).await?;

    ns.set_pods_linger(false);
    wait_for_metrics(ns, NAME, "api cpu 750m").await?;
    shop::scales_up(ns).await?;
    shop::scales_down(ns).await?;
    ns.delete(POD, &evicted).await?;
    wait_for_metrics(ns, NAME, AFTER).await.map(drop)
}

async fn a_guarded_sidecar_is_renamed_alone_and_with_the_app(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    ns.patch(SAA, NAME, json!({"spec": {"sidecars": [{"name": "proxy", "guard": "Always"}]}}))
        .await?;
    wait_for_metrics(ns, NAME, "app cpu 75%, proxy cpu 800m").await?;

    shop::hold_rollouts_halfway(ns).await?;
    ns.rename_container(NAME, "proxy", "edge").await?;
    // The app's own metric works, so the bridge stands for the sidecar alone.
    wait_for_metrics(ns, NAME, "app cpu 75%, proxy cpu 800m, edge cpu 800m, pod cpu 3800m").await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, "app cpu 75%, edge cpu 800m").await?;

    let [app, proxy] = shop::containers();
    shop::hold_rollouts_halfway(ns).await?;
    set_containers(ns, &[named(&app, "api"), named(&proxy, "gate")]).await?;
    wait_for_metrics(
        ns,
        NAME,
        "app cpu 750m, api cpu 750m, edge cpu 800m, gate cpu 800m, pod cpu 790m",
    )
    .await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, "api cpu 75%, gate cpu 800m").await?;

    // The guard alone asks for these: the sidecar takes 12 × 800m between all pods.
    ns.set_usage(NAME, "proxy", Usage::linear(0.0, 12.0 * 800.0 / LOAD));
    shop::wait_for_replicas_in(ns, 12..=30).await
}

async fn a_changed_request_gives_each_name_its_own_value(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    let [_, proxy] = shop::containers();
    shop::hold_rollouts_halfway(ns).await?;
    set_containers(ns, &[named(&container("app", 2000, 0), "api"), proxy]).await?;
    wait_for_metrics(ns, NAME, "app cpu 750m, api cpu 1500m, pod cpu 790m").await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    ns.wait_for_replicas(NAME, 4).await
}

async fn app_container_may_change_before_or_after_the_template(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    let declare =
        async |name: &str| ns.patch(SAA, NAME, json!({"spec": {"appContainer": name}})).await;
    declare("api").await?;
    wait_for_stall(ns, NAME, "AppContainerNotFound", &["go on with the rename"]).await?;
    metrics_hold(ns, NAME, BEFORE).await?;
    ns.rename_container(NAME, "app", "api").await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    wait_until_ready(ns, NAME).await?;

    ns.rename_container(NAME, "api", "server").await?;
    wait_for_metrics(ns, NAME, "server cpu 75%").await?;
    wait_until_ready(ns, NAME).await?;
    declare("server").await?;
    wait_until_ready(ns, NAME).await?;
    shop::scales_up(ns).await
}

async fn a_typo_in_app_container_stops_nothing(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    ns.patch(SAA, NAME, json!({"spec": {"appContainer": "apo"}})).await?;
    wait_for_stall(ns, NAME, "AppContainerNotFound", &["apo", "app, proxy"]).await?;
    ns.rename_container(NAME, "app", "api").await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    shop::scales_up(ns).await
}

async fn a_second_rename_and_a_rollback_midway(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    shop::rename_halfway(ns).await?;
    // The third revision comes by surge alone, so that the pods of the other two stay.
    let [app, proxy] = shop::containers();
    let spec = json!({
        "strategy": {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}},
        "template": {"spec": {"containers": [named(&app, "server"), proxy]}},
    });
    ns.patch(DEPLOYMENT, NAME, json!({"spec": spec})).await?;
    let all_three = "api cpu 750m, app cpu 750m, server cpu 750m, pod cpu 790m";
    wait_for_metrics(ns, NAME, all_three).await?;
    metrics_hold(ns, NAME, all_three).await?;

    ns.kubectl(&["rollout", "undo", "deployment/shop", "--to-revision=1"]).await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, BEFORE).await?;
    shop::scales_up(ns).await
}

async fn a_stuck_rollout_drops_the_name_without_pods(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    ns.set_pod_states(
        |pod| if pod.has_container("api") { PodState::Pending } else { PodState::Ready },
    );
    let spec = json!({"progressDeadlineSeconds": 3, "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}});
    ns.patch(DEPLOYMENT, NAME, json!({"spec": spec})).await?;
    ns.rename_container(NAME, "app", "api").await?;
    wait_for_metrics(ns, NAME, "app cpu 750m").await?;
    shop::scales_down(ns).await
}

async fn a_recreate_rollout(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    ns.patch(
        DEPLOYMENT,
        NAME,
        json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}),
    )
    .await?;
    ns.set_pods_linger(true);
    ns.rename_container(NAME, "app", "api").await?;
    wait_for_metrics(ns, NAME, "api cpu 750m, pod cpu 790m").await?;
    ns.set_pods_linger(false);
    wait_for_metrics(ns, NAME, AFTER).await?;
    shop::scales_up(ns).await
}

async fn a_container_is_removed_for_a_while(ns: &Namespace) -> Result<()> {
    let _operator = ns.start_operator().await?;
    shop::deploy(ns).await?;
    shop::adopt(ns, &shop::hpa_manifest(&[pod_cpu(75), container_cpu("proxy", 90)])).await?;
    let [app, proxy] = shop::containers();

    set_containers(ns, std::slice::from_ref(&app)).await?;
    wait_for_metrics(ns, NAME, BEFORE).await?;
    shop::scales_down(ns).await?;
    set_containers(ns, &[app.clone(), proxy.clone()]).await?;
    wait_for_metrics(ns, NAME, "app cpu 75%, proxy cpu 90%").await?;

    set_containers(ns, std::slice::from_ref(&proxy)).await?;
    wait_for_stall(ns, NAME, "AppContainerNotFound", &["no container app"]).await?;
    set_containers(ns, &[app, proxy]).await?;
    wait_until_ready(ns, NAME).await?;
    wait_for_metrics(ns, NAME, "app cpu 75%, proxy cpu 90%").await?;
    shop::scales_up(ns).await
}

async fn adoption_in_the_middle_of_a_rename(ns: &Namespace) -> Result<()> {
    shop::deploy(ns).await?;
    shop::rename_halfway(ns).await?;
    ns.create(&shop::hpa_manifest(&[container_cpu("app", 75)])).await?;
    ns.create(&saa(NAME)).await?;
    let _operator = ns.start_operator().await?;
    ns.wait_until(HPA, NAME, "both names", |hpa| {
        metrics_of(hpa).starts_with("app cpu 750m, api cpu 750m, pod")
    })
    .await?;
    shop::scales_up(ns).await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await.map(drop)
}

async fn adoption_after_a_rename(ns: &Namespace) -> Result<()> {
    shop::deploy(ns).await?;
    ns.create(&shop::hpa_manifest(&[container_cpu("long-gone", 75)])).await?;
    ns.create(&saa(NAME)).await?;
    let _operator = ns.start_operator().await?;
    wait_for_metrics(ns, NAME, BEFORE).await?;
    shop::scales_up(ns).await
}

async fn the_users_own_container_metrics_follow(ns: &Namespace) -> Result<()> {
    let [app, proxy] = shop::containers();
    let app = app.with(json!({"resources": {"requests": {"memory": "1000M"}}}));
    shop::start_load(ns);
    ns.deploy(&deployment(NAME, 8, &[app, proxy])).await?;
    let memory = container_cpu("app", 90).with(json!({"containerResource": {"name": "memory"}}));
    let manifest = shop::hpa_manifest(&[memory, container_cpu("app", 75)]);
    let _operator = ns.start_operator().await?;
    shop::adopt(ns, &manifest).await?;
    assert!(ns.get(HPA, NAME).await?["metadata"]["annotations"][STATE].is_null());

    shop::rename_halfway(ns).await?;
    // The memory is far under its target, so its names would only block scale-down.
    wait_for_metrics(ns, NAME, DURING).await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, "api memory 90%, api cpu 75%").await?;

    ns.apply(&manifest).await?;
    wait_for_metrics(ns, NAME, "api memory 90%, api cpu 75%").await?;
    shop::scales_down(ns).await
}

async fn a_rename_works_with_metrics_down(ns: &Namespace) -> Result<()> {
    let _operator = start(ns).await?;
    ns.set_metrics_down(true);
    wait_for_reason(ns, NAME, "Ready", "MetricsUnavailable").await?;
    shop::rename_halfway(ns).await?;
    wait_for_metrics(ns, NAME, DURING).await?;
    shop::finish_rollout(ns).await?;
    wait_for_metrics(ns, NAME, AFTER).await?;
    ns.set_metrics_down(false);
    shop::scales_up(ns).await
}
