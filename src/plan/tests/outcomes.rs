//! What the operator makes of samples over time.

use super::world::{APP_IMAGE, World, container, measured, observe, percent, run_on};
use crate::api::{
    GuardPolicy, Metric, Mode, Resource, ResourceMetric, SidecarPolicy, Strategy, Target,
};
use crate::model::formula::Rules;
use crate::model::{Container, Phase, Ref};

fn paused_half_renamed() -> World {
    let mut world = World::shop();
    world.rules = Rules::V1_32;
    world.converge();
    world.template[0].name = "api".into();
    world.replace_a_pod();
    world.paused = true;
    world
}

#[test]
fn repair_mode_mends_only_a_dead_hpa() {
    for (mode, proxy, metrics) in [
        (Mode::Apply, 1000, "app cpu 75%"),
        (Mode::Repair, 1000, "pod cpu 75%"),
        (Mode::Repair, 0, "app cpu 75%"),
    ] {
        let mut world = measured(1000, proxy);
        world.spec.mode = mode;
        assert_eq!(observe(&mut world, 15), metrics, "{mode:?} beside {proxy}m");
    }
}

#[test]
fn each_listed_app_gets_the_target() {
    let mut world = World::shop();
    world.template.push(container("jobs", "jobs", 500));
    world.finish_rollout();
    world.spec.app_containers = vec!["app".into(), "jobs".into()];
    assert_eq!(world.converge(), "app cpu 75%, jobs cpu 75%");
}

#[test]
fn an_idle_namesake_gives_way_to_the_container_that_works() {
    let mut worker = container("php", APP_IMAGE, 1000);
    worker.ports = vec![9000];
    let template = vec![container("main", "front", 1000), worker];
    let mut world = World::new(template, Vec::new(), vec![Metric::pod_cpu(percent(75))]);
    world.spec.strategy = Strategy::Measured;
    assert_eq!(observe(&mut world, 15), "php cpu 75%");
}

#[test]
fn the_bridge_asks_for_what_the_app_needs_at_any_load() {
    let mut world = paused_half_renamed();
    for load in [400, 750, 1500, 3000] {
        world.load = load;
        observe(&mut world, 2);
        let bridge = world.memory.state.as_ref().unwrap().bridge.as_ref().unwrap();
        let asked = (load + 40) as f64 / bridge.value as f64;
        assert!((asked / (load as f64 / 750.0) - 1.0).abs() < 0.06, "{bridge:?} at {load}m");
    }
}

#[test]
fn an_edit_of_a_lone_bridge_is_an_edit_of_the_target() {
    let mut world = paused_half_renamed();
    assert_eq!(observe(&mut world, 2), "pod cpu 790m");
    world.hpa.metrics = vec![Metric::pod_cpu(Target::millicores(632))];
    world.load = 600;
    assert_eq!(observe(&mut world, 2), "pod cpu 640m");
    world.sidecar_cpu = 100;
    assert_eq!(observe(&mut world, 2), "pod cpu 700m", "it still follows the sidecar");
    world.finish_rollout();
    assert_eq!(observe(&mut world, 2), "api cpu 60%");
}

#[test]
fn a_new_amount_in_place_of_a_lone_bridge_is_kept_as_it_was_written() {
    let amount = |value| vec![Metric::pod_cpu(Target::millicores(value))];
    let mut world = paused_half_renamed();
    (world.memory, world.hpa.state, world.hpa.metrics) = (Default::default(), None, amount(750));
    assert_eq!(observe(&mut world, 2), "pod cpu 790m");
    world.hpa.metrics = amount(600);
    observe(&mut world, 2);
    assert_eq!(world.memory.state.unwrap().declared_metrics(), amount(600));
}

#[test]
fn a_bridge_that_is_edited_beside_the_names_is_left_alone() {
    let mut world = World::shop();
    world.converge();
    world.template[0].name = "api".into();
    world.replace_a_pod();
    observe(&mut world, 1);
    world.hpa.metrics[2] = Metric::pod_cpu(Target::millicores(600));
    assert_eq!(observe(&mut world, 1), "app cpu 750m, api cpu 750m, pod cpu 600m");
}

#[test]
fn a_light_foreign_pod_does_not_take_replicas_away() {
    let mut world = World::shop();
    world.rules = Rules::V1_32;
    world.converge();
    let own = std::mem::replace(&mut world.template, vec![container("migrate", "tool", 100)]);
    world.start_pod(Phase::Running).owner = Some(Ref::new("Job", "migrate").into());
    world.template = own;
    observe(&mut world, 2);
    assert_eq!(world.asked(), Some(4), "{:?}", world.hpa.metrics);
}

