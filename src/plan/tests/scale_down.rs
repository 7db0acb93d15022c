//! Replicas that are not needed must be able to go, and those that are needed must stay.

use std::sync::Arc;

use super::world::{APP_IMAGE, World, container, measured, observe, percent, run_on};
use crate::api::{
    GuardPolicy, Metric, Mode, Resource, ResourceMetric, SidecarPolicy, Strategy, Target,
};
use crate::model::formula::Rules;
use crate::model::{Phase, Ref};

/// A dead HPA on twelve pods, of which the app needs three. nginx uses this much of its 200m.
fn mended_beside_nginx(cpu: u64, policies: Vec<SidecarPolicy>) -> (World, String) {
    let mut front = container("nginx", "nginx", 200);
    (front.ports, front.cpu_limit) = (vec![80], None);
    let template = vec![container("app", APP_IMAGE, 1000), front, container("agent", "agent", 0)];
    let mut world = World::new(template, Vec::new(), vec![Metric::pod_cpu(percent(75))]);
    (world.spec.strategy, world.spec.sidecars) = (Strategy::Measured, policies);
    world.sidecar_cpu = cpu;
    let metrics = run_on(&mut world, 12, 150, 70);
    (world, metrics)
}

#[test]
fn a_mended_hpa_keeps_the_replicas_that_an_overlooked_container_had_and_needs() {
    let (mut world, metrics) = mended_beside_nginx(120, Vec::new());
    assert_eq!((metrics.as_str(), world.asked()), ("app cpu 75%, nginx cpu 90%", Some(8)));

    let stored = world.stored_memory();
    assert_eq!(stored.state, world.memory.state);
    world.memory = stored;
    assert_eq!(run_on(&mut world, 12, 750, 2), "app cpu 75%", "the app needs more than nginx");
}

#[test]
fn a_floor_outlasts_the_lagging_samples_of_a_scale_up_but_not_a_runaway() {
    let (resource, container) = (Resource::Memory, Some("legacy".into()));
    let dead = Metric::Resource(ResourceMetric { resource, container, target: percent(80) });
    let mut world = measured(1000, 3000);
    world.hpa.metrics.push(dead);
    world.spec.mode = Mode::Repair;
    assert_eq!(run_on(&mut world, 12, 600, 70), "pod cpu 75%, app cpu 90%");
    assert_eq!(run_on(&mut world, 12, 1500, 1), "pod cpu 75%, app cpu 90%");
    assert_eq!(run_on(&mut world, 16, 1500, 1), "pod cpu 75%");
}

#[test]
fn there_is_no_floor_for_a_container_that_is_light_or_excluded() {
    let never = SidecarPolicy { name: "nginx".into(), guard: GuardPolicy::Never };
    for (cpu, policies) in [(20, Vec::new()), (120, vec![never])] {
        assert_eq!(mended_beside_nginx(cpu, policies).1, "app cpu 75%", "at {cpu}m");
    }
}

#[test]
fn there_is_no_floor_for_a_container_that_rests_far_above_its_request() {
    let mut world = World::shop();
    world.template[1] = container("idle", APP_IMAGE, 10);
    world.hpa.metrics = vec![Metric::container_cpu("legacy", Target::millicores(100))];
    world.template[1].cpu_limit = None;
    world.finish_rollout();
    run_on(&mut world, 20, 15, 2);
    assert_eq!(run_on(&mut world, 4, 15, 2), "app cpu 100m");
}

#[test]
fn a_container_that_was_never_fed_gets_a_floor_that_the_stuck_replicas_easily_cover() {
    let (mut world, metrics) = mended_beside_nginx(300, Vec::new());
    assert_eq!(metrics, "app cpu 75%", "nginx needs 20 replicas, and the HPA was stuck at 12");
    assert_eq!(run_on(&mut world, 3, 150, 1), "app cpu 75%, nginx cpu 90%");
}

#[test]
fn a_proxy_gets_its_guard_before_the_scale_down_that_would_starve_it() {
    for (load, metrics) in [(750, "app cpu 75%"), (150, "app cpu 75%, proxy cpu 800m")] {
        let mut world = World::shop();
        (world.template[1].ports, world.sidecar_cpu) = (vec![8080], 400);
        world.finish_rollout();
        assert_eq!(run_on(&mut world, 20, load, 3), metrics, "with the app at {load}m");
    }
}

#[test]
fn a_finished_jobs_pod_does_not_hold_a_replica_of_a_small_workload() {
    for rules in [Rules::V1_32, Rules::V1_34, Rules::V1_35] {
        let mut world = World::shop();
        world.rules = rules;
        world.converge();
        world.start_pod(Phase::Succeeded).owner = Some(Ref::new("Job", "migrate").into());
        world.load = 450;
        observe(&mut world, 3);
        assert_eq!(world.asked(), Some(3), "{rules:?}: {:?}", world.hpa.metrics);
    }
}

#[test]
fn a_bridge_lets_replicas_go_beside_a_sidecar_that_is_far_busier_than_the_app() {
    let mut world = World::shop();
    world.rules = Rules::V1_32;
    world.template[0].cpu_limit = Some(1000);
    world.template[1] = container("logs", "fluent-bit", 1000);
    world.finish_rollout();
    world.sidecar_cpu = 4000;
    run_on(&mut world, 20, 750, 2);
    world.template[0].name = "api".into();
    world.replace_a_pod();
    world.paused = true;
    run_on(&mut world, 20, 150, 12);
    assert_eq!(world.asked(), Some(14), "{:?}", world.hpa.metrics);
}

#[test]
fn pods_with_a_larger_pod_level_request_are_not_held_to_the_apps_old_one() {
    let mut world = World::shop();
    world.converge();
    world.template.iter_mut().for_each(|container| container.cpu_request = None);
    world.pod_cpu_request = Some(4000);
    (0..3).for_each(|_| world.replace_a_pod());
    world.paused = true;
    // The last old pod is not ready, so the new ones take all the load.
    Arc::make_mut(&mut world.pods[0]).ready = false;
    world.load = 2960;
    observe(&mut world, 12);
    assert_eq!(world.asked(), Some(3), "{:?}", world.hpa.metrics);
}
