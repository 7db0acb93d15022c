use super::*;
use crate::api::GuardPolicy;

fn watch() -> Watch {
    Watch::new(&[("app", 1000, 0), ("sidecar", 100, 500)])
}

/// Plays the HPA on the app at 75% and the guards, for an app that needs `load` in all and a
/// sidecar that wants `cpu(app per pod)`. Returns the most replicas and the changes of the guards.
fn scale(watch: &mut Watch, load: f64, cpu: impl Fn(f64) -> f64) -> (u32, usize) {
    let (mut most, mut changes) = (0, 0);
    for _ in 0..60 {
        let (app, before) = (load / f64::from(watch.replicas), watch.guards.clone());
        watch.run(1, |_| [app, cpu(app)]);
        changes += usize::from(watch.guards != before);
        let guards = watch.guards.targets().map(|(_, target)| cpu(app).min(500.0) / target as f64);
        let ratio = guards.fold(app / 750.0, f64::max);
        if (ratio - 1.0).abs() > 0.1 {
            let wanted = (ratio * f64::from(watch.replicas)).ceil() as u32;
            watch.replicas = wanted.clamp(2, watch.max_replicas);
        }
        most = most.max(watch.replicas);
    }
    (most, changes)
}

#[test]
fn only_a_follower_with_a_limit_is_guarded() {
    let mut watch = Watch::new(&[
        ("app", 1000, 0),
        ("proxy", 300, 500),
        ("unlimited-proxy", 300, 0),
        ("steady", 100, 500),
        ("idle", 100, 500),
    ]);
    watch.run(HOUR + 1, |step| {
        let [app, proxy] = proxied(700.0, 0.3)(step);
        [app, proxy, proxy, 80.0, 2.0]
    });
    assert_eq!(watch.guarded(), [("proxy", 400)]);

    let policy = |name: &str, guard| SidecarPolicy { name: name.into(), guard };
    watch.policies = vec![
        policy("proxy", GuardPolicy::Never),
        policy("unlimited-proxy", GuardPolicy::Always),
        policy("idle", GuardPolicy::Always),
        policy("absent", GuardPolicy::Always),
    ];
    watch.assess();
    assert_eq!(watch.guarded(), [("idle", 400), ("unlimited-proxy", 240)]);
}

#[test]
fn a_guard_outlives_its_history_and_follows_name_and_limit() {
    let mut watch = watch();
    watch.run(HOUR + 1, proxied(700.0, 0.3));
    (watch.history, watch.assessment) = Default::default();
    watch.guards.rename(&[("sidecar".into(), "envoy".into())]);
    watch.shape = shape(&[("app", 1000, 0), ("envoy", 100, 1000)]);
    watch.assess();
    assert_eq!(watch.guarded(), [("envoy", 800)]);
    watch.shape.containers.pop();
    watch.assess();
    assert!(watch.guards.is_empty());
}

#[test]
fn a_starved_proxy_keeps_its_guard_even_if_doubling_is_not_enough() {
    for (slope, replicas) in [(0.8, 13), (1.3, 20), (1.45, 22)] {
        let mut watch = watch();
        let (most, changes) = scale(&mut watch, 6000.0, |app| slope * app);
        assert_eq!((watch.guarded(), changes), (vec![("sidecar", 400)], 2), "{slope}");
        assert!(most.abs_diff(replicas) <= 2 && !watch.assessment.sidecars[0].saturated, "{most}");
    }
}

#[test]
fn a_spinning_shipper_loses_its_trial_for_good() {
    for max_replicas in [100, 12] {
        let mut watch =
            Watch { max_replicas, ..Watch::new(&[("app", 1000, 0), ("shipping", 100, 500)]) };
        let (most, changes) = scale(&mut watch, 6000.0, |_| 500.0);
        assert!(most <= 28.min(max_replicas), "{most}");
        assert_eq!((watch.replicas, changes, watch.guards.failed_trial("shipping")), (8, 2, true));

        (watch.history, watch.assessment) = Default::default();
        assert_eq!(scale(&mut watch, 6000.0, |_| 500.0), (8, 0));
        watch.shape.containers[1].cpu_limit = Some(450);
        watch.run(3, |_| [750.0, 500.0]);
        assert_eq!(watch.guarded(), [("shipping", 360)], "a new limit gets a new trial");
    }
}

#[test]
fn a_throttled_proxy_is_tried_on_eight_times_the_replicas() {
    let mut front = watch();
    for _ in 0..60 {
        // Its own traffic takes 45 replicas, where the app's takes 8.
        let pods = f64::from(front.replicas);
        front.run(1, |_| [6000.0 / pods, 18_000.0 / pods]);
        if front.guards.targets().any(|(_, target)| 18_000.0 / pods > target as f64 * 1.1) {
            front.replicas += front.replicas.div_ceil(4);
        }
    }
    assert_eq!(front.guarded(), [("sidecar", 400)]);
    assert!((41..=52).contains(&front.replicas), "{}", front.replicas);

    let mut spinner = watch();
    let (most, _) = scale(&mut spinner, 6000.0, |_| 500.0);
    assert!((64..100).contains(&most), "{most}");
    assert_eq!((spinner.replicas, spinner.guarded()), (8, vec![]));
}