#[test]
fn a_runaway_is_rolled_back_and_stays_so_across_a_restart() {
    let mut world = measured(100, 1000);
    (world.load, world.hpa.max_replicas) = (200, 4);
    assert_eq!(observe(&mut world, 10), "app cpu 75%");
    assert_eq!(observe(&mut world, 70), "pod cpu 75%");

    let stored = world.stored_memory();
    assert_eq!(stored.state, world.memory.state);
    world.memory = stored;
    assert_eq!(observe(&mut world, 120), "pod cpu 75%");

    world.template[0].cpu_request = Some(250);
    world.finish_rollout();
    assert_eq!(observe(&mut world, 15), "app cpu 75%", "a new request deserves another try");
}

#[test]
fn a_dead_memory_metric_holds_the_replicas_until_the_verdict() {
    let mut world = measured(1000, 1000);
    let (resource, container) = (Resource::Memory, Some("legacy".into()));
    let memory = ResourceMetric { resource, container, target: percent(80) };
    world.hpa.metrics.push(Metric::Resource(memory));
    assert_eq!(observe(&mut world, 2), "pod cpu 75%, legacy memory 80%");
    assert_eq!(observe(&mut world, 15), "app cpu 75%");
}

#[test]
fn memory_that_holds_replicas_keeps_both_names_through_a_rename() {
    let mut world = World::shop();
    world.template[0].memory_request = Some(1000);
    world.finish_rollout();
    let (resource, container) = (Resource::Memory, Some("app".into()));
    let memory = ResourceMetric { resource, container, target: percent(100) };
    world.hpa.metrics.push(Metric::Resource(memory));
    world.converge();
    world.template[0].name = "api".into();
    world.replace_a_pod();
    let during = "app cpu 750m, api cpu 750m, app memory 1, api memory 1, pod cpu 790m";
    assert_eq!(observe(&mut world, 1), during);
}

/// A dead HPA whose repair has taken 4 pods to 16, with the app still at twice its target.
fn with_raised_target() -> World {
    let mut world = measured(200, 0);
    assert_eq!(run_on(&mut world, 4, 330, 3), "app cpu 75%");
    assert_eq!(run_on(&mut world, 16, 300, 3), "app cpu 600m");
    world
}

#[test]
fn a_raised_target_stays_if_fewer_pods_use_no_more() {
    assert_eq!(run_on(&mut with_raised_target(), 8, 310, 60), "app cpu 600m");
}

#[test]
fn a_raised_target_goes_if_it_was_load_that_rose() {
    let mut world = with_raised_target();
    assert_eq!(run_on(&mut world, 11, 436, 3), "app cpu 75%");
}

#[test]
fn an_app_that_replicas_relieve_is_no_runaway_however_far_it_is_over() {
    let mut world = measured(200, 0);
    for (pods, load) in [(4, 3000), (8, 1500), (16, 750), (32, 375)] {
        world.template[0].cpu_limit = None;
        assert_eq!(run_on(&mut world, pods, load, 5), "app cpu 75%", "on {pods} pods");
    }
}

#[test]
fn a_removed_sidecar_keeps_its_guard_while_pods_have_it() {
    let mut world = World::shop();
    world.spec.sidecars = vec![SidecarPolicy { name: "proxy".into(), guard: GuardPolicy::Always }];
    assert_eq!(observe(&mut world, 2), "app cpu 75%, proxy cpu 800m");
    world.template.pop();
    world.replace_a_pod();
    assert!(observe(&mut world, 2).starts_with("app cpu 75%, proxy cpu 800m, pod cpu "));
    world.finish_rollout();
    assert_eq!(observe(&mut world, 1), "app cpu 75%");
}

#[test]
fn size_alone_does_not_outrank_a_first_container_that_serves_a_port() {
    let mut first = container("php", "php", 0);
    first.ports = vec![9000];
    let template = vec![first, container("gossip", APP_IMAGE, 500)];
    let mut world = World::new(template, Vec::new(), vec![Metric::pod_cpu(percent(75))]);
    world.spec.strategy = Strategy::Measured;
    assert_eq!(observe(&mut world, 90), "pod cpu 75%");
    world.edit_spec(|spec| spec.app_container = Some("gossip".into()));
    assert_eq!(observe(&mut world, 2), "gossip cpu 75%");
}

fn with_worker(metrics: Vec<Metric>) -> World {
    let template = vec![container("app", APP_IMAGE, 1000), container("worker", APP_IMAGE, 1000)];
    World::new(template, Vec::new(), metrics)
}

#[test]
fn a_metric_that_the_user_moves_to_a_further_app_becomes_theirs() {
    let mut world = with_worker(vec![Metric::container_cpu("app", percent(75))]);
    assert_eq!(observe(&mut world, 2), "app cpu 75%, worker cpu 75%");
    world.template.remove(0);
    world.finish_rollout();
    world.hpa.metrics = vec![Metric::container_cpu("worker", percent(75))];
    assert_eq!(observe(&mut world, 2), "worker cpu 75%");
    assert_eq!(world.memory.state.unwrap().declared_metrics(), world.hpa.metrics);
}

