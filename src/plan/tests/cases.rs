//! Single situations, each with its exact outcome.

use std::sync::Arc;

use chrono::TimeDelta;

use super::world::{APP_IMAGE, World, container, percent};
use crate::analysis::History;
use crate::api::{GuardPolicy, Metric, SidecarPolicy, Strategy, Target, describe_metrics};
use crate::model::formula::Rules;
use crate::model::{Container, Phase, Pod, Ref};
use crate::plan::{Memory, Problem, Reason, ReleaseTo, State, advise, release};

const DURING: &str = "app cpu 750m, api cpu 750m, pod cpu 790m";

fn migrated() -> World {
    let mut world = World::shop();
    assert_eq!(world.converge(), "app cpu 75%");
    world
}

fn half_renamed() -> World {
    let mut world = migrated();
    world.template[0].name = "api".into();
    assert_eq!(world.converge(), DURING, "the HPA is ready before the first new pod");
    world.replace_a_pod();
    world.replace_a_pod();
    assert_eq!(world.pass(), None);
    world
}

fn app_of(containers: &[(&str, u64)], arrange: impl FnOnce(&mut World)) -> Result<String, Problem> {
    let template = containers.iter().map(|(name, request)| container(name, name, *request));
    let mut world = World::new(template.collect(), Vec::new(), vec![Metric::kubernetes_default()]);
    arrange(&mut world);
    world.pass();
    world.advice().map(|advice| advice.app.clone())
}

#[test]
fn the_first_rule_that_applies_finds_the_app() {
    let found = |containers: &[(&str, u64)]| app_of(containers, |_| {});
    assert_eq!(found(&[("istio-proxy", 100)]).unwrap(), "istio-proxy");
    assert_eq!(found(&[("fluent-bit", 900), ("server", 100)]).unwrap(), "server");
    assert_eq!(found(&[("app", 900), ("shop", 100)]).unwrap(), "shop");
    assert_eq!(found(&[("nginx", 900), ("main", 100)]).unwrap(), "main");
    assert_eq!(found(&[("nginx", 100), ("php", 200)]).unwrap(), "php");
    for request in [199, 0] {
        let candidates = vec!["nginx".to_owned(), "php".to_owned()];
        assert_eq!(
            found(&[("nginx", 100), ("php", request)]),
            Err(Problem::AmbiguousAppContainer { candidates })
        );
    }

    let three = [("app", 100), ("a", 100), ("b", 100)];
    let annotated = |world: &mut World| world.default_container = Some("a".into());
    let scaled = |world: &mut World| {
        annotated(world);
        world.hpa.metrics = vec![Metric::container_cpu("b", percent(75))];
    };
    let chosen = |world: &mut World| {
        scaled(world);
        world.spec.app_container = Some("app".into());
    };
    assert_eq!(app_of(&three, annotated).unwrap(), "a");
    assert_eq!(app_of(&three, scaled).unwrap(), "b");
    assert_eq!(app_of(&three, chosen).unwrap(), "app");
}

#[test]
fn the_app_is_remembered_when_the_clues_change() {
    let template = vec![container("nginx", "nginx", 100), container("php", APP_IMAGE, 200)];
    let mut world = World::new(template, Vec::new(), vec![Metric::pod_cpu(percent(75))]);
    assert_eq!(world.converge(), "php cpu 75%");
    world.template[0].cpu_request = Some(900);
    world.finish_rollout();
    assert_eq!(world.converge(), "php cpu 75%");
}

#[test]
fn app_container_may_run_ahead_of_a_swap() {
    let mut world = migrated();
    world.edit_spec(|spec| spec.app_container = Some("proxy".into()));
    world.converge();
    (world.template[0].name, world.template[1].name) = ("proxy".into(), "app".into());
    world.converge();
    world.finish_rollout();
    assert_eq!(world.converge(), "proxy cpu 75%");
}

#[test]
fn an_app_that_loses_its_request_is_scaled_by_the_last_one() {
    let mut world = migrated();
    world.template[0].cpu_request = None;
    world.finish_rollout();
    assert_eq!(world.converge(), "app cpu 750m");
}

#[test]
fn an_average_value_target_needs_no_request() {
    let template = vec![container("app", APP_IMAGE, 0), container("envoy", "envoy", 0)];
    let mut world =
        World::new(template, Vec::new(), vec![Metric::pod_cpu(Target::millicores(600))]);
    assert_eq!(world.converge(), "app cpu 600m");
}

