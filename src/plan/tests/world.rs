//! A cluster of one workload in memory, with the operator and the HPA formula acting on it.

use std::sync::Arc;

use chrono::TimeDelta;
use serde_json::{from_value, json};

use crate::analysis::History;
use crate::api::{Metric, SidecarAwareAutoscaling, Spec, Strategy, Target, Time, describe_metrics};
use crate::model::formula::{Invalid, Proposal, Rules, Tolerance, propose};
use crate::model::{
    Container, ContainerUsage, Hpa, Identity, Phase, Pod, PodShape, PodUsage, Reading, Ref,
    Template, Usage, Workload,
};
use crate::plan::{
    Action, Advice, Controls, Decision, Memory, Plan, Problem, Snapshot, State, Wait, Write, decide,
};

pub const APP_IMAGE: &str = "shop";
pub const REPLICAS: u32 = 4;
const CONTROLS: Controls = Controls { dry_run: false, may_migrate: true };

pub fn container(name: &str, image: &str, request: u64) -> Container {
    Container {
        name: name.into(),
        repository: image.into(),
        cpu_request: Some(request).filter(|&request| request > 0),
        cpu_limit: Some(request * 5).filter(|&limit| limit > 0),
        memory_request: Some(1_000_000),
        ..Container::default()
    }
}

pub fn is_app(container: &Container) -> bool {
    container.repository.starts_with(APP_IMAGE)
}

pub fn percent(percent: u32) -> Target {
    Target::Utilization(percent)
}

pub fn write_of(decision: &Decision) -> Option<Write> {
    decision.plan.as_ref().ok()?.action.write().cloned()
}

#[derive(Clone)]
pub struct World {
    pub rules: Rules,
    pub now: Time,
    pub spec: Spec,
    /// `None` once our object is deleted.
    pub generation: Option<i64>,
    pub template: Vec<Container>,
    pub pod_cpu_request: Option<u64>,
    pub default_container: Option<String>,
    pub injected: Vec<Container>,
    pub paused: bool,
    /// The pods beyond `spec.replicas`.
    pub surge: usize,
    pub pods: Vec<Arc<Pod>>,
    /// The app's CPU in each pod.
    pub load: u64,
    pub sidecar_cpu: u64,
    pub metrics_up: bool,
    pub hpa: Hpa,
    pub memory: Memory,
    pub plan: Option<Result<Plan, Problem>>,
    pods_made: u32,
}

impl World {
    /// Four running pods under an HPA that the operator has not seen yet.
    pub fn new(template: Vec<Container>, injected: Vec<Container>, metrics: Vec<Metric>) -> Self {
        let target = Ref::new("StatefulSet", "shop");
        let mut world = Self {
            rules: Rules::default(),
            now: Time::UNIX_EPOCH + TimeDelta::days(20_000),
            spec: Spec { strategy: Strategy::ContainerResource, ..Spec::default() },
            generation: Some(1),
            template,
            pod_cpu_request: None,
            default_container: None,
            injected,
            paused: false,
            surge: 0,
            pods: Vec::new(),
            load: 750,
            sidecar_cpu: 40,
            metrics_up: true,
            hpa: Hpa { target, min_replicas: 1, max_replicas: 100, metrics, ..Hpa::default() },
            memory: Memory::default(),
            plan: None,
            pods_made: 0,
        };
        world.finish_rollout();
        world
    }

    /// `app` and `proxy`, under a pod-wide target of 75%.
    pub fn shop() -> Self {
        let template = vec![container("app", APP_IMAGE, 1000), container("proxy", "envoy", 200)];
        Self::new(template, Vec::new(), vec![Metric::pod_cpu(percent(75))])
    }

    pub fn shape(&self) -> PodShape {
        let shape = self.template.iter().chain(&self.injected).cloned().collect();
        PodShape { pod_cpu_request: self.pod_cpu_request, ..shape }
    }

    pub fn start_pod(&mut self, phase: Phase) -> &mut Pod {
        self.pods_made += 1;
        let (shape, mut shapes) = (self.shape(), self.pods.iter().map(|pod| &pod.shape));
        let shape = shapes.find(|known| ***known == shape).cloned().unwrap_or_else(|| shape.into());
        self.pods.push(Arc::new(Pod {
            id: Identity { name: format!("shop-{}", self.pods_made), ..Identity::default() },
            shape,
            owner: Some(self.hpa.target.clone().into()),
            phase,
            ready: phase == Phase::Running,
            created: Some(self.now),
            ..Pod::default()
        }));
        Arc::make_mut(self.pods.last_mut().unwrap())
    }

