use fastrand::Rng;

use super::*;

/// Every release must read it. A new format gets a new file beside it.
const STORED_V1: &str = include_str!("../../../tests/fixtures/history-v1.txt");
const STORED_V2: &str = include_str!("../../../tests/fixtures/history-v2.txt");

fn sample(seconds: i64, app: f64, sidecars: &[(&str, f64)]) -> Sample {
    let sidecars = sidecars.iter().map(|&(name, cpu)| (name.into(), cpu)).collect();
    Sample { at: START + TimeDelta::seconds(seconds), pods: 3, app, sidecars }
}

fn history_of(samples: impl IntoIterator<Item = Sample>) -> History {
    History::from_samples(&Vec::from_iter(samples), &PodShape::default(), WEEK)
}

fn mean_of(history: &History, sidecar: &str) -> Option<f64> {
    Some(history.sidecar(sidecar)?.since(0).all().mean())
}

/// Eight days of a proxy and of a shipper that bursts to its limit.
fn a_week() -> Watch {
    let mut watch = Watch::new(&[("app", 1000, 0), ("proxy", 300, 1000), ("logs", 100, 500)]);
    watch.interval = TimeDelta::minutes(10);
    watch.run(8 * 144, |step| {
        let [app, proxy] = proxied(700.0, 0.29)(step);
        [app, proxy, if step % 37 < 4 { 600.0 } else { 20.0 }]
    });
    watch
}

/// Each value of `part` is in `whole`, which may have more fields.
fn assert_holds(whole: &serde_json::Value, part: &serde_json::Value) {
    match part {
        serde_json::Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| assert_holds(&whole[key], value));
        }
        serde_json::Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, value)| assert_holds(&whole[at], value));
        }
        value => assert_eq!(whole, value),
    }
}

#[test]
fn the_stored_format_gives_the_verdict_that_its_samples_did() {
    let live = a_week();
    let history = History::decode(STORED_V1.trim_end()).unwrap();
    let fields = |history: &History| serde_json::to_value(history).unwrap();
    let stored = serde_json::from_str(&STORED_V1[3..]).unwrap();
    assert_holds(
        &serde_json::from_str(&serde_json::to_string(&history).unwrap()).unwrap(),
        &stored,
    );
    assert_eq!(fields(&History::decode(&history.encode()).unwrap()), fields(&history));
    assert_eq!(History::decode(STORED_V2.trim_end()).unwrap().encode(), STORED_V2.trim_end());
    assert_eq!(History::decode(STORED_V2.trim_end()).unwrap().samples(), history.samples());
    assert!(STORED_V2.len() < 1700);
    let mut restarted = Watch { history, assessment: Assessment::default(), ..live.clone() };
    restarted.assess();
    assert_eq!(restarted.verdict(), (Verdict::Inflated, true));
    assert_eq!(restarted.patterns(), [Pattern::FollowsLoad, Pattern::Independent]);
    assert_eq!(restarted.assessment.message, live.assessment.message);
}

#[test]
fn garbled_text_is_refused_or_harmless() {
    let mut watch = a_week();
    let text = watch.history.encode();
    for (text, cause) in [("", "format v1"), ("v3:{}", "format v1"), (&text[..200], "garbled")] {
        assert!(History::decode(text).unwrap_err().to_string().contains(cause), "{text}");
    }
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..1500 {
        let mut garbled = if rng.bool() { text.clone() } else { STORED_V1.to_owned() };
        let at = rng.usize(..garbled.len());
        let noise = ["", "-", "9", "e38", "e-44", "999999999", "0", ","][rng.usize(..8)];
        garbled.replace_range(at..at + rng.usize(..2), noise);
        if let Ok(history) = History::decode(&garbled) {
            watch.history = history;
            watch.run(1, |_| [700.0, 200.0, 20.0]);
            assert!(!watch.assessment.message.to_string().contains("NaN"), "{garbled}");
            accepted += 1;
        }
    }
    assert!((100..1400).contains(&accepted), "{accepted}");
}

#[test]
fn a_sample_counts_once_and_a_clock_set_back_blocks_nothing() {
    let mut history = History::default();
    let mut record = |seconds, app| history.record(&sample(seconds, app, &[]), &shape(&[]), WEEK);
    assert!(record(0, 1.0) && record(30, 1.0));
    assert!(!record(30, 2.0) && !record(15, 1.0) && !record(60, f64::NAN) && !record(60, -1.0));
    assert!(record(2 * 86_400, 1.0) && record(60, 1.0));
    assert_eq!(history.samples(), 3, "the sample from the future is gone");
}

#[test]
fn buckets_add_up_to_the_samples() {
    let mut rng = Rng::with_seed(2);
    let pairs: Vec<_> = (0..20_000).map(|_| (rng.f64(), rng.f64())).collect();
    let pairs = pairs.iter().map(|(x, y)| (50_000.0 + 100.0 * x, 10.0 * x + 10.0 * y));
    let samples = pairs.clone().zip(0..).map(|((x, y), step)| sample(step * 30, x, &[("a", y)]));
    let summed = history_of(samples).sidecar("a").unwrap().since(0).all();

    let mean = |f: &dyn Fn((f64, f64)) -> f64| pairs.clone().map(f).sum::<f64>() / 20_000.0;
    let (x_mean, y_mean) = (mean(&|(x, _)| x), mean(&|(_, y)| y));
    let deviations = mean(&|(x, _)| (x - x_mean).powi(2)) * mean(&|(_, y)| (y - y_mean).powi(2));
    let r = mean(&|(x, y)| (x - x_mean) * (y - y_mean)) / deviations.sqrt();
    assert_eq!(summed.count, 20_000);
    assert!((summed.mean() - y_mean).abs() < 1e-3);
    assert!((summed.correlation().unwrap() - r).abs() < 1e-3);
}

