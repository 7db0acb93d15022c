//! What the HPA is asked for while its pods differ, or while it reads a Job's pod too.

use std::sync::Arc;

use super::world::{APP_IMAGE, World, container, measured, observe, percent, run_on, write_of};
use crate::api::{
    GuardPolicy, Metric, Resource, ResourceMetric, SidecarPolicy, Strategy, Target,
    describe_metrics,
};
use crate::model::formula::Rules;
use crate::model::{Phase, Ref};

fn start_job(world: &mut World, phase: Phase, request: u64) {
    let job = world.start_pod(phase);
    job.owner = Some(Ref::new("Job", "migrate").into());
    job.shape = Arc::new([container("migrate", "tool", request)].into_iter().collect());
}

fn beside_a_known_burst(mut world: World, rules: Rules) -> World {
    (world.rules, world.template[1]) = (rules, container("logs", "fluent-bit", 1000));
    world.finish_rollout();
    for (cpu, minutes) in [(40, 10), (900, 2), (40, 10)] {
        world.sidecar_cpu = cpu;
        observe(&mut world, minutes);
    }
    world
}

#[test]
fn the_last_sample_of_a_pod_that_had_the_same_name_does_not_move_the_bridge() {
    let mut world = World::shop();
    world.converge();
    world.template[0].name = "api".into();
    let bridged = world.converge();
    assert_eq!(bridged, "app cpu 750m, api cpu 750m, pod cpu 790m");

    // A StatefulSet's pod has stopped serving, and its successor has no sample yet.
    let (name, mut usage) = (world.pods[0].id.name.clone(), world.usage(1000));
    let last = world.usage(0).of(&name).cloned().unwrap();
    usage.extend([(name.clone(), last)].into_iter().collect());
    world.replace_a_pod();
    Arc::make_mut(world.pods.last_mut().unwrap()).id.name = name;

    let write = write_of(&world.decide_on(Some(&usage), world.memory.clone()));
    assert_eq!(describe_metrics(&write.map_or(world.hpa.metrics, |write| write.metrics)), bridged);
}

#[test]
fn a_known_burst_adds_no_replicas_in_a_mix_but_load_does() {
    for rules in [Rules::V1_32, Rules::V1_34, Rules::V1_35] {
        let mut world = beside_a_known_burst(World::shop(), rules);
        world.template[0].name = "api".into();
        world.replace_a_pod();
        world.paused = true;
        assert_eq!(observe(&mut world, 20), "app cpu 750m, api cpu 750m, pod cpu 1650m");
        assert_eq!(run_on(&mut world, 4, 1500, 1), "app cpu 750m, api cpu 750m, pod cpu 770m");
        assert_eq!(run_on(&mut world, 4, 500, 1), "pod cpu 770m");
        // With many to spare it gives way to the bursts, as far as the app's request allows.
        assert_eq!(run_on(&mut world, 4, 375, 1), "pod cpu 1107m");
    }
}

#[test]
fn a_first_burst_does_not_reach_a_bridge_that_can_read_a_follower_of_the_app() {
    for rules in [Rules::V1_32, Rules::V1_34, Rules::V1_35] {
        let mut world = World::shop();
        (world.rules, world.template[1]) = (rules, container("logs", "fluent-bit", 1000));
        world.template.push(container("worker", APP_IMAGE, 2000));
        world.finish_rollout();
        for load in [600, 900].repeat(8) {
            run_on(&mut world, 4, load, 4);
        }
        world.template[0].name = "api".into();
        world.replace_a_pod();
        world.paused = true;
        run_on(&mut world, 4, 500, 12);
        for cpu in [40, 900] {
            world.sidecar_cpu = cpu;
            assert_eq!(world.asked(), Some(3), "{rules:?} at {cpu}m: {:?}", world.hpa.metrics);
        }
        world.load = 1500;
        assert_eq!(world.asked(), Some(8), "it scales up with no operator");
    }
}

