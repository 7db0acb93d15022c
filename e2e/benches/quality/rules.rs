//! The rules that are compared, and the verdict that full knowledge of a shape gives.

use anyhow::Result;
use chrono::TimeDelta;
use e2e::quality::operator::Operator;
use e2e::quality::shapes::{APP, APP_REQUEST, Sidecar};
use e2e::quality::traces::WEEK;
use e2e::quality::world::{TARGET, Week, World, untouched};
use e2e::twins::Decider;
use sidecar_hpa::analysis::Sample;
use sidecar_hpa::analysis::replay::Score;
use sidecar_hpa::api::{Metric, Resource, Target, Time, Verdict};
use sidecar_hpa::model::Container;

/// [`TARGET`] and the HPA's tolerance, as fractions.
const TARGET_SHARE: f64 = 0.75;
const TOLERANCE: f64 = 0.1;

pub const CHECKPOINTS: [(&str, TimeDelta); 4] = [
    ("1 h", TimeDelta::hours(1)),
    ("6 h", TimeDelta::hours(6)),
    ("1 d", TimeDelta::days(1)),
    ("7 d", TimeDelta::days(7)),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Untouched,
    Correlation,
    AppAlone,
    EveryContainer,
    PointEstimates,
    Ours,
    OursWithoutHistory,
    Ideal,
}

pub const RULES: [(Rule, &str); 8] = [
    (Rule::Untouched, "Untouched Resource"),
    (Rule::Correlation, "Migrate unless totals correlate (r > 0.7)"),
    (Rule::AppAlone, "Always the app alone"),
    (Rule::EveryContainer, "Every container at the target"),
    (Rule::PointEstimates, "Point estimates, decided once"),
    (Rule::Ours, "sidecar-hpa"),
    (Rule::OursWithoutHistory, "sidecar-hpa, starting with no history"),
    (Rule::Ideal, "Ideal: true shape known"),
];

/// A week under the untouched HPA.
pub struct Observation<'a> {
    world: &'a World<'a>,
    samples: Vec<Sample>,
    pub operator: Operator,
    /// The verdict at each of [`CHECKPOINTS`].
    pub verdicts: [Verdict; CHECKPOINTS.len()],
    /// How often the verdict went from harmful to harmless.
    pub reversals: u32,
}

fn app_with<'a>(guards: impl IntoIterator<Item = (&'a str, u64)>) -> Vec<Metric> {
    let guard = |(name, target)| Metric::container_cpu(name, Target::millicores(target));
    [Metric::container_cpu(APP, TARGET)].into_iter().chain(guards.into_iter().map(guard)).collect()
}

fn guard(container: &Container) -> Option<(&str, u64)> {
    Some((&container.name, container.cpu_limit? * 8 / 10))
}

impl<'a> Observation<'a> {
    pub fn new(world: &'a World) -> Result<Self> {
        let (mut samples, mut operator) = (Vec::new(), Operator::new(&world.pod)?);
        let (mut verdicts, mut reversals) = ([Verdict::Observing; CHECKPOINTS.len()], 0);
        world.run(Week::Observed, untouched(), |sample, replicas, _| {
            let before = operator.decider.verdict();
            operator.pass(sample, replicas);
            let after = operator.decider.verdict();
            reversals += u32::from(before.is_harmful() && !after.is_harmful());
            for (verdict, (_, time)) in verdicts.iter_mut().zip(CHECKPOINTS) {
                if sample.at - Time::UNIX_EPOCH <= time {
                    *verdict = after;
                }
            }
            samples.push(sample.clone());
        });
        Ok(Self { world, samples, operator, verdicts, reversals })
    }

    pub fn score(&self, rule: Rule) -> Score {
        let fixed = |metrics| self.world.run(Week::Scored, metrics, |_, _, _| {});
        let sidecars = &self.world.pod.containers[1..];
        match rule {
            Rule::Untouched => fixed(untouched()),
            Rule::Correlation => {
                let total = |sample: &Sample, cpu: f64| cpu * f64::from(sample.pods);
                let totals = self.samples.iter().map(|sample| {
                    let sidecars = sample.sidecars.iter().map(|(_, cpu)| cpu).sum();
                    (total(sample, sample.app), total(sample, sidecars))
                });
                fixed(if Fit::of(totals).r > 0.7 { untouched() } else { app_with([]) })
            }
            Rule::AppAlone => fixed(app_with([])),
            Rule::EveryContainer => {
                let requested =
                    self.world.pod.containers.iter().filter(|c| c.cpu_request.is_some());
                fixed(requested.map(|c| Metric::container_cpu(&c.name, TARGET)).collect())
            }
            Rule::PointEstimates => self.point_estimates(),
            Rule::Ours => self.ours(self.operator.decider.clone()),
            Rule::OursWithoutHistory => self.ours(Decider::default()),
            Rule::Ideal => {
                let all = sidecars.iter().zip(&self.world.shape.sidecars);
                let followers = all.filter(|(_, truth)| truth.serves_load());
                fixed(app_with(followers.filter_map(|(container, _)| guard(container))))
            }
        }
    }

    /// The operator may write from the start of the scored week, and goes on measuring through it.
    fn ours(&self, decider: Decider) -> Score {
        let mut operator = self.operator.clone().applying();
        operator.decider = decider;
        self.world.run(Week::Scored, untouched(), |sample, replicas, metrics| {
            if let Some(written) = operator.pass(sample, replicas) {
                *metrics = written;
            }
        })
    }

