//! Releases that change several containers at once, and what users then write on the HPA.

use super::world::{APP_IMAGE, World, container, observe, percent};
use crate::api::Metric;
use crate::model::Container;

fn serving(port: u16, container: Container) -> Container {
    Container { ports: vec![port], ..container }
}

fn web_and_worker(targets: &[(&str, u32)]) -> World {
    let web = serving(80, container("web", APP_IMAGE, 1000));
    let metrics = targets.iter().map(|&(name, n)| Metric::container_cpu(name, percent(n)));
    let template = vec![web, container("worker", APP_IMAGE, 1000)];
    let mut world = World::new(template, Vec::new(), metrics.collect());
    world.spec.app_container = Some("web".into());
    observe(&mut world, 2);
    world
}

#[test]
fn a_new_container_on_the_old_image_is_not_the_worker_that_was_merged() {
    let mut world = web_and_worker(&[("web", 75), ("worker", 60)]);
    world.template[0].repository = "shop-next".into();
    world.template[1] = container("cron", APP_IMAGE, 100);
    world.finish_rollout();
    world.load = 40;
    assert_eq!(observe(&mut world, 1), "web cpu 75%");
}

#[test]
fn a_worker_that_moves_to_a_new_image_with_the_app_keeps_its_metric() {
    let mut world = web_and_worker(&[("web", 75), ("worker", 60)]);
    world.template.push(container("cron", "shop-next", 10_000));
    world.finish_rollout();
    observe(&mut world, 1);
    world.template.pop();
    world.template.iter_mut().for_each(|container| container.repository = "shop-next".into());
    world.finish_rollout();
    assert_eq!(observe(&mut world, 1), "web cpu 75%, worker cpu 60%");
}

#[test]
fn the_app_is_known_by_its_port_when_it_gains_another_and_leaves_its_image_behind() {
    let mut world = web_and_worker(&[("web", 75)]);
    world.template.pop();
    world.finish_rollout();
    observe(&mut world, 1);
    let api = Container { ports: vec![80, 443], ..container("api", "shop-next", 1000) };
    world.template = vec![api, container("cron", APP_IMAGE, 10_000)];
    world.finish_rollout();
    assert_eq!(observe(&mut world, 1), "api cpu 75%");
}

#[test]
fn a_metric_that_the_user_moves_to_a_further_app_is_theirs_beside_their_others() {
    let mut world = web_and_worker(&[("web", 75), ("proxy", 60)]);
    world.template.push(container("proxy", "envoy", 200));
    world.finish_rollout();
    assert_eq!(observe(&mut world, 2), "web cpu 75%, proxy cpu 60%, worker cpu 75%");
    world.hpa.metrics.remove(0);
    let theirs = world.hpa.metrics.clone();
    observe(&mut world, 1);
    assert_eq!(world.memory.state.unwrap().declared_metrics(), theirs);
}

#[test]
fn a_target_for_the_app_stands_beside_the_name_of_a_container_that_was_merged_into_it() {
    let mut world = web_and_worker(&[("worker", 60)]);
    world.template.pop();
    world.finish_rollout();
    assert_eq!(observe(&mut world, 2), "web cpu 60%");
    let targets = [("web", 70), ("worker", 60)];
    world.hpa.metrics = targets.map(|(name, n)| Metric::container_cpu(name, percent(n))).into();
    assert_eq!(observe(&mut world, 2), "web cpu 70%");
}

#[test]
fn a_gateways_old_name_stands_for_its_app() {
    let template = vec![container("shop", "fluentd", 1000), container("logs", "vector", 100)];
    let old = Metric::container_cpu("fluentd", percent(60));
    assert_eq!(World::new(template, Vec::new(), vec![old]).converge(), "shop cpu 60%");
}

#[test]
fn a_worker_is_followed_to_a_new_name_and_image_and_back() {
    let mut world = web_and_worker(&[("web", 75), ("worker", 60)]);
    let before = world.template.clone();
    world.template.iter_mut().for_each(|container| container.repository = "shop-next".into());
    world.template[1].name = "jobs".into();
    world.template.push(container("cron", APP_IMAGE, 10_000));
    world.finish_rollout();
    assert_eq!(observe(&mut world, 1), "web cpu 75%, jobs cpu 60%");
    world.template = before;
    world.finish_rollout();
    assert_eq!(observe(&mut world, 1), "web cpu 75%, worker cpu 60%");
}

#[test]
fn a_merged_worker_gets_its_metric_back_in_a_rollback() {
    let mut world = web_and_worker(&[("web", 75), ("worker", 60)]);
    let before = world.template.clone();
    world.template[0].repository = "shop-next".into();
    world.template[1] = container("cron", APP_IMAGE, 10_000);
    world.finish_rollout();
    observe(&mut world, 1);
    world.template = before;
    world.finish_rollout();
    assert_eq!(observe(&mut world, 1), "web cpu 75%, worker cpu 60%");
}

#[test]
fn a_manifest_that_catches_up_with_a_rename_is_the_users_new_list() {
    let mut world = web_and_worker(&[("web", 75)]);
    world.template[0].name = "api".into();
    world.finish_rollout();
    assert_eq!(observe(&mut world, 2), "api cpu 75%, worker cpu 75%");
    world.hpa.metrics.pop();
    let theirs = world.hpa.metrics.clone();
    observe(&mut world, 1);
    assert_eq!(world.memory.state.unwrap().declared_metrics(), theirs);
}