#[test]
fn replicas_that_the_declared_metrics_would_keep_are_not_exposed_to_bursts() {
    let mut world = World::shop();
    world.hpa.metrics = vec![Metric::container_cpu("app", percent(75))];
    world.template[0].cpu_limit = Some(1000);
    let mut world = beside_a_known_burst(world, Rules::V1_32);
    world.template[0].name = "api".into();
    world.replace_a_pod();
    world.paused = true;
    run_on(&mut world, 4, 500, 20);
    world.sidecar_cpu = 900;
    assert_eq!(world.asked(), Some(4), "{:?}", world.hpa.metrics);
    world.sidecar_cpu = 40;
    run_on(&mut world, 4, 1000, 1);
    assert_eq!(world.asked(), Some(6), "{:?}", world.hpa.metrics);
}

#[test]
fn a_busy_sidecar_adds_no_replicas_while_an_old_pod_keeps_the_pod_metric_dead() {
    let mut world = measured(1000, 0);
    world.converge();
    world.template[0].cpu_request = None;
    world.pod_cpu_request = Some(1000);
    (0..3).for_each(|_| world.replace_a_pod());
    (world.paused, world.sidecar_cpu) = (true, 900);
    run_on(&mut world, 4, 400, 12);
    assert_eq!(world.asked(), Some(4), "{:?}", world.hpa.metrics);
}

#[test]
fn a_jobs_pod_does_not_hide_a_starved_proxy_in_pods_that_are_sized_as_a_whole() {
    let mut world = World::shop();
    world.spec.sidecars = vec![SidecarPolicy { name: "proxy".into(), guard: GuardPolicy::Always }];
    world.converge();
    world.template.iter_mut().for_each(|container| container.cpu_request = None);
    world.pod_cpu_request = Some(4000);
    world.finish_rollout();
    start_job(&mut world, Phase::Succeeded, 0);
    world.sidecar_cpu = 1000;
    observe(&mut world, 3);
    assert!(world.asked() > Some(4), "{:?}", world.hpa.metrics);
}

#[test]
fn a_burst_does_not_reach_a_bridge_that_can_read_the_app() {
    for rules in [Rules::V1_32, Rules::V1_34, Rules::V1_35] {
        let mut world = beside_a_known_burst(World::shop(), rules);
        start_job(&mut world, Phase::Succeeded, 100);
        world.load = 450;
        observe(&mut world, 3);
        assert_eq!(world.stored_memory().state, world.memory.state);
        for cpu in [40, 900] {
            world.sidecar_cpu = cpu;
            assert_eq!(world.asked(), Some(3), "{rules:?} at {cpu}m: {:?}", world.hpa.metrics);
        }
        world.load = 1500;
        assert!(world.asked() >= Some(7), "it scales up with no operator");
    }
}

#[test]
fn the_surge_of_a_paused_rollout_counts_if_the_app_can_do_without_it() {
    for (target, replicas) in [(50, 13), (100, 16)] {
        let mut world = World::shop();
        (world.rules, world.hpa.metrics) = (Rules::V1_32, vec![Metric::pod_cpu(percent(target))]);
        run_on(&mut world, 20, 10 * u64::from(target), 2);
        world.template[0].name = "api".into();
        world.replace_a_pod();
        (world.paused, world.surge, world.load) = (true, 4, 8 * u64::from(target) - 10);
        observe(&mut world, 12);
        assert_eq!(world.asked(), Some(replicas), "at {target}%: {:?}", world.hpa.metrics);
    }
}

#[test]
fn a_broken_metric_holds_the_replicas_while_a_jobs_pod_dilutes_the_pod_metric() {
    for (request, memory) in [(100, "app memory 800"), (4000, "app memory 80%")] {
        let mut world = measured(1000, 50);
        let (resource, container) = (Resource::Memory, Some("app".into()));
        let metric = ResourceMetric { resource, container, target: percent(80) };
        world.hpa.metrics.push(Metric::Resource(metric));
        world.rules = Rules::V1_35;
        start_job(&mut world, Phase::Succeeded, request);
        assert_eq!(observe(&mut world, 2), format!("pod cpu 75%, {memory}"));
    }
}

