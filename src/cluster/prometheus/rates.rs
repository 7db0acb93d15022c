//! From each container's CPU rate at each step of a query to samples of the whole workload.

use std::collections::BTreeMap;

use super::connection::{Range, TimeSeries};
use crate::analysis::Sample;
use crate::api::Time;

/// A pod's usage counts once it is this many seconds old, which leaves out the work of starting.
const WARM_UP: i64 = 120;
/// A series that comes back after this many seconds, or after one step, only missed its scrapes.
const MISSED_SCRAPES: i64 = 180;
/// Rates are noisy if they jump by more than this share from one reading to the next,
const JUMP: f64 = 0.07;
/// in at least this share of the cases.
const NOISY_JUMPS: f64 = 0.25;

/// Each pod's millicores over a range.
pub(super) struct Rates<'a> {
    range: Range,
    /// The seconds before each step that its rates are taken over.
    span: i64,
    pods: BTreeMap<&'a str, PodRates<'a>>,
}

#[derive(Default)]
struct PodRates<'a> {
    /// Under any of its names.
    app: Steps,
    sidecars: BTreeMap<&'a str, Steps>,
}

/// A value for each step from a pod's first to its last.
#[derive(Default)]
struct Steps {
    first: usize,
    values: Vec<StepRate>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum StepRate {
    #[default]
    Absent,
    /// The container ran, but its scrape failed.
    Missed,
    Millicores(f64),
}

impl Steps {
    fn at(&self, step: usize) -> StepRate {
        let index = step.checked_sub(self.first);
        index.and_then(|index| self.values.get(index).copied()).unwrap_or_default()
    }

    fn millicores(&self, step: usize) -> Option<f64> {
        if let StepRate::Millicores(value) = self.at(step) { Some(value) } else { None }
    }

    fn steps(&self) -> std::ops::Range<usize> {
        self.first..self.first + self.values.len()
    }

    /// Where two jobs scrape one container, the larger reading stands.
    fn add(&mut self, step: usize, rate: StepRate) {
        if self.values.is_empty() {
            self.first = step;
        } else if step < self.first {
            self.values.splice(..0, std::iter::repeat_n(StepRate::Absent, self.first - step));
            self.first = step;
        }
        let index = step - self.first;
        self.values.resize(self.values.len().max(index + 1), StepRate::Absent);
        if rate > self.values[index] {
            self.values[index] = rate;
        }
    }
}

/// How many steps before its own a sample looks at.
pub(super) fn steps_to_warm_up(span: i64, step: i64) -> i64 {
    (span + WARM_UP + step - 1) / step
}

impl<'a> Rates<'a> {
    pub fn new(series: &'a [TimeSeries], app_names: &[String], range: Range, span: i64) -> Self {
        let mut pods = BTreeMap::<_, PodRates>::new();
        let most_missed = (MISSED_SCRAPES / range.step).max(1) as usize;
        for series in series {
            let Some((pod, container)) = series.label("pod").zip(series.label("container")) else {
                continue;
            };
            let pod = pods.entry(pod).or_default();
            let is_app = app_names.iter().any(|name| name == container);
            let steps =
                if is_app { &mut pod.app } else { pod.sidecars.entry(container).or_default() };
            let mut expected = usize::MAX;
            for (at, cores) in series.points() {
                let Some(step) = range.position(at) else { continue };
                let skipped = expected..step;
                if skipped.len() <= most_missed {
                    skipped.for_each(|step| steps.add(step, StepRate::Missed));
                }
                steps.add(step, StepRate::Millicores(cores * 1000.0));
                expected = step + 1;
            }
        }
        Self { range, span, pods }
    }

    /// Whether the app's rate in a pod often jumps between readings.
    pub fn is_noisy(&self) -> bool {
        let apart = (self.span / self.range.step).max(1) as usize;
        let (mut pairs, mut jumps) = (0u32, 0u32);
        for PodRates { app, .. } in self.pods.values() {
            for (a, b) in
                app.steps().filter_map(|at| app.millicores(at).zip(app.millicores(at + apart)))
            {
                pairs += 1;
                jumps += u32::from((a - b).abs() > JUMP * a.midpoint(b));
            }
        }
        f64::from(jumps) > NOISY_JUMPS * f64::from(pairs)
    }

    /// One for each step of `wanted` at which a warm pod has a rate. The pods are counted in
    /// `self`, and their CPU is that in `usage`, which covers the same range.
    pub fn samples(&self, usage: &Rates, wanted: Range) -> Vec<Sample> {
        let Range { start, step, .. } = self.range;
        let warm_up = steps_to_warm_up(usage.span, step) as usize;
        let mut totals = Vec::from_iter((0..self.range.steps()).map(|_| StepSums::default()));
        for (name, PodRates { app: presence, .. }) in &self.pods {
            let runs = |at: usize| presence.at(at) != StepRate::Absent;
            let rates = usage.pods.get(name);
            for at in presence.steps().filter(|&at| runs(at)) {
                totals[at].pods += 1;
                let is_warm = at.checked_sub(warm_up).is_some_and(runs);
                if is_warm && let Some(rates) = rates {
                    totals[at].add(rates, at);
                }
            }
        }

        // A rate that spans a change of replicas belongs to neither count.
        let spanned = (usage.span / step) as usize;
        let sample = |at: usize| {
            let StepSums { pods, app, sidecars } = &totals[at];
            if totals[at.saturating_sub(spanned)..at].iter().any(|before| before.pods != *pods) {
                return None;
            }
            let sidecars =
                sidecars.iter().filter_map(|(name, sum)| Some(((*name).into(), sum.mean()?)));
            let at = Time::from_timestamp_secs(start + at as i64 * step)?;
            Some(Sample { at, pods: *pods, app: app.mean()?, sidecars: sidecars.collect() })
        };
        let first = ((wanted.start - start) / step) as usize;
        (first..first + wanted.steps()).filter_map(sample).collect()
    }
}

/// All pods at one step.
#[derive(Default)]
struct StepSums<'a> {
    pods: u32,
    app: Sum,
    sidecars: BTreeMap<&'a str, Sum>,
}

impl<'a> StepSums<'a> {
    fn add(&mut self, pod: &PodRates<'a>, at: usize) {
        let Some(app) = pod.app.millicores(at) else { return };
        self.app.add(app);
        for (name, sidecar) in &pod.sidecars {
            if let Some(millicores) = sidecar.millicores(at) {
                self.sidecars.entry(name).or_default().add(millicores);
            }
        }
    }
}

#[derive(Default)]
struct Sum {
    millicores: f64,
    count: u32,
}

impl Sum {
    fn add(&mut self, millicores: f64) {
        self.millicores += millicores;
        self.count += 1;
    }

    fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.millicores / f64::from(self.count))
    }
}
