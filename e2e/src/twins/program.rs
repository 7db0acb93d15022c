//! What the containers of a pod really do. The operator sees only their specs and their samples.

use std::fmt;
use std::sync::Arc;

use sidecar_hpa::api::{Millicores, Target};
use sidecar_hpa::model::{Container, Labels, Pod, PodShape, Ref};

pub const MAX_CONTAINERS: usize = 8;

/// The kinds of work that replicas share: requests to the app, jobs from a queue, and traffic that
/// a front proxy answers by itself. One unit is what one pod does at its target.
pub type Streams = [f64; 3];
pub const REQUESTS: usize = 0;
pub const JOBS: usize = 1;
pub const FRONT_TRAFFIC: usize = 2;
pub const STREAM_NAMES: [&str; 3] = ["requests", "jobs", "front traffic"];

/// Follows a program through renames and new images.
pub type ProgramId = u8;

/// A container and what runs in it. CPU is in millicores.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub id: ProgramId,
    pub container: Container,
    pub is_app: bool,
    /// Its CPU without any load.
    pub resting: f64,
    /// Its CPU for one unit of each stream.
    pub cost: Streams,
    /// Its CPU during a burst, which comes in every pod at once.
    pub burst: f64,
    /// Its CPU for each running replica.
    pub per_peer: f64,
    /// Its CPU until the pod is ready.
    pub starting: f64,
    /// Worker threads that the pod's spec does not show.
    pub hidden_threads: Option<u32>,
    /// In thousandths of a byte.
    pub memory: u64,
}

impl Program {
    /// Whether more replicas relieve it.
    pub fn serves_load(&self) -> bool {
        self.total_cost() > 0.0
    }

    pub fn total_cost(&self) -> f64 {
        self.cost.iter().sum()
    }

    pub fn scale_cost(&mut self, factor: f64) {
        self.cost = self.cost.map(|cost| cost * factor);
    }

    /// Scales the request and the limit alike.
    pub fn resize(&mut self, factor: f64) {
        let Container { cpu_request, cpu_limit, .. } = &mut self.container;
        for amount in cpu_request.iter_mut().chain(cpu_limit) {
            *amount = (*amount as f64 * factor).ceil() as u64;
        }
    }

    pub fn ceiling(&self) -> f64 {
        let hidden = self.hidden_threads.map(|threads| u64::from(threads) * 1000);
        let lowest = self.container.cpu_ceiling().into_iter().chain(hidden).min();
        lowest.map_or(f64::INFINITY, |ceiling| ceiling as f64)
    }

    /// Whether some number of replicas brings it clearly below this CPU target.
    pub fn can_reach(&self, target: &Target) -> bool {
        let value = target.value(self.container.cpu_request);
        value.is_some_and(|value| self.resting < 0.9 * value as f64)
    }

    /// A request below the resting level says nothing about what the app needs.
    fn is_short_of_request(&self, need: f64) -> bool {
        let request = self.container.cpu_request.map(|request| request as f64);
        self.is_app && request.is_some_and(|request| self.resting <= request && request < need)
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Container { name, repository, ports, cpu_request, cpu_limit, threads, .. } =
            &self.container;
        let role = if self.is_app { "app" } else { "sidecar" };
        write!(f, "{name} ({role}, {repository}, ports {ports:?}):")?;
        let settings = [
            ("request", *cpu_request),
            ("limit", *cpu_limit),
            ("threads", threads.map(u64::from)),
            ("hidden threads", self.hidden_threads.map(u64::from)),
        ];
        for (setting, value) in settings {
            if let Some(value) = value {
                write!(f, " {setting} {value},")?;
            }
        }
        write!(f, " rests at {:.0}", self.resting)?;
        let others = [("bursts", self.burst), ("each peer", self.per_peer)];
        for (cause, cpu) in STREAM_NAMES.into_iter().zip(self.cost).chain(others) {
            if cpu > 0.0 {
                write!(f, ", {cpu:.0} for {cause}")?;
            }
        }
        Ok(())
    }
}

