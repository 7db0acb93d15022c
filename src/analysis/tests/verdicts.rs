use fastrand::Rng;

use super::*;
use crate::api::Pattern::{FollowsLoad, Idle, Independent, Saturated, Unknown};
use crate::api::Status;
use crate::api::Verdict::{Diluted, Inflated, MissingRequest, Observing, Proportional};

const APP: (&str, u64, u64) = ("app", 1000, 0);

fn bursts(step: usize) -> f64 {
    if step % 40 < 7 { 400.0 } else { 20.0 }
}

#[test]
fn each_kind_of_sidecar_gets_its_verdict_and_pattern() {
    type Cpu = fn(usize) -> f64;
    let cases: [(&str, u64, u64, Cpu, Verdict, Pattern); 8] = [
        ("fitting proxy", 300, 1000, |step| 0.29 * wave(step, 700.0), Proportional, FollowsLoad),
        ("oversized proxy", 400, 1000, |step| 0.07 * wave(step, 700.0), Diluted, FollowsLoad),
        ("hot proxy", 100, 2000, |step| 0.9 * wave(step, 700.0), Proportional, FollowsLoad),
        ("tight proxy", 300, 300, |step| 0.36 * wave(step, 700.0), Diluted, FollowsLoad),
        ("idle agent", 250, 500, |_| 3.0, Diluted, Idle),
        ("small idle agent", 50, 500, |_| 3.0, Proportional, Idle),
        ("bursty shipper", 100, 500, bursts, Inflated, Independent),
        ("spinning shipper", 100, 500, |_| 500.0, Inflated, Saturated),
    ];
    for (name, request, limit, cpu, verdict, pattern) in cases {
        let mut watch = Watch::new(&[APP, ("sidecar", request, limit)]);
        watch.run(HOUR + 1, |step| [wave(step, 700.0), cpu(step)]);
        let expected = ((verdict, verdict != Proportional), vec![pattern]);
        assert_eq!((watch.verdict(), watch.patterns()), expected, "{name}");
    }
}

#[test]
fn dilution_shows_without_any_change_of_load() {
    let mut watch = Watch::new(&[APP, ("auth-proxy", 300, 500), ("fluent-bit", 100, 0)]);
    watch.target = Target::Utilization(80);
    watch.run(9, |_| [950.0, 60.0, 25.0]);
    assert_eq!(watch.verdict(), (Observing, false));
    watch.run(1, |_| [950.0, 60.0, 25.0]);
    assert_eq!(watch.verdict(), (Diluted, false));
    watch.assert_says("waits for 30s more");
    watch.run(1, |_| [950.0, 60.0, 25.0]);
    assert_eq!((watch.verdict(), watch.patterns()), ((Diluted, true), vec![Unknown, Unknown]));
    assert_eq!(
        watch.assessment.message.to_string(),
        "HPA reads 73% while app is at 95% of its request, and reaches 80% only with app at 103%; \
         scale on app instead"
    );
}

#[test]
fn an_idle_workload_proves_nothing() {
    let mut watch = Watch::new(&[APP, ("proxy", 1000, 0)]);
    watch.run(3 * HOUR, |step| [wave(step, 0.01), wave(step, 0.7)]);
    assert_eq!((watch.verdict(), watch.patterns()), ((Observing, false), vec![Idle]));
    assert!(watch.assessment.sidecars[0].correlation > Some(0.99));
}

#[test]
fn a_busy_sidecar_under_flat_load_is_not_guessed_at() {
    let mut watch = Watch::new(&[APP, ("proxy", 100, 0)]);
    watch.run(2 * HOUR, |_| [430.0, 390.0]);
    assert_eq!((watch.verdict(), watch.patterns()), ((Observing, false), vec![Unknown]));
    watch.assert_says("has not varied enough");
}

#[test]
fn a_hot_proxy_gets_advice_on_its_request() {
    let mut watch = Watch::new(&[APP, ("proxy", 100, 0)]);
    watch.run(HOUR + 1, proxied(430.0, 0.9));
    watch.assert_says(
        "proxy works with the load and outgrows its request; raise that to about 910m",
    );
}