#[test]
fn an_app_that_cannot_be_followed_leaves_the_declared_metric() {
    let mut world = migrated();
    world.template.splice(..1, [container("left", "a", 500), container("right", "b", 500)]);
    world.converge();
    world.finish_rollout();
    assert_eq!(world.converge(), "pod cpu 75%");
    assert_eq!(world.advice().unwrap().problem.as_ref().unwrap().reason(), "AppContainerNotFound");

    world.edit_spec(|spec| spec.app_container = Some("right".into()));
    assert_eq!(world.converge(), "right cpu 75%");
}

#[test]
fn a_mix_that_stands_still_keeps_only_what_works() {
    for (rules, metrics) in
        [(Rules::V1_32, "pod cpu 790m"), (Rules::V1_34, DURING), (Rules::V1_35, DURING)]
    {
        let mut world = half_renamed();
        world.rules = rules;
        assert_eq!(world.converge(), DURING);
        world.paused = true;
        assert_eq!(world.converge(), metrics);
        world.now += TimeDelta::minutes(10);
        assert_eq!(world.converge(), "pod cpu 790m");
    }
}

#[test]
fn a_crash_loop_gets_a_bridge_only_where_it_breaks_the_metric() {
    for (rules, metrics) in [(Rules::V1_32, "pod cpu 790m"), (Rules::V1_34, "app cpu 75%")] {
        let mut world = migrated();
        world.rules = rules;
        let (now, pod) = (world.now, Arc::make_mut(&mut world.pods[0]));
        (pod.ready, pod.restarted) = (false, Some(now));
        assert_eq!(world.converge(), metrics);

        Arc::make_mut(&mut world.pods[0]).ready = true;
        assert_eq!(world.converge(), metrics, "it runs between two crashes");
        world.now += TimeDelta::minutes(10);
        assert_eq!(world.converge(), "app cpu 75%");
    }
}

#[test]
fn a_rollout_that_adds_the_missing_request_needs_no_migration() {
    let template = vec![container("app", APP_IMAGE, 1000), container("envoy", "envoy", 0)];
    let mut world = World::new(template, Vec::new(), vec![Metric::pod_cpu(percent(75))]);
    world.spec.strategy = Strategy::Measured;
    world.template[1].cpu_request = Some(50);
    world.now += TimeDelta::seconds(1);
    world.replace_a_pod();
    assert_eq!(world.converge(), "pod cpu 75%");

    Arc::make_mut(&mut world.pods[0]).phase = Phase::Failed;
    (0..3).for_each(|_| world.replace_a_pod());
    assert_eq!(world.converge(), "app cpu 75%", "an evicted old pod would keep it dead");
}

#[test]
fn a_stray_pod_without_a_request_does_not_hurry_a_large_scale_down() {
    for (load, at_once) in [(750, "app cpu 75%"), (100, "pod cpu 75%")] {
        let mut world = World::shop();
        (world.spec.strategy, world.load, world.sidecar_cpu) = (Strategy::Measured, load, 240);
        let job = world.start_pod(Phase::Succeeded);
        job.owner = Some(Ref::new("Job", "schema").into());
        job.shape = Arc::new([container("migrate", "flyway", 0)].into_iter().collect());
        assert_eq!(world.converge(), at_once);
        let harm = world.advice().unwrap().harm().unwrap();
        assert!(
            harm.starts_with("MissingRequest: migrate in a pod of Job/schema has no"),
            "{harm}"
        );

        for _ in 0..=60 {
            world.now += TimeDelta::minutes(1);
            world.pass();
        }
        assert_eq!(world.converge(), "app cpu 75%");
        world.rules = Rules::V1_35;
        assert_eq!(world.converge(), "app cpu 750m");
    }
}

#[test]
fn a_request_is_missing_only_once_a_pod_lacks_it() {
    for (admitted, metrics) in [(Some(100), "pod cpu 75%"), (None, "app cpu 75%")] {
        let mut world = World::shop();
        world.spec.strategy = Strategy::Measured;
        world.template.push(container("logs", "vector", 0));
        assert_eq!(world.converge(), "pod cpu 75%");
        let pod = world.start_pod(Phase::Running);
        Arc::make_mut(&mut pod.shape).containers[2].cpu_request = admitted;
        assert_eq!(world.converge(), metrics);
    }
}

