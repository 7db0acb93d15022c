mod guards;
mod history;
mod replay;
mod verdicts;

use chrono::TimeDelta;

use super::*;
use crate::api::{Analysis, Pattern, Period, SidecarPolicy, Target, Time, Verdict};
use crate::model::formula::Tolerance;
use crate::model::{Container, PodShape};

const START: Time = Time::from_timestamp_nanos(1_800_000_000_000_000_000);
const WEEK: TimeDelta = TimeDelta::days(7);
/// The samples in an hour, at the default interval.
const HOUR: usize = 120;

/// Containers by name, request and limit, where 0 is none. The first is the app.
fn shape(containers: &[(&str, u64, u64)]) -> PodShape {
    let container = |&(name, request, limit): &(&str, u64, u64)| Container {
        name: name.into(),
        cpu_request: Some(request).filter(|&request| request > 0),
        cpu_limit: Some(limit).filter(|&limit| limit > 0),
        ..Container::default()
    };
    containers.iter().map(container).collect()
}

/// A load that swings by a fifth around `mean`, about once in 25 samples.
fn wave(step: usize, mean: f64) -> f64 {
    mean * (1.0 + 0.2 * (step as f64 / 4.0).sin())
}

/// A workload under the operator's eye, with its clock.
#[derive(Clone)]
struct Watch {
    shape: PodShape,
    target: Target,
    app_target: Option<Target>,
    analysis: Analysis,
    policies: Vec<SidecarPolicy>,
    interval: TimeDelta,
    replicas: u32,
    max_replicas: u32,
    has_app_target: bool,
    now: Time,
    history: History,
    assessment: Assessment,
    guards: Guards,
}

impl Watch {
    fn new(containers: &[(&str, u64, u64)]) -> Self {
        Self {
            shape: shape(containers),
            target: Target::Utilization(75),
            app_target: None,
            analysis: Analysis::default(),
            policies: Vec::new(),
            interval: TimeDelta::seconds(30),
            replicas: 8,
            max_replicas: 100,
            has_app_target: true,
            now: START,
            history: History::default(),
            assessment: Assessment::default(),
            guards: Guards::default(),
        }
    }

    /// Takes `count` samples. `cpu` gives each container's wish, which its limit then caps.
    fn run<const N: usize>(&mut self, count: usize, mut cpu: impl FnMut(usize) -> [f64; N]) {
        for step in 0..count {
            self.now += self.interval;
            let mut usage = self.shape.containers.iter().zip(cpu(step)).map(|(container, cpu)| {
                let capped = container.cpu_limit.map_or(cpu, |limit| cpu.min(limit as f64));
                (container.name.clone(), capped)
            });
            let app = usage.next().unwrap().1;
            let sample =
                Sample { at: self.now, pods: self.replicas, app, sidecars: usage.collect() };
            self.history.record(&sample, &self.shape, self.analysis.window.0);
            self.assess();
        }
    }

    fn assess(&mut self) {
        self.assessment = assess(&Question {
            shape: &self.shape,
            app: "app",
            template: &self.shape,
            listed_apps: &[],
            guards: &self.guards,
            reads_whole_pod: true,
            trusts_one_sample: false,
            stray_without_request: None,
            target: &self.target,
            app_target: self.app_target.as_ref().unwrap_or(&self.target),
            tolerance: Tolerance::default(),
            analysis: self.analysis,
            history: &self.history,
            replicas: self.replicas,
            min_replicas: 2,
            max_replicas: self.max_replicas,
            previous: Some(&self.assessment),
            now: self.now,
        });
        let Self { shape, assessment, policies, .. } = &*self;
        self.guards = self.guards.next(&GuardInput {
            shape,
            assessment,
            policies,
            replicas: self.replicas,
            min_duration: self.analysis.min_duration.0,
            now: self.now,
            has_app_target: self.has_app_target,
            shrinkage: 1.0,
            is_worth_a_trial: &|_| true,
        });
    }

    fn verdict(&self) -> (Verdict, bool) {
        (self.assessment.verdict, self.assessment.migrates())
    }

    fn patterns(&self) -> Vec<Pattern> {
        self.assessment.sidecars.iter().map(|sidecar| sidecar.pattern).collect()
    }

    fn guarded(&self) -> Vec<(&str, u64)> {
        self.guards.targets().collect()
    }

    #[track_caller]
    fn assert_says(&self, words: &str) {
        assert!(self.assessment.message.to_string().contains(words), "{}", self.assessment.message);
    }
}

/// An app and a proxy that spends `slope` millicores for each of the app's.
fn proxied(mean: f64, slope: f64) -> impl Fn(usize) -> [f64; 2] {
    move |step| [wave(step, mean), 2.0 + slope * wave(step, mean)]
}