#[test]
fn one_spike_is_no_habit() {
    let mut watch = Watch::new(&[APP, ("agent", 50, 0)]);
    watch.run(24 * HOUR, |step| [wave(step, 700.0), if step == 2000 { 900.0 } else { 20.0 }]);
    assert_eq!(watch.verdict(), (Proportional, false));
}

#[test]
fn inflation_stands_until_its_last_burst_leaves_the_window() {
    let mut watch = Watch::new(&[APP, ("logs", 100, 0)]);
    watch.interval = TimeDelta::minutes(2);
    watch.run(40, |step| [wave(step, 700.0), bursts(step)]);
    for (days, verdict) in [(6, Inflated), (3, Proportional)] {
        watch.run(days * 720, |step| [wave(step, 700.0), 20.0]);
        assert_eq!(watch.assessment.verdict, verdict);
    }
}

#[test]
fn mild_dilution_is_judged_by_what_the_app_goes_through() {
    let mut calm = Watch::new(&[APP, ("agent", 160, 0)]);
    let mut spiky = calm.clone();
    calm.run(6 * HOUR, |step| [wave(step, 750.0), 3.0]);
    assert_eq!(calm.verdict(), (Observing, false));
    calm.assert_says("a verdict takes 20 over 6h");
    calm.run(1, |_| [750.0, 3.0]);
    assert_eq!(calm.verdict(), (Proportional, false));

    spiky.run(HOUR + 1, |step| [wave(step, 870.0), 3.0]);
    for (request, verdict) in [(160, Diluted), (70, Diluted), (10, Proportional)] {
        spiky.shape.containers[1].cpu_request = Some(request);
        spiky.assess();
        assert_eq!(spiky.verdict(), (verdict, verdict == Diluted), "{request}");
    }
}

#[test]
fn a_missing_request_is_mended_at_once_unless_a_sidecar_could_run_short() {
    let mut busy = Watch::new(&[APP, ("proxy", 0, 500), ("logs", 0, 0)]);
    busy.assess();
    assert_eq!(busy.verdict(), (MissingRequest, false));
    busy.assert_says("proxy and logs have no CPU request");
    let (mut quiet, mut small, mut light) = (busy.clone(), busy.clone(), busy.clone());
    light.run(1, |_| [300.0, 60.0, 5.0]);
    assert_eq!(light.verdict(), (MissingRequest, true), "half the pods leave the proxy room");
    busy.run(1, |_| [570.0, 60.0, 5.0]);
    assert_eq!(busy.verdict(), (MissingRequest, true));
    small.replicas = 2;
    small.assess();
    assert_eq!(small.verdict(), (MissingRequest, true));

    quiet.run(HOUR, |_| [300.0, 300.0, 5.0]);
    assert_eq!(quiet.verdict(), (MissingRequest, false));
    quiet.assert_says("would take 8 replicas to 4");
    let mut rising = quiet.clone();
    rising.interval = TimeDelta::seconds(1);
    rising.run(1, |_| [900.0, 300.0, 5.0]);
    quiet.run(1, |_| [300.0, 300.0, 5.0]);
    assert_eq!([quiet.verdict(), rising.verdict()], [(MissingRequest, true); 2]);
}

#[test]
fn an_app_without_a_request_needs_an_absolute_target() {
    let mut watch = Watch::new(&[("app", 0, 0), ("proxy", 100, 0)]);
    watch.run(HOUR + 1, proxied(700.0, 0.1));
    assert_eq!(watch.verdict(), (MissingRequest, false));
    watch.assert_says("give app a CPU request");
    watch.app_target = Some(Target::millicores(700));
    watch.assess();
    assert_eq!(watch.verdict(), (MissingRequest, true));
    watch.target = Target::millicores(800);
    watch.assess();
    assert_eq!(watch.verdict(), (Proportional, false));
}