    pub fn is_own(&self, pod: &Pod) -> bool {
        pod.owner.as_deref() == Some(&self.hpa.target)
    }

    pub fn finish_rollout(&mut self) {
        self.pods.clear();
        (0..REPLICAS).for_each(|_| _ = self.start_pod(Phase::Running));
    }

    /// Replaces the oldest pod that is out of date, if there is one.
    pub fn replace_a_pod(&mut self) {
        let shape = self.shape();
        let is_old = |pod: &Arc<Pod>| self.is_own(pod) && pod.is_active() && *pod.shape != shape;
        if let Some(position) = self.pods.iter().position(is_old) {
            self.pods.remove(position);
            self.start_pod(Phase::Running);
        }
    }

    pub fn edit_spec(&mut self, edit: impl FnOnce(&mut Spec)) {
        edit(&mut self.spec);
        self.generation = self.generation.map(|generation| generation + 1);
    }

    fn workload(&self) -> Workload {
        let active = || self.pods.iter().filter(|pod| self.is_own(pod) && pod.is_active());
        let shape = self.shape();
        let status = json!({
            "observedGeneration": 0,
            "replicas": active().count(),
            "updatedReplicas": active().filter(|pod| *pod.shape == shape).count(),
            "availableReplicas": active().filter(|pod| pod.ready).count(),
        });
        let spec = json!({"replicas": active().count() - self.surge, "paused": self.paused});
        let object = json!({"kind": "StatefulSet", "metadata": {"name": "shop"}, "spec": spec, "status": status});
        let mut workload: Workload = from_value(object).unwrap();
        let shape = self.template.iter().cloned().collect();
        workload.template = Arc::new(Template {
            shape: PodShape { pod_cpu_request: self.pod_cpu_request, ..shape },
            default_container: self.default_container.clone(),
            app_names: Vec::new(),
        });
        workload
    }

    pub fn snapshot(&self) -> Snapshot {
        let autoscaling = self.generation.map(|generation| {
            let mut object = SidecarAwareAutoscaling::new("shop", self.spec.clone());
            object.metadata.generation = Some(generation);
            Arc::new(object)
        });
        Snapshot {
            target: self.hpa.target.clone(),
            autoscaling,
            hpas: vec![Arc::new(self.hpa.clone())],
            workload: Some(Arc::new(self.workload())),
            pods: self.pods.clone(),
            rules: self.rules,
            ..Snapshot::default()
        }
    }

    /// A running pod that is not ready has a crash-looping app, which its sample lacks.
    pub fn usage(&self, load: u64) -> Usage {
        let sample = |pod: &Arc<Pod>| {
            let sampled =
                pod.shape.containers.iter().filter(|container| pod.ready || !is_app(container));
            let containers = sampled.map(|container| ContainerUsage {
                name: container.name.as_str().into(),
                cpu: if is_app(container) { load } else { self.sidecar_cpu },
                memory: 1000,
            });
            (pod.id.name.clone(), PodUsage { at: self.now, containers: containers.collect() })
        };
        self.pods
            .iter()
            .filter(|pod| self.metrics_up && pod.phase == Phase::Running)
            .map(sample)
            .collect()
    }

    /// What the HPA controller makes of each CPU and memory metric at this load.
    pub fn proposals(&self, load: u64) -> Vec<(&Metric, Result<Proposal, Invalid>)> {
        let (usage, replicas) = (self.usage(load), self.serving());
        let propose = |metric| {
            propose(metric, &self.pods, &usage, replicas, Tolerance::default(), self.rules)
        };
        self.hpa
            .metrics
            .iter()
            .filter_map(|metric| Some((metric, propose(metric.resource()?))))
            .collect()
    }

    /// The replicas that the HPA's valid metrics ask for.
    pub fn asked(&self) -> Option<u32> {
        let proposals = self.proposals(self.load);
        proposals.iter().filter_map(|(_, proposal)| Some(proposal.as_ref().ok()?.replicas)).max()
    }

