//! Recorded samples as a load that can run again under other metrics and sizes.

use chrono::TimeDelta;

use super::{SYNC_PERIOD, Score, Simulation, WantedCpu};
use crate::analysis::{Assessment, Purpose, Sample, SidecarAssessment};
use crate::api::{Analysis, Metric, Pattern, Time};
use crate::model::{Container, Hpa, PodShape};

/// A pause between samples this many times the usual one is an outage, and is left out.
const OUTAGE: i32 = 10;
/// A container at this share of its ceiling wanted more than it got.
const THROTTLED: f64 = 0.97;
/// How much more, where nothing tells: enough to count as starved.
const UNSEEN_DEMAND: f64 = 1.1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replay {
    pub score: Score,
    /// The simulated replicas at the time of each sample.
    pub replicas: Vec<(Time, u32)>,
}

/// A pod's containers, and what is known of their CPU.
#[derive(Clone, Copy, Debug)]
pub struct MeasuredPod<'a> {
    /// With the ceilings that the samples were taken under.
    pub shape: &'a PodShape,
    pub app: &'a str,
    pub further_apps: &'a [String],
    /// The containers that stayed at their ceiling when more replicas were tried.
    pub failed_trials: &'a [String],
    pub assessment: &'a Assessment,
    pub analysis: Analysis,
    /// The samples behind the assessment, oldest first. Empty where only their sums were kept.
    pub samples: &'a [Sample],
}

impl MeasuredPod<'_> {
    pub fn is_app(&self, container: &str) -> bool {
        container == self.app || self.further_apps.iter().any(|app| app == container)
    }

    /// Whether a sidecar is held at its ceiling, and nothing tells if load is the cause.
    pub fn is_saturation_unexplained(&self, sidecar: &SidecarAssessment) -> bool {
        sidecar.pattern == Pattern::Saturated
            && !sidecar.serves_load()
            && !sidecar.is_known_not_to_serve()
            && !self.failed_trials.contains(&sidecar.name)
    }
}

/// How a container's CPU answers to the number of replicas.
#[derive(Clone, Copy, Debug, Default)]
struct Response {
    /// More replicas relieve it.
    serves_load: bool,
    /// Its CPU is `base + slope × the app's`, if it follows the app. Both are zero otherwise.
    base: f64,
    slope: f64,
}

impl Response {
    fn of(container: &str, pod: &MeasuredPod) -> Self {
        let sidecar = pod.assessment.sidecar(container);
        let may_be_starved = |sidecar: &SidecarAssessment| {
            pod.is_saturation_unexplained(sidecar) && sidecar.purpose != Purpose::Helper
        };
        let serves_load = pod.is_app(container)
            || sidecar.is_some_and(|sidecar| sidecar.serves_load() || may_be_starved(sidecar));
        match sidecar {
            Some(&SidecarAssessment { base, slope, .. }) if slope > 0.0 => {
                Self { serves_load, base, slope }
            }
            _ => Self { serves_load, ..Self::default() },
        }
    }

    fn work(self, container: &Container, cpu: f64, sample: &Sample) -> Work {
        if !self.serves_load {
            return Work { background: cpu, ..Work::default() };
        }
        let wanted = match container.cpu_ceiling() {
            Some(ceiling) if cpu >= THROTTLED * ceiling as f64 && self.slope > 0.0 => {
                cpu.max(self.base + self.slope * sample.app)
            }
            Some(ceiling) if cpu >= THROTTLED * ceiling as f64 => cpu * UNSEEN_DEMAND,
            _ => cpu,
        };
        let resting = self.base.min(wanted).max(0.0);
        Work { background: 0.0, resting, shared: (wanted - resting) * f64::from(sample.pods) }
    }
}

/// What one container wanted at one moment, in millicores.
#[derive(Clone, Copy, Debug, Default)]
struct Work {
    /// In every pod, and no request waits for it.
    background: f64,
    /// In every pod, before it can serve anything.
    resting: f64,
    /// In all pods together, however many there are.
    shared: f64,
}

impl Work {
    fn demand(self, next: Self, progress: f64, pods: u32) -> WantedCpu {
        let between = |from: f64, to: f64| from + (to - from) * progress;
        let shared = between(self.shared, next.shared) / f64::from(pods);
        let for_load = between(self.resting, next.resting) + shared;
        WantedCpu { cpu: between(self.background, next.background) + for_load, for_load }
    }
}

/// The work behind recorded samples. That of a container which replicas relieve is shared among
/// the simulated pods, and any other container uses in each of them what it used then.
#[derive(Clone, Debug)]
pub struct RecordedLoad<'a> {
    samples: &'a [Sample],
    app: &'a str,
    further_apps: &'a [String],
    /// For each sample in turn, each container's.
    work: Vec<Work>,
    outage: TimeDelta,
}