    /// The same ideas without error bounds or second thoughts: one least-squares fit of the week,
    /// and a trial that ends at twice the replicas that the app needs.
    fn point_estimates(&self) -> Score {
        let pod = &self.world.pod;
        let (mut base, mut slope, mut swing, mut guards) = (0.0, 0.0, 0.0, Vec::new());
        for (index, container) in pod.containers[1..].iter().enumerate() {
            let pairs = self.samples.iter().map(|sample| (sample.app, sample.sidecars[index].1));
            let fit = Fit::of(pairs.clone());
            let saturated = is_saturated(container, fit.mean);
            let follows = !saturated && fit.slope * fit.app_mean / fit.mean > 0.3;
            if follows {
                (base, slope) = (base + fit.mean - fit.slope * fit.app_mean, slope + fit.slope);
            } else {
                base += fit.mean;
                swing += pairs.map(|(_, cpu)| cpu).fold(0.0, f64::max) - fit.mean;
            }
            if follows || saturated {
                guards.extend(guard(container).map(|guard| (guard, saturated.then_some(index))));
            }
        }
        let harmed = self.pod_target().is_none_or(|target| {
            is_diluted((target - base) / (1.0 + slope), false) || swing / target > TOLERANCE
        });
        self.world.run(Week::Scored, untouched(), |sample, replicas, metrics| {
            let for_the_app = sample.app * f64::from(sample.pods) / (APP_REQUEST * TARGET_SHARE);
            let doubled = f64::from(replicas) >= 2.0 * for_the_app.ceil();
            let lost = |index: usize| {
                doubled && is_saturated(&pod.containers[index + 1], sample.sidecars[index].1)
            };
            guards.retain(|(_, trial)| !trial.is_some_and(lost));
            if harmed {
                *metrics = app_with(guards.iter().map(|(guard, _)| *guard));
            }
        })
    }

    fn pod_target(&self) -> Option<f64> {
        Some(self.world.pod.total_request(Resource::Cpu)? as f64 * TARGET_SHARE)
    }

    /// The documented thresholds, applied to the true shape and the observed week. They give no
    /// answer for a sidecar whose CPU depends on the number of replicas.
    pub fn true_verdicts(&self) -> Vec<Verdict> {
        let Some(target) = self.pod_target() else { return vec![Verdict::MissingRequest] };
        let sidecars = &self.world.shape.sidecars;
        if !sidecars.iter().all(Sidecar::is_independent_of_replicas) {
            return Vec::new();
        }
        let bursts = &self.world.traffic.bursts.values[..WEEK];
        let usual_burst = bursts.iter().sum::<f64>() / bursts.len() as f64 / 100.0;
        let level = |sidecar: &Sidecar, burst: f64| {
            let limit = sidecar.limit.map_or(f64::MAX, |limit| limit as f64);
            (sidecar.base + sidecar.burst * burst).min(limit)
        };
        let base: f64 = sidecars.iter().map(|sidecar| level(sidecar, 0.0)).sum();
        let app_at =
            |pod: f64| (pod - base) / (1.0 + sidecars.iter().map(|s| s.slope).sum::<f64>());

        let starved = self.samples.iter().filter(|sample| sample.app >= APP_REQUEST).count();
        let throttles = |sidecar: &Sidecar| {
            let cpu = sidecar.base + sidecar.slope * app_at(target * (1.0 + TOLERANCE));
            sidecar.limit.is_some_and(|limit| cpu > 0.9 * limit as f64)
        };
        let diluted = is_diluted(app_at(target), starved * 100 >= self.samples.len())
            || sidecars.iter().any(throttles);
        let excess = |sidecar: &Sidecar| {
            let part = sidecar.request.unwrap_or_default() as f64 * TARGET_SHARE;
            level(sidecar, 1.0) - level(sidecar, usual_burst).min(part)
        };
        let excess: f64 = sidecars.iter().filter(|s| s.slope == 0.0).map(excess).sum();
        match (diluted, excess / target > TOLERANCE) {
            (true, true) => vec![Verdict::Diluted, Verdict::Inflated],
            (true, false) => vec![Verdict::Diluted],
            (false, true) => vec![Verdict::Inflated],
            (false, false) => vec![Verdict::Proportional],
        }
    }
}

fn is_diluted(effective: f64, seen_starved: bool) -> bool {
    let dilution = effective / (APP_REQUEST * TARGET_SHARE);
    let bound_to_starve = effective * (1.0 + TOLERANCE) > APP_REQUEST;
    dilution > 1.25 || (dilution > 1.1 && bound_to_starve) || (dilution > 1.05 && seen_starved)
}

fn is_saturated(container: &Container, cpu: f64) -> bool {
    container.cpu_limit.is_some_and(|limit| cpu >= 0.9 * limit as f64)
}

/// Least squares, kept apart from the product's so that the rivals do not share its faults.
struct Fit {
    app_mean: f64,
    mean: f64,
    slope: f64,
    r: f64,
}

impl Fit {
    fn of(pairs: impl Iterator<Item = (f64, f64)> + Clone) -> Self {
        let count = pairs.clone().count() as f64;
        let average = |f: &dyn Fn((f64, f64)) -> f64| pairs.clone().map(f).sum::<f64>() / count;
        let (app_mean, mean) = (average(&|(x, _)| x), average(&|(_, y)| y));
        let covariance = average(&|(x, y)| (x - app_mean) * (y - mean));
        let app_variance = average(&|(x, _)| (x - app_mean).powi(2));
        let variance = average(&|(_, y)| (y - mean).powi(2));
        let r = covariance / (app_variance * variance).sqrt();
        Self { app_mean, mean, slope: covariance / app_variance, r }
    }
}
