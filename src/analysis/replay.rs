//! A workload under an HPA in simulated time: the replicas that a list of metrics would have run.

mod recorded;

use std::collections::VecDeque;
use std::ops::AddAssign;

use chrono::TimeDelta;

pub use self::recorded::{MeasuredPod, RecordedLoad, Replay};
use crate::api::{Metric, Resource, ResourceMetric, Time};
use crate::model::formula::{Group, Outcome, Rules, Scaler, Tally, Tolerance};
use crate::model::{Container, Hpa, PodShape};

/// The default of the controller's `--horizontal-pod-autoscaler-sync-period`.
pub const SYNC_PERIOD: TimeDelta = TimeDelta::seconds(15);
const POD_START: TimeDelta = TimeDelta::seconds(45);

/// One container's CPU in each ready pod, in millicores and before its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WantedCpu {
    /// All that it would use.
    pub cpu: f64,
    /// The part without which requests wait.
    pub for_load: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// Time in which an app needed more than its request, or any container more than its ceiling.
    pub starved_minutes: f64,
    pub replica_hours: f64,
    /// What was reserved: the replicas times the pod's CPU requests.
    pub core_hours: f64,
    /// What the sidecars used without having reserved it.
    pub core_hours_above_requests: f64,
}

impl AddAssign for Score {
    fn add_assign(&mut self, other: Self) {
        self.starved_minutes += other.starved_minutes;
        self.replica_hours += other.replica_hours;
        self.core_hours += other.core_hours;
        self.core_hours_above_requests += other.core_hours_above_requests;
    }
}

/// The levels of one container's CPU that the score turns on, in millicores.
#[derive(Clone, Copy, Debug)]
struct Thresholds {
    ceiling: f64,
    starved_above: f64,
    unreserved_above: f64,
}

impl Thresholds {
    fn of(container: &Container, shape: &PodShape, is_app: bool) -> Self {
        let or_endless = |amount: Option<u64>| amount.map_or(f64::MAX, |amount| amount as f64);
        let ceiling = or_endless(container.cpu_ceiling());
        if is_app {
            let request = or_endless(container.nonzero_request(Resource::Cpu));
            return Self {
                ceiling,
                starved_above: request.min(ceiling),
                unreserved_above: f64::MAX,
            };
        }
        let reserved = shape.pod_cpu_request.or(container.cpu_request).unwrap_or(0);
        Self { ceiling, starved_above: ceiling, unreserved_above: reserved as f64 }
    }
}

/// The closed loop. Metrics other than CPU play no part in it.
#[derive(Clone, Debug)]
pub struct Simulation<'a> {
    shape: &'a PodShape,
    thresholds: Vec<Thresholds>,
    reserved_cores: f64,
    scaler: Scaler,
    tolerance: Tolerance,
    ready: u32,
    /// When pods will be ready and how many, soonest first.
    starting: VecDeque<(Time, u32)>,
    pub now: Time,
    pub score: Score,
}

impl<'a> Simulation<'a> {
    /// `hpa` gives the bounds and the behavior.
    pub fn new(shape: &'a PodShape, app: &str, hpa: &Hpa, replicas: u32, now: Time) -> Self {
        let thresholds = |c: &Container| Thresholds::of(c, shape, c.name == app);
        Self {
            shape,
            thresholds: shape.containers.iter().map(thresholds).collect(),
            reserved_cores: reserved_cpu(shape) as f64 / 1000.0,
            scaler: Scaler::new(hpa).starting_from(replicas, now),
            tolerance: Tolerance::of(hpa.behavior.as_deref()),
            ready: replicas.max(1),
            starting: VecDeque::new(),
            now,
            score: Score::default(),
        }
    }

    /// Makes these containers apps too, so that they starve above their requests.
    pub fn with_further_apps(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        for name in names {
            let containers = &self.shape.containers;
            if let Some(index) = containers.iter().position(|c| c.name == name.as_ref()) {
                self.thresholds[index] = Thresholds::of(&containers[index], self.shape, true);
            }
        }
        self
    }

    /// The pods that share the load.
    pub fn ready(&self) -> u32 {
        self.ready
    }

    pub fn replicas(&self) -> u32 {
        self.ready + self.starting.iter().map(|(_, pods)| pods).sum::<u32>()
    }