#[test]
fn a_sidecars_lower_limit_counts_from_the_end_of_its_rollout() {
    let mut world = World::shop();
    world.spec.sidecars = vec![SidecarPolicy { name: "proxy".into(), guard: GuardPolicy::Always }];
    world.sidecar_cpu = 400;
    world.converge();
    world.template[1].cpu_limit = Some(100);
    world.replace_a_pod();
    assert_eq!(observe(&mut world, 20), "app cpu 75%, proxy cpu 800m");
    world.finish_rollout();
    assert_eq!(observe(&mut world, 1), "app cpu 75%, proxy cpu 80m");
}

#[test]
fn a_sidecars_target_does_not_pass_for_the_pods_before_the_first_sample() {
    let template = vec![container("app", APP_IMAGE, 1000), container("proxy", "envoy", 10)];
    let on_proxy = Metric::container_cpu("proxy", Target::millicores(20));
    let mut world = World::new(template, Vec::new(), vec![Metric::pod_cpu(percent(75)), on_proxy]);
    (world.spec.strategy, world.metrics_up) = (Strategy::Resource, false);
    world.template[1].name = "envoy".into();
    world.replace_a_pod();
    assert_eq!(world.converge(), "pod cpu 75%, proxy cpu 20m, envoy cpu 20m");
}

#[test]
fn a_sidecar_gets_no_bridge_whose_replicas_could_never_go() {
    let mut world = measured(0, 200);
    world.hpa.metrics.push(Metric::container_cpu("proxy", percent(25)));
    observe(&mut world, 2);
    world.template[1].name = "envoy".into();
    world.replace_a_pod();
    assert_eq!(observe(&mut world, 1), "pod cpu 75%, proxy cpu 50m, envoy cpu 50m");
}

#[test]
fn a_renamed_sidecars_percentage_gives_way_to_a_guard_while_it_is_out_of_reach() {
    for (request, metric) in [(200, "envoy cpu 25%"), (100, "envoy cpu 800m")] {
        let mut world = World::shop();
        world.hpa.metrics.push(Metric::container_cpu("proxy", percent(25)));
        observe(&mut world, 2);
        (world.template[1].name, world.template[1].cpu_request) = ("envoy".into(), Some(request));
        world.finish_rollout();
        assert_eq!(observe(&mut world, 2), format!("app cpu 75%, {metric}"));
    }
}

#[test]
fn a_name_with_a_far_smaller_request_does_not_speak_for_all_pods() {
    let mut world = World::shop();
    world.rules = Rules::V1_35;
    world.converge();
    (world.template[0].name, world.template[0].cpu_request) = ("api".into(), Some(100));
    world.replace_a_pod();
    world.load = 600;
    observe(&mut world, 1);
    assert_eq!(world.asked(), Some(4), "{:?}", world.hpa.metrics);
}

#[test]
fn a_shipper_that_only_old_pods_have_does_not_reach_the_bridge() {
    let mut world = World::shop();
    (world.rules, world.template[1]) = (Rules::V1_32, container("logs", "fluent-bit", 1000));
    world.finish_rollout();
    observe(&mut world, 2);
    world.template[1] = container("worker", APP_IMAGE, 1000);
    world.replace_a_pod();
    observe(&mut world, 2);
    world.sidecar_cpu = 900;
    assert_eq!(world.asked(), Some(4), "{:?}", world.hpa.metrics);
}

#[test]
fn a_finished_pod_with_the_apps_name_does_not_hide_a_need_for_replicas() {
    let mut world = World::shop();
    world.pods.truncate(2);
    world.start_pod(Phase::Succeeded).owner = Some(Ref::new("Job", "migrate").into());
    world.load = 1000;
    observe(&mut world, 2);
    assert!(world.asked() > Some(2), "{:?}", world.hpa.metrics);
}