#[test]
fn the_metric_of_a_container_that_was_merged_into_the_app_moves_to_it() {
    let mut world = with_worker(vec![Metric::container_cpu("worker", percent(60))]);
    world.spec.app_container = Some("app".into());
    observe(&mut world, 2);
    world.template.pop();
    world.finish_rollout();
    assert_eq!(observe(&mut world, 2), "app cpu 60%");
}

#[test]
fn an_heir_with_a_target_of_its_own_does_not_take_that_of_the_removed_app() {
    let targets = [("app", 30), ("worker", 75)];
    let metrics = targets.map(|(name, target)| Metric::container_cpu(name, percent(target)));
    let mut world = with_worker(metrics.into());
    observe(&mut world, 2);
    world.template.remove(0);
    world.finish_rollout();
    assert_eq!(observe(&mut world, 2), "worker cpu 75%");
}

#[test]
fn an_app_that_the_most_replicas_never_feed_is_rolled_back_within_minutes() {
    for (load, metrics) in [(200, "pod cpu 75%"), (95, "app cpu 75%")] {
        let mut world = measured(100, 1000);
        (world.load, world.hpa.max_replicas) = (load, 4);
        assert_eq!(observe(&mut world, 10), "app cpu 75%");
        assert_eq!(observe(&mut world, 15), metrics, "at {load}m");
    }
}

#[test]
fn a_rollback_ends_if_the_scale_down_shows_that_it_was_load() {
    for (load, metrics) in [(310, "pod cpu 75%"), (600, "app cpu 75%")] {
        let mut world = measured(200, 2000);
        assert_eq!(run_on(&mut world, 4, 330, 11), "app cpu 75%");
        assert_eq!(run_on(&mut world, 16, 300, 3), "pod cpu 75%");
        assert_eq!(run_on(&mut world, 8, load, 3), metrics, "at {load}m");
    }
}

#[test]
fn a_rollback_ends_when_the_declared_metrics_die() {
    let mut world = measured(200, 2000);
    run_on(&mut world, 4, 330, 11);
    assert_eq!(run_on(&mut world, 16, 300, 3), "pod cpu 75%");
    world.injected.push(container("mesh", "linkerd", 0));
    world.finish_rollout();
    assert_eq!(run_on(&mut world, 4, 140, 2), "app cpu 75%");
}

#[test]
fn a_raised_target_stays_within_the_reach_of_the_apps_limit() {
    let mut world = with_raised_target();
    world.template[0].cpu_limit = Some(500);
    world.finish_rollout();
    assert_eq!(run_on(&mut world, 16, 300, 1), "app cpu 400m");
}

#[test]
fn a_further_app_that_the_most_replicas_never_feed_loses_its_metric() {
    for (request, metrics) in [(300, "app cpu 75%"), (800, "app cpu 75%, worker cpu 75%")] {
        let mut world = with_worker(vec![Metric::container_cpu("app", percent(75))]);
        world.hpa.max_replicas = 4;
        observe(&mut world, 2);
        world.template[1].cpu_request = Some(request);
        world.finish_rollout();
        assert_eq!(observe(&mut world, 5), "app cpu 75%, worker cpu 75%");
        assert_eq!(observe(&mut world, 10), metrics, "with a request of {request}m");
    }
}

#[test]
fn a_raised_target_goes_once_the_user_scales_on_the_app_themselves() {
    let mut world = with_raised_target();
    world.hpa.metrics = vec![Metric::container_cpu("app", percent(70))];
    assert_eq!(observe(&mut world, 2), "app cpu 70%");
}

#[test]
fn a_small_target_that_the_app_has_always_been_far_over_is_not_migrated_to() {
    for (load, metrics) in [(280, "app cpu 75%"), (320, "pod cpu 75%")] {
        assert_eq!(run_on(&mut measured(100, 0), 4, load, 2), metrics, "at {load}m");
    }
}

#[test]
fn a_sidecar_whose_own_target_is_above_its_limit_gets_a_guard() {
    for (target, guard) in [(400, ""), (600, ", proxy cpu 800m")] {
        let mut world = World::shop();
        world.hpa.metrics.push(Metric::container_cpu("proxy", percent(target)));
        world.spec.sidecars =
            vec![SidecarPolicy { name: "proxy".into(), guard: GuardPolicy::Always }];
        assert_eq!(observe(&mut world, 2), format!("app cpu 75%, proxy cpu {target}%{guard}"));
    }
}

#[test]
fn a_busy_container_with_a_port_casts_no_doubt_on_an_app_that_leads_the_pod() {
    let mut world = measured(1000, 0);
    world.template[0].ports = vec![8080];
    world.template[1] = Container { ports: vec![7946], ..container("gossip", "gossip", 0) };
    world.finish_rollout();
    assert_eq!(run_on(&mut world, 4, 2, 2), "app cpu 75%");
}