#[test]
fn a_shipper_that_has_already_driven_replicas_to_the_maximum_lets_go() {
    let mut watch = Watch { replicas: 30, max_replicas: 30, ..watch() };
    watch.run(4, |_| [200.0, 500.0]);
    assert!(watch.guards.failed_trial("sidecar"));
}

#[test]
fn a_follower_goes_on_trial_only_if_load_does_not_explain_its_saturation() {
    let mut proxy = watch();
    proxy.run(HOUR + 1, proxied(700.0, 0.5));
    let mut shipper = proxy.clone();
    proxy.max_replicas = 20;
    assert_eq!(scale(&mut proxy, 40_000.0, |app| 0.5 * app), (20, 0));

    scale(&mut shipper, 6000.0, |_| 500.0);
    assert_eq!((shipper.replicas, shipper.guarded()), (8, vec![]));
    shipper.run(5, proxied(700.0, 0.5));
    assert_eq!(shipper.guarded(), [("sidecar", 400)], "it follows load again");
}

/// The guards of a sidecar whose CPU per pod stays the same through four scale-downs.
fn after_unrelieved_scale_downs(ports: Vec<u16>) -> Vec<u64> {
    let mut watch = Watch { replicas: 32, ..watch() };
    watch.shape.containers[1].ports = ports;
    watch.run(HOUR + 1, proxied(700.0, 0.3));
    for replicas in [32, 16, 8, 4, 2] {
        watch.replicas = replicas;
        watch.run(10, |_| [2800.0 / f64::from(replicas), 212.0]);
    }
    assert_eq!(watch.assessment.sidecars[0].relief, Relief::Unrelieved);
    watch.guards.targets().map(|(_, target)| target).collect()
}

#[test]
fn scale_downs_under_a_falling_load_do_not_take_a_proxys_guard() {
    assert_eq!(after_unrelieved_scale_downs(vec![8080]), [400]);
    assert_eq!(after_unrelieved_scale_downs(Vec::new()), [0; 0]);
}

#[test]
fn a_further_app_that_rests_above_its_target_loses_its_metric() {
    for (resting, guarded) in [(100.0, vec![]), (40.0, vec![("worker", 75)])] {
        let mut watch = Watch::new(&[("app", 1000, 0), ("worker", 100, 0)]);
        watch.shape.containers.iter_mut().for_each(|app| app.repository = "shop".into());
        for pods in [8, 20] {
            watch.replicas = pods;
            watch.run(4, |_| [6000.0 / f64::from(pods), resting + 1000.0 / f64::from(pods)]);
        }
        assert_eq!(watch.guarded(), guarded, "resting at {resting}m");
    }
}

fn beside_a_port(name: &str) -> Watch {
    let mut watch = Watch::new(&[("app", 1000, 0), (name, 100, 500)]);
    watch.shape.containers[1].ports = vec![7946];
    watch
}

#[test]
fn a_container_that_added_replicas_take_to_its_ceiling_gets_no_guard() {
    let mut watch = beside_a_port("gossip");
    for pods in [8, 20] {
        watch.replicas = pods;
        watch.run(4, |_| [15_000.0 / f64::from(pods), 30.0 * f64::from(pods)]);
    }
    assert_eq!(watch.guarded(), []);
}

#[test]
fn a_guard_returns_if_the_last_replicas_of_its_trial_relieve_the_container() {
    let mut watch = beside_a_port("cache");
    for (pods, is_dropped) in [(8, false), (16, true), (26, false)] {
        watch.replicas = pods;
        watch.run(4, |_| [6000.0 / f64::from(pods), 10_000.0 / f64::from(pods)]);
        assert_eq!(watch.guards.failed_trial("cache"), is_dropped, "on {pods} pods");
    }
    assert_eq!(watch.guarded(), [("cache", 400)]);
}

#[test]
fn an_app_at_rest_is_not_taken_for_one_that_a_sidecar_holds_back() {
    let mut watch = beside_a_port("gossip");
    for pods in [8, 16] {
        watch.replicas = pods;
        watch.run(4, |_| [9.0, 500.0]);
    }
    assert!(watch.guards.failed_trial("gossip"));
}

#[test]
fn a_falling_load_does_not_start_a_trial_over_for_good() {
    let mut watch = beside_a_port("gossip");
    for (pods, load) in [(8, 6000.0), (12, 5500.0), (13, 3500.0), (16, 2000.0)] {
        watch.replicas = pods;
        watch.run(4, |_| [load / f64::from(pods), 500.0]);
    }
    assert!(watch.guards.failed_trial("gossip"));
}

#[test]
fn a_trial_ends_at_the_most_replicas_beside_an_app_with_a_token_request() {
    let mut watch = Watch { max_replicas: 12, ..beside_a_port("gossip") };
    watch.shape.containers[0].cpu_request = Some(10);
    watch.has_app_target = false;
    for pods in [8, 12] {
        watch.replicas = pods;
        watch.run(4, |_| [480.0 / f64::from(pods), 500.0]);
    }
    assert!(watch.guards.failed_trial("gossip"));
}