    pub fn serving(&self) -> u32 {
        self.pods.iter().filter(|pod| self.is_own(pod) && pod.is_serving()).count() as u32
    }

    pub fn sync_hpa(&mut self) {
        let proposals = self.proposals(self.load);
        let reading = |metric: &Metric| {
            let Some(source) = metric.resource() else { return Some(Reading::default()) };
            proposals.iter().find(|(proposed, _)| *proposed == metric)?.1.as_ref().ok()?;
            Some(Reading {
                resource: Some(source.resource),
                container: source.container.clone(),
                ..Reading::default()
            })
        };
        self.hpa.status.readings = self.hpa.metrics.iter().map(reading).collect();
        self.hpa.status.current_replicas = self.serving();
    }

    pub fn decide(&self, memory: Memory) -> Decision {
        self.decide_on(self.metrics_up.then(|| self.usage(self.load)).as_ref(), memory)
    }

    pub fn decide_on(&self, usage: Option<&Usage>, memory: Memory) -> Decision {
        decide(&self.snapshot(), usage, memory, CONTROLS, self.now)
    }

    /// The memory as an operator that has just started reads it from status.
    pub fn stored_memory(&self) -> Memory {
        Memory {
            state: self
                .memory
                .state
                .as_ref()
                .map(|state| State::decode(&state.encode()).unwrap().unwrap()),
            history: History::decode(&self.memory.history.encode()).unwrap(),
            ..self.memory.clone()
        }
    }

    pub fn store(&mut self, write: &Write) {
        self.hpa.metrics.clone_from(&write.metrics);
        self.hpa.state.clone_from(&write.annotation);
        self.hpa.rewrite.clone_from(&write.rewrite);
    }

    /// One pass of the operator.
    pub fn pass(&mut self) -> Option<Write> {
        let memory = std::mem::take(&mut self.memory);
        let decision = self.decide(memory);
        let write = write_of(&decision);
        (self.memory, self.plan) = (decision.memory, Some(decision.plan));
        if let Some(write) = &write {
            self.memory.note_write(write, &self.snapshot(), self.now);
            self.store(write);
        }
        write
    }

    /// What the last pass found, or what stopped it.
    pub fn advice(&self) -> Result<&Advice, Problem> {
        self.plan.as_ref().unwrap().as_ref().map(|plan| &plan.advice).map_err(Problem::clone)
    }

    /// The operator may wait for a back-off, or for the HPA's status to be about its last write.
    fn waiting_until(&self) -> Option<Time> {
        match self.plan {
            Some(Ok(Plan { action: Action::Wait(Wait::BackOff { until }), .. })) => Some(until),
            _ => self.memory.state.as_ref()?.read_by.filter(|at| *at > self.now),
        }
    }

    /// Lets the operator and the HPA controller take turns until neither has news for the other.
    /// Returns the HPA's metrics.
    pub fn converge(&mut self) -> String {
        for _ in 0..8 {
            self.sync_hpa();
            if self.pass().is_some() {
                let again = self.pass().map(|write| describe_metrics(&write.metrics));
                assert_eq!(again, None, "a second pass wrote again");
            } else if let Some(until) = self.waiting_until() {
                self.now = until;
            } else {
                return describe_metrics(&self.hpa.metrics);
            }
        }
        panic!("the operator keeps writing, now {}", describe_metrics(&self.hpa.metrics));
    }
}

/// Samples each minute, and returns the HPA's metrics at the end.
pub fn observe(world: &mut World, minutes: u32) -> String {
    for _ in 0..minutes {
        world.now += TimeDelta::minutes(1);
        world.sync_hpa();
        world.pass();
    }
    world.converge()
}

pub fn measured(app: u64, proxy: u64) -> World {
    let template = vec![container("app", APP_IMAGE, app), container("proxy", "envoy", proxy)];
    let mut world = World::new(template, Vec::new(), vec![Metric::pod_cpu(percent(75))]);
    world.spec.strategy = Strategy::Measured;
    world
}

/// Runs on this many pods, with the app at this many millicores in each.
pub fn run_on(world: &mut World, pods: usize, load: u64, minutes: u32) -> String {
    world.pods.truncate(pods);
    (world.pods.len()..pods).for_each(|_| _ = world.start_pod(Phase::Running));
    world.load = load;
    observe(world, minutes)
}