#[test]
fn a_sample_leaves_out_pods_that_do_not_show_the_load() {
    let mut world = World::shop();
    let (now, steady) = (world.now, world.usage(750));
    world.start_pod(Phase::Running).ready_changed = Some(now);
    world.start_pod(Phase::Running).ready = false;
    world.start_pod(Phase::Running).deleted = Some(now);
    world.start_pod(Phase::Running).owner = Some(Ref::new("Job", "schema").into());
    let odd = world.usage(5000);
    let reading = |pod: &Arc<Pod>| {
        Some((pod.id.name.clone(), steady.of(&pod.id.name).or(odd.of(&pod.id.name))?.clone()))
    };
    let usage = world.pods.iter().filter_map(reading).collect();
    world.start_pod(Phase::Running);

    let sample =
        advise(&world.snapshot(), Some(&usage), History::default(), now).unwrap().sample.unwrap();
    assert_eq!(
        (sample.pods, sample.app, sample.sidecars),
        (6, 750.0, vec![("proxy".into(), 40.0)])
    );
}

#[test]
fn a_reordered_list_is_not_written() {
    let mut world = half_renamed();
    world.hpa.metrics.reverse();
    assert_eq!(world.pass(), None);
}

#[test]
fn an_edited_guard_becomes_the_users_metric() {
    let mut world = migrated();
    world.edit_spec(|spec| {
        spec.sidecars = vec![SidecarPolicy { name: "proxy".into(), guard: GuardPolicy::Always }]
    });
    assert_eq!(world.converge(), "app cpu 75%, proxy cpu 800m");
    world.hpa.metrics[1] = Metric::container_cpu("proxy", Target::millicores(600));
    assert_eq!(world.converge(), "app cpu 75%, proxy cpu 600m");
    world.edit_spec(|spec| spec.strategy = Strategy::Resource);
    assert_eq!(world.converge(), "pod cpu 75%, proxy cpu 600m");
}

#[test]
fn a_rename_is_not_held_up_by_a_back_off() {
    let mut world = migrated();
    for _ in 0..3 {
        world.converge();
        world.hpa.metrics = vec![Metric::pod_cpu(percent(75))];
    }
    assert_eq!(world.pass(), None);
    world.template[0].name = "api".into();
    // The first attempt meets a conflict.
    world.memory = world.decide(world.memory.clone()).memory;
    assert_eq!(describe_metrics(&world.pass().unwrap().metrics), DURING);
}

#[test]
fn without_our_object_a_rename_is_finished_and_no_other_begun() {
    let mut world = half_renamed();
    (world.generation, world.memory) = (None, Memory::default());
    world.finish_rollout();
    assert_eq!(world.pass().unwrap().reason, Reason::ContainersChanged);
    world.template[0].name = "web".into();
    assert_eq!(world.converge(), "api cpu 75%");
}

#[test]
fn an_annotation_copied_from_another_hpa_is_not_believed() {
    let mut hpa = migrated().hpa;
    assert!(State::of(&hpa).is_some());
    hpa.target.name = "other".into();
    assert_eq!(State::of(&hpa), None);
}

#[test]
fn release_gives_the_metrics_at_rest_or_as_declared() {
    let world = half_renamed();
    let snapshot = world.snapshot();
    for (to, metrics, mid_rename) in
        [(ReleaseTo::Ours, "api cpu 75%", true), (ReleaseTo::Declared, "pod cpu 75%", false)]
    {
        let release = release(&snapshot, &snapshot.hpas[0], to, world.now).unwrap().unwrap();
        assert_eq!(
            (describe_metrics(&release.metrics).as_str(), release.mid_rename),
            (metrics, mid_rename)
        );
    }
}

#[test]
fn the_state_stays_small_through_any_number_of_changes() {
    let mut world = migrated();
    for round in 0..100 {
        world.template[0].name = format!("app-{round}");
        world.template[1] = Container {
            ports: vec![round],
            ..container(&format!("side-{round}"), &format!("i{round}"), 100)
        };
        world.converge();
        world.finish_rollout();
    }
    assert_eq!(world.converge(), "app-99 cpu 75%");
    assert!(world.hpa.state.unwrap().len() < 2500);
}

/// Each format that a release has stored stays here, and must keep opening whole.
#[test]
fn state_of_format_1_opens_whole_and_carries_on() {
    let stored = include_str!("../../../tests/fixtures/state-v1.json").trim();
    let state = State::decode(stored).unwrap().unwrap();
    assert_eq!(state.encode(), stored);

    let mut world = World::shop();
    world.now += TimeDelta::minutes(3);
    world.template[0].name = "api".into();
    world.spec.sidecars = vec![SidecarPolicy { name: "proxy".into(), guard: GuardPolicy::Always }];
    (world.hpa.metrics, world.hpa.state) = (state.metrics.written_metrics(), Some(stored.into()));
    world.finish_rollout();
    assert_eq!(world.converge(), "api cpu 75%, External queue, proxy cpu 800m");
    world.edit_spec(|spec| spec.strategy = Strategy::Resource);
    assert_eq!(world.converge(), "pod cpu 75%, External queue");
}
