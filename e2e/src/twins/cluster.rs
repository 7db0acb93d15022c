//! The pods of one run: how they start and stop, what they use, and what the metrics API shows.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use sidecar_hpa::model::{Phase, Pod, Ref};

use super::deployment::Deployment;
use super::program::{Demand, MAX_CONTAINERS, PodModel, Program, ProgramId};
use super::scenario::{Action, MetricsGap, Scenario, Tick};

const TERMINATION: Tick = 2;
/// The share of a sample's noise that all pods have in common, which averaging does not remove.
const COMMON_NOISE: f64 = 0.3;

/// Standard normal values.
static NOISE: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..4096).map(|_| super::generator::normal(&mut rng)).collect()
});

#[derive(Clone)]
pub struct SimulatedPod {
    pub number: u32,
    /// Its template's number. A Job's pod has none.
    pub revision: Option<u32>,
    pub model: Rc<PodModel>,
    pub phase: Phase,
    pub created: Tick,
    pub ready_since: Option<Tick>,
    pub deleted: Option<Tick>,
    pub sample: Option<PodSample>,
    /// The pod as the operator sees it, kept until the pod changes.
    pub object: OnceCell<Arc<Pod>>,
    /// When a Job's pod completes, and when it is deleted.
    job_ends: Option<(Tick, Tick)>,
    /// Each container's CPU, summed over the ticks since the last scrape.
    used: [f64; MAX_CONTAINERS],
    used_ticks: Tick,
}

#[derive(Clone, Copy)]
pub struct PodSample {
    pub cpu: [u32; MAX_CONTAINERS],
    /// The pod was ready for all of the time that the sample covers.
    pub was_ready: bool,
}

impl SimulatedPod {
    pub fn is_replica(&self) -> bool {
        self.revision.is_some() && self.deleted.is_none()
    }

    pub fn is_serving(&self) -> bool {
        self.is_replica() && self.ready_since.is_some()
    }

    pub fn is_like(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.model, &other.model)
    }

    /// Returns whether its status changed.
    fn advance(&mut self, now: Tick, start_time: Tick) -> bool {
        let (phase, is_ready) = match now - self.created {
            _ if self.job_ends.is_some_and(|(ends, _)| ends <= now) => (Phase::Succeeded, false),
            age if age >= start_time => (Phase::Running, true),
            age if age >= start_time / 2 => (Phase::Running, false),
            _ => (Phase::Pending, false),
        };
        if self.deleted.is_some() || (phase, is_ready) == (self.phase, self.ready_since.is_some()) {
            return false;
        }
        (self.phase, self.ready_since) = (phase, is_ready.then_some(now));
        self.object.take();
        true
    }
}

#[derive(Clone)]
pub struct Cluster<'a> {
    pub scenario: &'a Scenario,
    pub now: Tick,
    pub deployment: Deployment,
    /// Every pod that the workload's selector matches, oldest first.
    pub pods: Vec<SimulatedPod>,
    /// Counts the changes to `pods`, other than new samples.
    pub pods_version: u32,
    pub scraped_at: Tick,
    injected: &'a [Program],
    /// What a new pod of each revision is like.
    models: Vec<(u32, Rc<PodModel>)>,
    cost_factors: Vec<(ProgramId, f64)>,
    gap: Option<(MetricsGap, Tick)>,
    pods_created: u32,
}