/// One version of a pod template.
#[derive(Clone, Debug, Default)]
pub struct Revision {
    pub number: u32,
    /// The first is the main app.
    pub programs: Vec<Program>,
    pub pod_request: Option<Millicores>,
}

/// What one pod is asked to do at one moment.
pub struct Demand<'a> {
    pub streams: Streams,
    pub is_bursting: bool,
    pub peers: u32,
    /// Factors on the cost of single programs.
    pub cost_factors: &'a [(ProgramId, f64)],
}

/// What a pod makes of a [`Demand`].
pub struct Work {
    pub cpu: [f64; MAX_CONTAINERS],
    pub is_starved: bool,
}

/// What the pods have in common that come from one template with the same injected containers.
pub struct PodModel {
    pub programs: Vec<Program>,
    /// The labels, the owner and the spec.
    pub prototype: Pod,
}

impl PodModel {
    pub fn replica(workload: &str, revision: &Revision, injected: &[Program]) -> Self {
        let hash = format!("r{}", revision.number);
        let owner = Ref::new("ReplicaSet", format!("{workload}-{hash}"));
        let programs = [&revision.programs, injected].concat();
        let mut model = Self::new(owner, programs, revision.pod_request);
        model.prototype.labels = Arc::new(Labels::from([("pod-template-hash".into(), hash)]));
        model
    }

    pub fn new(owner: Ref, mut programs: Vec<Program>, pod_request: Option<Millicores>) -> Self {
        programs.sort_by_key(|program| program.container.native);
        let mut shape: PodShape = programs.iter().map(|p| p.container.clone()).collect();
        // The API server refuses a pod-level request below the containers' sum.
        let sum = shape.containers.iter().filter_map(|container| container.cpu_request).sum();
        shape.pod_cpu_request = pod_request.map(|request| request.max(sum));
        let prototype = Pod { shape: Arc::new(shape), owner: Some(owner.into()), ..Pod::default() };
        Self { programs, prototype }
    }

    pub fn shape(&self) -> &PodShape {
        &self.prototype.shape
    }

    /// The same pod after an in-place resize of one program.
    pub fn resized(&self, id: ProgramId, factor: f64) -> Self {
        let mut programs = self.programs.clone();
        programs.iter_mut().filter(|program| program.id == id).for_each(|p| p.resize(factor));
        let mut model = Self::new(Ref::default(), programs, self.shape().pod_cpu_request);
        model.prototype = Pod { shape: model.prototype.shape, ..self.prototype.clone() };
        model
    }

    /// A container that cannot serve its share of the load holds back the whole pod.
    pub fn work(&self, demand: &Demand) -> Work {
        let mut cpu = [0.0; MAX_CONTAINERS];
        let (mut served, mut is_starved, mut pod_need) = (1.0f64, false, 0.0);
        for (program, load) in self.programs.iter().zip(&mut cpu) {
            let factors = demand.cost_factors.iter().filter(|(id, _)| *id == program.id);
            let cost: f64 = program.cost.iter().zip(demand.streams).map(|(c, s)| c * s).sum();
            *load = factors.fold(cost, |load, (_, factor)| load * factor);
            if *load > 0.0 {
                served = served.min(((program.ceiling() - program.resting) / *load).max(0.0));
                is_starved |= program.is_short_of_request(program.resting + *load);
                pod_need += program.resting + *load;
            }
        }
        for (program, cpu) in self.programs.iter().zip(&mut cpu) {
            let burst = if demand.is_bursting { program.burst } else { 0.0 };
            let background = program.resting + burst + program.per_peer * f64::from(demand.peers);
            *cpu = (background + *cpu * served).min(program.ceiling());
        }
        // An app without a request of its own lives on the pod's.
        is_starved |= self.programs[0].container.cpu_request.is_none()
            && self.shape().pod_cpu_request.is_some_and(|request| pod_need > request as f64);
        Work { cpu, is_starved: is_starved || served < 1.0 }
    }
}