impl<'a> RecordedLoad<'a> {
    pub fn new(pod: &MeasuredPod<'a>) -> Self {
        let MeasuredPod { samples, shape, app, further_apps, .. } = *pod;
        let containers =
            Vec::from_iter(shape.containers.iter().map(|c| (c, Response::of(&c.name, pod))));
        let mut work = Vec::with_capacity(samples.len() * containers.len());
        for sample in samples {
            work.extend(containers.iter().map(|(container, response)| {
                let as_sidecar = sample.sidecars.iter().find(|(name, _)| *name == container.name);
                let as_app = if container.name == app { sample.app } else { 0.0 };
                response.work(container, as_sidecar.map_or(as_app, |(_, cpu)| *cpu), sample)
            }));
        }

        let mut pauses = Vec::from_iter(samples.array_windows().map(|[from, to]| to.at - from.at));
        pauses.sort_unstable();
        let usual = pauses.get(pauses.len().saturating_sub(1) / 2).copied().unwrap_or_default();
        Self { samples, app, further_apps, work, outage: (usual * OUTAGE).max(SYNC_PERIOD) }
    }

    /// `shape` has the recorded containers in their order, at any sizes.
    pub fn replay(&self, shape: &PodShape, metrics: &[Metric], hpa: &Hpa) -> Replay {
        let Some(first) = self.samples.first() else { return Replay::default() };
        let mut simulation = Simulation::new(shape, self.app, hpa, first.pods, first.at)
            .with_further_apps(self.further_apps);
        let mut replicas = vec![(first.at, simulation.replicas())];
        let mut buffers = [Vec::new(), Vec::new()];
        for (index, [from, to]) in self.samples.array_windows().enumerate() {
            if to.at - from.at > self.outage {
                simulation.now = to.at;
            }
            self.run_to_next_sample(index, &mut simulation, (metrics, hpa), &mut buffers);
            replicas.push((to.at, simulation.replicas()));
        }
        Replay { score: simulation.score, replicas }
    }

    fn run_to_next_sample(
        &self,
        index: usize,
        simulation: &mut Simulation,
        (metrics, hpa): (&[Metric], &Hpa),
        [demands, last_demands]: &mut [Vec<WantedCpu>; 2],
    ) {
        let (from, to) = (self.samples[index].at, self.samples[index + 1].at);
        let [pause, elapsed, period] =
            [to - from, simulation.now - from, SYNC_PERIOD].map(TimeDelta::as_seconds_f64);
        let syncs = ((pause - elapsed) / period).ceil() as i32;
        let progress = |sync: i32| (elapsed + f64::from(sync) * period) / pause;
        let (mut sync, mut will_change_from) = (0, None);
        while sync < syncs {
            let pods = simulation.ready();
            self.demands_at(index, progress(sync), pods, demands);
            let recommendation = simulation.recommendation(demands, metrics);
            simulation.follow(demands, recommendation);
            sync += 1;

            // The load moves in a straight line up to the next sample. Most of the time the HPA is
            // content at both ends, and so at every sync in between.
            let is_content = |recommendation: Option<u32>| {
                recommendation
                    .is_none_or(|asked| asked.max(hpa.min_replicas).min(hpa.max_replicas) == pods)
            };
            let skipped = syncs - 1 - sync;
            let is_steady = (simulation.ready(), simulation.replicas()) == (pods, pods);
            if skipped <= 0
                || will_change_from == Some(pods)
                || !is_steady
                || !is_content(recommendation)
            {
                continue;
            }
            self.demands_at(index, progress(syncs - 1), pods, last_demands);
            let recommendation = simulation.recommendation(last_demands, metrics);
            if is_content(recommendation)
                && simulation.is_starved(demands) == simulation.is_starved(last_demands)
            {
                let time = SYNC_PERIOD * skipped;
                simulation.add_to_score(demands, time / 2);
                simulation.add_to_score(last_demands, time / 2);
                simulation.now += time;
                return simulation.follow(last_demands, recommendation);
            }
            will_change_from = Some(pods);
        }
    }

    /// The score at the replicas that really ran. Each sample stands for the time up to the next.
    pub fn as_it_ran(&self, shape: &PodShape) -> Score {
        let mut simulation = Simulation::new(shape, self.app, &Hpa::default(), 1, Time::UNIX_EPOCH)
            .with_further_apps(self.further_apps);
        let mut demands = Vec::new();
        for (index, [from, to]) in self.samples.array_windows().enumerate() {
            if from.at < to.at && to.at - from.at <= self.outage {
                simulation.ready = from.pods.max(1);
                self.demands_at(index, 0.0, simulation.ready, &mut demands);
                simulation.add_to_score(&demands, to.at - from.at);
            }
        }
        simulation.score
    }

    /// Fills in the demands at a share of the way from the sample at `index` to the next.
    fn demands_at(&self, index: usize, progress: f64, pods: u32, demands: &mut Vec<WantedCpu>) {
        let containers = self.work.len() / self.samples.len();
        let (work, later) = self.work[index * containers..].split_at(containers);
        demands.clear();
        demands
            .extend(work.iter().zip(later).map(|(work, next)| work.demand(*next, progress, pods)));
    }
}