#[test]
fn a_verdict_on_the_threshold_does_not_flap() {
    // With 213m the app is at 90.9% when the pod metric is at 75%, and at 100% when it reacts.
    for request in 208..218 {
        let mut rng = Rng::with_seed(request);
        let mut watch = Watch::new(&[APP, ("agent", request, 0)]);
        watch.analysis.window = Period(TimeDelta::hours(2));
        let mut verdicts = Vec::new();
        for step in 0..12 * HOUR {
            let agent = 1.0 + 3.0 * rng.f64() * (step / 300 % 2) as f64;
            watch.run(1, |_| [wave(step, 700.0), agent]);
            verdicts.push(watch.assessment.verdict);
        }
        verdicts.dedup();
        std::assert_matches!(verdicts[..], [Observing, _] | [Observing, _, Diluted]);
    }
}

#[test]
fn status_is_enough_to_hold_a_verdict_through_a_restart() {
    let mut watch = Watch::new(&[APP, ("agent", 230, 0)]);
    watch.run(7 * HOUR, |step| [wave(step, 700.0), 3.0]);
    watch.shape.containers[1].cpu_request = Some(200);
    let (verdict, sidecars) = (Some(Diluted), watch.assessment.sidecar_statuses());
    let mut forgetful = Watch { assessment: Assessment::default(), ..watch.clone() };
    watch.assessment =
        Assessment::from_status(&Status { verdict, sidecars, ..Status::default() }).unwrap();
    watch.assess();
    forgetful.assess();
    assert_eq!((watch.verdict().0, forgetful.verdict().0), (Diluted, Proportional));
}

#[test]
fn changes_show_at_once_however_long_the_history() {
    let mut settled = Watch::new(&[APP, ("proxy", 300, 1000)]);
    settled.interval = TimeDelta::minutes(10);
    settled.run(1000, proxied(700.0, 0.29));
    (settled.interval, settled.analysis.min_duration) =
        (TimeDelta::seconds(1), Period(TimeDelta::seconds(5)));
    assert_eq!(settled.verdict(), (Proportional, false));

    let mut watch = settled.clone();
    watch.run(10, |_| [200.0, 60.0]);
    assert_eq!(watch.assessment.app_mean.map(|cpu| (cpu / 5.0).round() * 5.0), Some(200.0));

    let mut watch = settled.clone();
    watch.shape.containers[1].cpu_request = Some(1000);
    watch.assess();
    assert_eq!(watch.verdict(), (Diluted, true));

    let mut watch = settled.clone();
    watch.run(3, |_| [700.0, 1000.0]);
    assert!(watch.assessment.sidecars[0].saturated);
    watch.run(7, |_| [700.0, 1000.0]);
    assert_eq!((watch.verdict(), watch.patterns()), ((Inflated, true), vec![FollowsLoad]));

    let mut watch = settled.clone();
    watch.shape = shape(&[APP, ("proxy", 300, 1000), ("agent", 500, 0)]);
    watch.run(9, |_| [700.0, 205.0, 3.0]);
    assert_eq!(
        (watch.verdict(), watch.patterns()),
        ((Observing, false), vec![FollowsLoad, Unknown])
    );
    watch.run(1, |_| [700.0, 205.0, 3.0]);
    assert_eq!(watch.verdict(), (Diluted, true));
    watch.shape = settled.shape;
    watch.assess();
    assert_eq!(watch.verdict(), (Proportional, false));
}

#[test]
fn raising_a_limit_ends_saturation() {
    let mut watch = Watch::new(&[APP, ("proxy", 200, 200)]);
    watch.run(2 * HOUR, proxied(700.0, 0.5));
    assert_eq!(watch.patterns(), [Saturated]);
    watch.shape.containers[1].cpu_limit = Some(1000);
    watch.assess();
    assert!(!watch.assessment.sidecars[0].saturated);
    watch.run(HOUR + 1, proxied(700.0, 0.5));
    assert_eq!((watch.verdict(), watch.patterns()), ((Proportional, false), vec![FollowsLoad]));
}

#[test]
fn old_samples_say_nothing_of_the_present() {
    let mut watch = Watch::new(&[APP, ("logs", 100, 500)]);
    watch.run(2 * HOUR, |_| [700.0, 500.0]);
    watch.now += TimeDelta::minutes(11);
    watch.assess();
    assert_eq!((watch.assessment.app_mean, watch.assessment.sidecars[0].saturated), (None, false));
    watch.now += WEEK;
    watch.assess();
    assert_eq!((watch.verdict(), watch.patterns()), ((Observing, false), vec![Unknown]));
}

