//! The HPA controller. The arithmetic is the product's formula, fed with sums over groups of pods.

use std::rc::Rc;

use sidecar_hpa::api::{Metric, Resource, Target};
use sidecar_hpa::model::Phase;
use sidecar_hpa::model::formula::{
    Group, Limit, Outcome, Proposal, Rules, Scaler, Tally, Tolerance,
};

use super::cluster::{Cluster, SimulatedPod};
use super::operator::Annotations;
use super::program::PodModel;
use super::scenario::{Action, edit_target, metrics_of, time};

#[derive(Clone)]
pub struct Autoscaler {
    pub metrics: Rc<[Metric]>,
    pub annotations: Annotations,
    /// Counts the writes to the two fields above.
    pub version: u32,
    pub last_sync: LastSync,
    scaler: Scaler,
}

/// What the controller leaves in the HPA's status.
#[derive(Clone, Default)]
pub struct LastSync {
    pub metrics: Rc<[Metric]>,
    /// One for each of `metrics`. `None` is a metric that failed.
    pub proposals: Vec<Option<Proposal>>,
    pub current_replicas: u32,
    pub desired_replicas: u32,
    pub is_active: bool,
    pub is_at_max: bool,
}

impl Autoscaler {
    pub fn new(cluster: &Cluster) -> Self {
        let scenario = cluster.scenario;
        Self {
            metrics: metrics_of(&scenario.manifest).into(),
            annotations: Annotations::default(),
            version: 0,
            last_sync: LastSync::default(),
            scaler: Scaler::new(&scenario.hpa),
        }
    }

    pub fn write(&mut self, metrics: Vec<Metric>, annotations: Annotations) {
        (self.metrics, self.annotations) = (metrics.into(), annotations);
        self.version += 1;
    }

    pub fn apply(&mut self, action: &Action) {
        match action {
            Action::ApplyHpa { manifest, replace } => {
                let annotations =
                    if *replace { Annotations::default() } else { self.annotations.clone() };
                self.write(metrics_of(manifest), annotations);
            }
            Action::EditHpa(factor) => {
                let mut metrics = self.metrics.to_vec();
                let editable = metrics.iter_mut().filter_map(|metric| match metric {
                    Metric::Resource(metric) => Some(metric),
                    Metric::Other(_) => None,
                });
                edit_target(editable, *factor);
                self.write(metrics, self.annotations.clone());
            }
            _ => {}
        }
    }

    pub fn sync(&mut self, cluster: &mut Cluster) {
        let mut proposals = std::mem::take(&mut self.last_sync.proposals);
        proposals.clear();
        proposals.extend(self.metrics.iter().map(|metric| propose(metric, cluster)));
        self.scale(proposals, cluster);
    }

    /// Takes the largest proposal through stabilization and rate limits to the Deployment.
    pub fn scale(&mut self, proposals: Vec<Option<Proposal>>, cluster: &mut Cluster) {
        let current_replicas = cluster.deployment.replicas;
        let wanted = proposals.iter().map(|proposal| proposal.map(|proposal| proposal.replicas));
        let recommendation = Outcome::of(wanted, current_replicas).recommendation();
        let scaling = self.scaler.step(recommendation, current_replicas, time(cluster.now));
        cluster.deployment.replicas = scaling.replicas;
        self.last_sync = LastSync {
            metrics: self.metrics.clone(),
            proposals,
            current_replicas,
            desired_replicas: scaling.replicas,
            is_active: recommendation.is_some(),
            is_at_max: scaling.limit == Some(Limit::MaxReplicas),
        };
    }
}

/// `None` if the metric is invalid.
pub fn propose(metric: &Metric, cluster: &Cluster) -> Option<Proposal> {
    let (metric, rules) = (metric.resource()?, cluster.scenario.rules);
    let mut sums = Sums::new(metric.resource, &metric.target);
    for pods in cluster.pods.chunk_by(SimulatedPod::is_like) {
        let scope = match &metric.container {
            None => Scope::Pod,
            Some(name) => {
                let containers = &pods[0].model.shape().containers;
                containers
                    .iter()
                    .position(|c| c.name == *name)
                    .map_or(Scope::Absent, Scope::Container)
            }
        };
        let fails = match rules {
            Rules::V1_32 => pods.iter().any(|pod| pod.sample.is_some()),
            Rules::V1_34 => false,
            Rules::V1_35 => metric.target.is_utilization(),
        };
        if scope == Scope::Absent && fails {
            return None;
        }
        sums.add(pods, scope)?;
    }
    sums.propose(cluster)
}

/// The part of a pod that a metric reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Pod,
    Container(usize),
    /// A container that the pod lacks.
    Absent,
}

/// One metric's [`Tally`] in the making.
pub struct Sums<'a> {
    resource: Resource,
    target: &'a Target,
    pub tally: Tally,
}

impl<'a> Sums<'a> {
    pub fn new(resource: Resource, target: &'a Target) -> Self {
        Self { resource, target, tally: Tally::default() }
    }

    /// Counts pods of one model. `None` if they lack a request that the metric needs.
    pub fn add(&mut self, pods: &[SimulatedPod], scope: Scope) -> Option<()> {
        let request = self.request(&pods[0].model, scope)?;
        let assumed = match self.target {
            Target::Utilization(percent) => request * u64::from(*percent.max(&100)) / 100,
            Target::AverageValue(value) => value.millis(),
        };
        for pod in pods.iter().filter(|pod| pod.deleted.is_none()) {
            // The controller distrusts a CPU sample that began before the pod was ready.
            let is_starting = self.resource == Resource::Cpu
                && pod.sample.is_some_and(|sample| !sample.was_ready || pod.ready_since.is_none());
            let (group, usage) = match self.usage(pod, scope) {
                _ if pod.phase == Phase::Pending => (&mut self.tally.unready, 0),
                None => (&mut self.tally.unsampled, assumed),
                Some(_) if is_starting => (&mut self.tally.unready, 0),
                Some(usage) => (&mut self.tally.ready, usage),
            };
            *group = Group {
                pods: group.pods + 1,
                usage: group.usage + u128::from(usage),
                request: group.request + u128::from(request),
            };
        }
        Some(())
    }

    pub fn propose(&self, cluster: &Cluster) -> Option<Proposal> {
        let (replicas, rules) = (cluster.deployment.replicas, cluster.scenario.rules);
        self.tally.propose(self.target, replicas, Tolerance::default(), rules).ok()
    }

    fn request(&self, model: &PodModel, scope: Scope) -> Option<u64> {
        match scope {
            _ if !self.target.is_utilization() => Some(0),
            Scope::Pod => model.shape().total_request(self.resource),
            Scope::Container(position) => model.shape().containers[position].request(self.resource),
            Scope::Absent => Some(0),
        }
    }

    fn usage(&self, pod: &SimulatedPod, scope: Scope) -> Option<u64> {
        let (sample, programs) = (pod.sample.as_ref()?, &pod.model.programs);
        let amount = |position: usize| match self.resource {
            Resource::Cpu => u64::from(sample.cpu[position]),
            Resource::Memory => programs[position].memory,
        };
        match scope {
            Scope::Pod => Some((0..programs.len()).map(amount).sum()),
            Scope::Container(position) => Some(amount(position)),
            Scope::Absent => None,
        }
    }
}