impl<'a> Cluster<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            now: 0,
            deployment: Deployment::new(scenario.revision.clone(), scenario.replicas),
            pods: Vec::new(),
            pods_version: 0,
            scraped_at: 0,
            injected: &scenario.injected,
            models: Vec::new(),
            cost_factors: Vec::new(),
            gap: None,
            pods_created: 0,
        }
    }

    pub fn count(&self, counts: impl Fn(&SimulatedPod) -> bool) -> u32 {
        self.pods.iter().filter(|pod| counts(pod)).count() as u32
    }

    pub fn is_updated(&self, pod: &SimulatedPod) -> bool {
        pod.is_replica() && pod.revision == Some(self.deployment.revision().number)
    }

    pub fn is_available(&self, pod: &SimulatedPod) -> bool {
        let min_ready = if self.is_updated(pod) { self.deployment.strategy.min_ready } else { 0 };
        pod.is_replica() && pod.ready_since.is_some_and(|since| since + min_ready <= self.now)
    }

    pub fn metrics_gap(&self) -> Option<MetricsGap> {
        self.gap.filter(|(_, until)| self.now < *until).map(|(gap, _)| gap)
    }

    pub fn apply(&mut self, action: &'a Action) {
        match action {
            Action::Deploy(revision, strategy) => {
                self.deployment.deploy(revision.clone(), *strategy);
            }
            Action::SetPaused(paused) => self.deployment.paused = *paused,
            Action::Inject(programs) => (self.injected, self.models) = (programs, Vec::new()),
            Action::ResizeInPlace(id, factor) => {
                for group in self.pods.chunk_by_mut(SimulatedPod::is_like) {
                    let model = Rc::new(group[0].model.resized(*id, *factor));
                    for pod in group {
                        (pod.model, pod.object) = (model.clone(), OnceCell::new());
                    }
                }
                self.pods_version += 1;
            }
            Action::ScaleCosts(factors) => self.cost_factors.extend(factors),
            Action::RunJob { program, ends, deleted } => {
                let model =
                    PodModel::new(Ref::new("Job", "batch"), vec![(**program).clone()], None);
                self.create_pod(None, Rc::new(model)).job_ends = Some((*ends, *deleted));
            }
            Action::LoseMetrics { gap, until } => self.gap = Some((*gap, *until)),
            Action::ChangeLoad
            | Action::StopOperator { .. }
            | Action::ApplyHpa { .. }
            | Action::EditHpa(_) => {}
        }
    }

    /// The work of the kubelets, the workload's controllers and the metrics API in one tick.
    pub fn advance(&mut self) {
        let (now, timing) = (self.now, self.scenario.timing);
        let before = self.pods.len();
        self.pods.retain(|pod| {
            let ends = pod.deleted.map(|at| at + TERMINATION);
            ends.or(pod.job_ends.map(|(_, deleted)| deleted)).is_none_or(|ends| now < ends)
        });
        self.pods_version += u32::from(self.pods.len() != before);
        for pod in &mut self.pods {
            self.pods_version += u32::from(pod.advance(now, timing.pod_start));
        }
        self.deployment.sync(self.count(|pod| self.is_updated(pod) && self.is_available(pod)));
        (0..self.deployment.replica_sets.len()).for_each(|index| self.sync_replica_set(index));
        if now.is_multiple_of(timing.scrape_interval) {
            self.scrape();
        }
    }

    fn sync_replica_set(&mut self, index: usize) {
        let set = self.deployment.replica_sets[index].clone();
        let number = set.revision.number;
        let belongs = |pod: &SimulatedPod| pod.is_replica() && pod.revision == Some(number);
        let present = self.count(belongs);
        for _ in present..set.replicas {
            let known = self.models.iter().position(|(known, _)| *known == number);
            let position = known.unwrap_or_else(|| {
                let model = PodModel::replica(self.scenario.workload, &set.revision, self.injected);
                self.models.push((number, Rc::new(model)));
                self.models.len() - 1
            });
            self.create_pod(Some(number), self.models[position].1.clone());
        }
        let youngest_first = self.pods.iter_mut().rev().filter(|pod| belongs(pod));
        for pod in youngest_first.take(present.saturating_sub(set.replicas) as usize) {
            (pod.deleted, pod.object) = (Some(self.now), OnceCell::new());
            self.pods_version += 1;
        }
    }

    fn create_pod(&mut self, revision: Option<u32>, model: Rc<PodModel>) -> &mut SimulatedPod {
        self.pods_created += 1;
        self.pods_version += 1;
        self.pods.push_mut(SimulatedPod {
            number: self.pods_created,
            revision,
            model,
            phase: Phase::Pending,
            created: self.now,
            ready_since: None,
            deleted: None,
            sample: None,
            object: OnceCell::new(),
            job_ends: None,
            used: Default::default(),
            used_ticks: 0,
        })
    }

    /// A sample is the mean since the last scrape, so it always tells of the past.
    fn scrape(&mut self) {
        let (now, gap, scenario) = (self.now, self.metrics_gap(), self.scenario);
        self.scraped_at = now;
        for (position, pod) in self.pods.iter_mut().enumerate() {
            let (used, ticks) =
                (std::mem::take(&mut pod.used), std::mem::take(&mut pod.used_ticks));
            let is_lost = gap == Some(MetricsGap::ApiDown)
                || (gap == Some(MetricsGap::SomePods) && position % 3 == 0);
            pod.sample = (ticks > 0 && !is_lost).then(|| {
                let mut cpu = [0; MAX_CONTAINERS];
                for ((program, used), cpu) in pod.model.programs.iter().zip(used).zip(&mut cpu) {
                    let draw = |pod| noise(scenario.seed, now, pod, program.id);
                    let error = scenario.noise * (draw(position + 1) + COMMON_NOISE * draw(0));
                    let measured = used / ticks as f64 * (1.0 + error);
                    *cpu = measured.min(program.ceiling()).ceil() as u32;
                }
                let was_ready = pod.ready_since.is_some_and(|since| since + ticks <= now);
                PodSample { cpu, was_ready }
            });
        }
    }

    /// Serves this tick's load. Returns the share of the serving pods that are starved.
    pub fn serve(&mut self) -> f64 {
        let (load, peers) = (self.scenario.load[self.now], self.count(SimulatedPod::is_serving));
        let demand = Demand {
            streams: load.streams.map(|total| total / f64::from(peers.max(1))),
            is_bursting: load.is_bursting,
            peers,
            cost_factors: &self.cost_factors,
        };
        let mut starved = 0;
        for group in self.pods.chunk_by_mut(SimulatedPod::is_like) {
            let work = group[0].model.work(&demand);
            for pod in group.iter_mut().filter(|pod| pod.phase == Phase::Running) {
                let programs = pod.model.programs.iter().zip(work.cpu);
                for ((program, serving), used) in programs.zip(&mut pod.used) {
                    *used += match (pod.deleted, pod.ready_since) {
                        (Some(_), _) => program.resting,
                        (None, None) => program.resting + program.starting,
                        (None, Some(_)) => serving,
                    };
                }
                pod.used_ticks += 1;
                starved += u32::from(work.is_starved && pod.is_serving());
            }
        }
        if peers == 0 { 1.0 } else { f64::from(starved) / f64::from(peers) }
    }
}

/// The same in every run, for the pod at the same position.
fn noise(seed: u64, tick: Tick, pod: usize, program: ProgramId) -> f64 {
    let key = seed << 32 ^ (tick as u64) << 16 ^ (pod as u64) << 8 ^ u64::from(program);
    NOISE[fastrand::Rng::with_seed(key).u64(..) as usize % NOISE.len()]
}