#[test]
fn a_wait_as_long_as_the_window_ends() {
    let mut watch = Watch::new(&[APP, ("logs", 100, 500)]);
    watch.analysis.window = watch.analysis.min_duration;
    watch.run(HOUR, |step| [wave(step, 700.0), bursts(step)]);
    for step in 0..3 * HOUR {
        watch.run(1, |_| [wave(step, 700.0), bursts(step)]);
        assert_eq!(watch.verdict(), (Inflated, true), "{step}");
    }
}

#[test]
fn a_noisy_proxy_with_a_fitting_request_is_never_migrated() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (slope, level) = (0.03 + 0.9 * rng.f64(), 50.0 + 700.0 * rng.f64());
        let swing = [0.0, 0.03, 0.1, 0.3][rng.usize(..4)];
        let mut watch = Watch::new(&[APP, ("proxy", (slope * 1000.0) as u64, 3000)]);
        let mut noisy = |cpu: f64, noise: f64| cpu * (1.0 + noise * 3.5 * (rng.f64() - 0.5));
        for step in 0..3 * HOUR {
            let app = level * (1.0 + swing * (step as f64 / 30.0).sin());
            watch.run(1, |_| [noisy(app, 0.02), noisy(2.0 + slope * app, 0.05)]);
            assert!(!watch.assessment.migrates(), "seed {seed}: {}", watch.assessment.message);
        }
    }
}

#[test]
fn extreme_inputs_give_sane_answers() {
    let amounts = [0, 1, 100, 1000, 1 << 60];
    let readings = [0.0, 1e-40, 1.0, 500.0, 1e9, 1e30, -1.0, f64::NAN, f64::INFINITY];
    let lengths = [0, 1, 3600, 36_500 * 86_400].map(|seconds| Period(TimeDelta::seconds(seconds)));
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let mut amount = || amounts[rng.usize(..amounts.len())];
        let mut watch = Watch::new(&["app", "a", "b"].map(|name| (name, amount(), amount())));
        let targets = [0, 75, u32::MAX].map(Target::Utilization).into_iter();
        watch.target = rng
            .choice(Vec::from_iter(targets.chain([Target::millicores(seed % 2 * 500)])))
            .unwrap();
        watch.analysis.window = lengths[rng.usize(1..4)];
        watch.analysis.min_duration = lengths[rng.usize(..4)];
        watch.replicas = [0, 1, 8, u32::MAX][rng.usize(..4)];
        let kinds = rng.usize(1..=readings.len());
        for _ in 0..60 {
            watch.interval =
                TimeDelta::seconds([30, 30, 30, 0, -5, -86_400, 86_400][rng.usize(..7)]);
            watch.run(1, |_| [(); 3].map(|()| readings[rng.usize(..kinds)]));
            let answer = format!("{:?}", watch.assessment);
            assert!(!answer.contains("NaN") && !answer.contains("inf"), "seed {seed}: {answer}");
        }
        assert_eq!(History::decode(&watch.history.encode()).unwrap(), watch.history, "seed {seed}");
    }
}

#[test]
fn a_pod_level_request_dilutes_with_no_sidecar() {
    for (pod_request, verdict) in [(1000, Proportional), (2000, Diluted)] {
        let mut watch = Watch::new(&[APP]);
        watch.shape.pod_cpu_request = Some(pod_request);
        watch.run(HOUR + 1, |step| [wave(step, 700.0)]);
        assert_eq!(watch.verdict(), (verdict, verdict == Diluted), "under {pod_request}m");
    }
}

#[test]
fn a_small_target_that_the_app_has_always_far_exceeded_is_not_migrated_to() {
    for (cpu, migrates) in [(40.0, true), (60.0, false)] {
        let mut watch = Watch::new(&[("app", 40, 0), ("proxy", 1000, 0)]);
        watch.run(HOUR + 1, |_| [cpu, 5.0]);
        assert_eq!(watch.verdict(), (Diluted, migrates), "at {cpu}m");
    }
}