    /// What each container gets of its demand.
    pub fn usage(&self, demands: &[WantedCpu]) -> impl Iterator<Item = f64> {
        self.thresholds.iter().zip(demands).map(|(at, demand)| demand.cpu.min(at.ceiling).max(0.0))
    }

    /// The replicas that the metrics ask for, before bounds and rate limits. `None` if an invalid
    /// metric holds the replicas where they are.
    pub fn recommendation(&self, demands: &[WantedCpu], metrics: &[Metric]) -> Option<u32> {
        let proposals = metrics.iter().filter_map(Metric::cpu).map(|m| self.propose(m, demands));
        Outcome::of(proposals, self.replicas()).recommendation()
    }

    /// Runs one sync period. `demands` has an entry for each container of the shape, in order.
    pub fn step(&mut self, demands: &[WantedCpu], metrics: &[Metric]) {
        self.follow(demands, self.recommendation(demands, metrics));
    }

    fn follow(&mut self, demands: &[WantedCpu], recommendation: Option<u32>) {
        self.add_to_score(demands, SYNC_PERIOD);
        let replicas = self.replicas();
        let wanted = self.scaler.step(recommendation, replicas, self.now).replicas;
        self.scale(replicas, wanted.max(1));

        self.now += SYNC_PERIOD;
        while let Some((_, pods)) = self.starting.pop_front_if(|(at, _)| *at <= self.now) {
            self.ready += pods;
        }
    }

    fn add_to_score(&mut self, demands: &[WantedCpu], time: TimeDelta) {
        let hours = time.as_seconds_f64() / 3600.0;
        let replica_hours = f64::from(self.replicas()) * hours;
        let levels = self.usage(demands).zip(&self.thresholds);
        let unreserved: f64 = levels.map(|(cpu, at)| (cpu - at.unreserved_above).max(0.0)).sum();
        let is_starved = self.is_starved(demands);
        self.score += Score {
            starved_minutes: if is_starved { time.as_seconds_f64() / 60.0 } else { 0.0 },
            replica_hours,
            core_hours: replica_hours * self.reserved_cores,
            core_hours_above_requests: unreserved / 1000.0 * f64::from(self.ready) * hours,
        };
    }

    fn is_starved(&self, demands: &[WantedCpu]) -> bool {
        self.thresholds.iter().zip(demands).any(|(at, demand)| demand.for_load > at.starved_above)
    }

    fn propose(&self, metric: &ResourceMetric, demands: &[WantedCpu]) -> Option<u32> {
        let mut millicores = self.usage(demands).map(|cpu| u128::from(cpu.ceil() as u64));
        let (usage, request) = match &metric.container {
            None => (millicores.sum(), self.shape.total_request(Resource::Cpu)),
            Some(name) => {
                let index = self.shape.containers.iter().position(|c| c.name == *name)?;
                (millicores.nth(index)?, self.shape.containers[index].cpu_request)
            }
        };
        let request = u128::from(if metric.target.is_utilization() { request? } else { 0 });
        let group = |pods: u32, usage: u128| Group {
            pods,
            usage: usage * u128::from(pods),
            request: request * u128::from(pods),
        };
        let replicas = self.replicas();
        let (ready, unready) = (group(self.ready, usage), group(replicas - self.ready, 0));
        let tally = Tally { ready, unready, ..Tally::default() };
        let proposal = tally.propose(&metric.target, replicas, self.tolerance, Rules::default());
        Some(proposal.ok()?.replicas)
    }

    /// A ReplicaSet removes its newest pods first.
    fn scale(&mut self, from: u32, to: u32) {
        if to > from {
            self.starting.push_back((self.now + POD_START, to - from));
        }
        let mut surplus = from.saturating_sub(to);
        for (_, pods) in self.starting.iter_mut().rev() {
            let removed = surplus.min(*pods);
            (*pods, surplus) = (*pods - removed, surplus - removed);
        }
        self.ready -= surplus;
    }
}

/// What the scheduler sets aside for one pod, in millicores.
pub fn reserved_cpu(shape: &PodShape) -> u64 {
    let requests = shape.containers.iter().filter_map(|container| container.cpu_request);
    shape.pod_cpu_request.unwrap_or_else(|| requests.fold(0, u64::saturating_add))
}