#[test]
fn samples_leave_with_the_window() {
    let hourly = |hour: i64| match hour {
        ..24 => sample(hour * 3600, 1.0, &[("kept", 900.0), ("removed", 1.0)]),
        _ => sample(hour * 3600, 1.0, &[("kept", 10.0)]),
    };
    let history = history_of((0..9 * 24).map(hourly));
    assert_eq!((mean_of(&history, "kept"), mean_of(&history, "removed")), (Some(10.0), None));
    assert!((7 * 24..=8 * 24).contains(&history.samples()));
}

#[test]
fn any_number_of_sidecars_fits_in_8_kib() {
    for count in [2, 6, 24, 100] {
        let mut rng = Rng::with_seed(count);
        let names: Vec<_> = (0..count).map(|number| format!("{number:x>63}")).collect();
        let containers = Vec::from_iter(names.iter().map(|name| (&**name, 1, 987_654_321)));
        let samples = (0..200).map(|hour| {
            let sidecars = Vec::from_iter(names.iter().map(|name| (&**name, rng.f64() * 1e9)));
            sample(hour * 3600, rng.f64() * 1e9, &sidecars)
        });
        let history = History::from_samples(&Vec::from_iter(samples), &shape(&containers), WEEK);
        let text = history.encode();
        assert!(text.len() <= 8192, "{count} sidecars take {} bytes", text.len());
        let count_of = |history: &History| history.sidecar(&names[1]).unwrap().since(0).count();
        assert_eq!(count_of(&History::decode(&text).unwrap()), count_of(&history));
    }
}

#[test]
fn renames_move_and_swap_series() {
    let mut history = history_of([sample(0, 1.0, &[("a", 1.0), ("b", 2.0), ("c", 3.0)])]);
    let mut rename = |pairs: &[(&str, &str)]| {
        history.rename(&Vec::from_iter(pairs.iter().map(|&(old, new)| (old.into(), new.into()))));
        ["a", "b", "c"].map(|name| mean_of(&history, name))
    };
    assert_eq!(rename(&[("a", "b"), ("b", "a")]), [Some(2.0), Some(1.0), Some(3.0)]);
    assert_eq!(rename(&[("a", "c")]), [None, Some(1.0), Some(2.0)]);
    assert_eq!(rename(&[("a", "c")]), [None, Some(1.0), Some(2.0)]);
}

#[test]
fn a_backfill_adds_the_past_and_loses_nothing() {
    let hours = |from: i64, to: i64, sidecars: &[(&str, f64)]| {
        history_of((from..to).map(|hour| sample(hour * 3600, sidecars[0].1, sidecars)))
    };
    let backfill = hours(0, 100, &[("proxy", 10.0)]);

    let mut fresh = hours(100, 102, &[("proxy", 61.0), ("new", 5.0)]);
    fresh.replace_with(backfill.clone());
    assert_eq!((fresh.samples(), mean_of(&fresh, "new")), (102, Some(5.0)));
    assert_eq!((mean_of(&fresh, "proxy"), fresh.app().recent(0)), (Some(11.0), Some(61.0)));

    let mut repeated = backfill.clone();
    repeated.replace_with(backfill.clone());
    assert_eq!(repeated, backfill);

    let mut longer = hours(0, 100, &[("proxy", 20.0)]);
    longer.replace_with(hours(90, 100, &[("proxy", 10.0)]));
    assert_eq!((longer.samples(), mean_of(&longer, "proxy")), (100, Some(20.0)));
}

#[test]
fn a_scale_up_tells_only_of_a_container_with_a_port_that_gets_busier() {
    for (name, cpu, relief) in [
        ("gossip", [50.0, 100.0], Relief::Unrelieved),
        ("gossip", [100.0, 50.0], Relief::Unknown),
        ("haproxy", [50.0, 100.0], Relief::Unknown),
    ] {
        let sidecar = Container { name: name.into(), ports: vec![7946], ..Container::default() };
        let steps = [(4, 800.0, cpu[0]), (8, 400.0, cpu[1])].into_iter().zip(0..);
        let samples = steps.map(|((pods, app, cpu), step)| Sample {
            pods,
            ..sample(120 * step, app, &[(name, cpu)])
        });
        let shape = [sidecar].into_iter().collect();
        let history = History::from_samples(&Vec::from_iter(samples), &shape, WEEK);
        assert_eq!(history.level(Some(name)).unwrap().relief, relief, "{name} at {cpu:?}");
    }
}

#[test]
fn old_pods_do_not_set_the_lowest_use_after_a_resize() {
    let mut history = history_of([sample(0, 30.0, &[])]);
    history.note_app_resized();
    history.record(&sample(30, 200.0, &[]), &PodShape::default(), WEEK);
    assert_eq!(history.app().since(0).trough, 200.0);
}
