//! An HPA that knows what each container does, and finds it under whatever name it has.

use sidecar_hpa::api::{Resource, ResourceMetric, Target};
use sidecar_hpa::model::formula::{Group, Proposal};

use super::autoscaler::{Scope, Sums};
use super::cluster::{Cluster, SimulatedPod};
use super::program::{PodModel, Program, ProgramId};
use super::scenario::{Action, UserMetric, edit_target};

const GUARD_PERCENT: u64 = 80;

pub struct IdealHpa {
    manifest: Vec<UserMetric>,
    metrics: Vec<IdealMetric>,
    /// The version of the pods that `metrics` were chosen for.
    chosen_for: Option<u32>,
}

#[derive(PartialEq)]
struct IdealMetric {
    resource: Resource,
    /// `None` is the whole pod.
    program: Option<ProgramId>,
    target: Target,
}

impl IdealHpa {
    pub fn new(manifest: &[UserMetric]) -> Self {
        Self { manifest: manifest.to_vec(), metrics: Vec::new(), chosen_for: None }
    }

    pub fn apply(&mut self, action: &Action) {
        match action {
            Action::ApplyHpa { manifest, .. } => self.manifest.clone_from(manifest),
            Action::EditHpa(factor) => {
                edit_target(self.manifest.iter_mut().map(|entry| &mut entry.metric), *factor);
            }
            _ => return,
        }
        self.chosen_for = None;
    }

    /// A metric on a program that has no sample yet is left out, so that it blocks nothing.
    pub fn proposals(&mut self, cluster: &Cluster) -> Vec<Option<Proposal>> {
        if self.chosen_for.replace(cluster.pods_version) != Some(cluster.pods_version) {
            self.metrics.clear();
            for pods in replicas(cluster) {
                self.choose_for(&pods[0].model);
            }
        }
        let proposals = self.metrics.iter().map(|metric| (metric.program, metric.propose(cluster)));
        let counted =
            proposals.filter(|(program, proposal)| program.is_none() || proposal.is_some());
        counted.map(|(_, proposal)| proposal).collect()
    }

    fn choose_for(&mut self, model: &PodModel) {
        let mut add = |resource, program, target| {
            let metric = IdealMetric { resource, program, target };
            if !self.metrics.contains(&metric) {
                self.metrics.push(metric);
            }
        };
        for UserMetric { metric, program } in &self.manifest {
            let ResourceMetric { resource, target, .. } = metric;
            let named = model.programs.iter().find(|candidate| Some(candidate.id) == *program);
            if program.is_some() && named.is_none() {
                continue;
            }
            // A percentage fits any app. An amount is only right for what the user wrote it for.
            let is_cpu_percentage = *resource == Resource::Cpu && target.is_utilization();
            if is_cpu_percentage && named.is_none_or(|named| named.is_app) {
                // Where an app has no request that could carry the target, the pod's has to.
                for app in model.programs.iter().filter(|program| program.is_app) {
                    add(Resource::Cpu, app.can_reach(target).then_some(app.id), target.clone());
                }
            } else {
                add(*resource, *program, target.clone());
            }
        }
        // An app that no metric of the user's covers needs a guard as much as a proxy does.
        let is_covered = |app: &Program| {
            self.manifest.iter().any(|UserMetric { metric, program }| {
                let is_on_an_app =
                    model.programs.iter().any(|p| p.is_app && Some(p.id) == *program);
                let is_for_all_apps =
                    metric.target.is_utilization() && (program.is_none() || is_on_an_app);
                metric.resource == Resource::Cpu && (is_for_all_apps || *program == Some(app.id))
            })
        };
        let further = model.programs.iter().skip(1).filter(|p| !(p.is_app && is_covered(p)));
        for sidecar in further.filter(|program| program.serves_load()) {
            if let Some(ceiling) = sidecar.container.cpu_ceiling() {
                let guard = Target::millicores(ceiling * GUARD_PERCENT / 100);
                add(Resource::Cpu, Some(sidecar.id), guard);
            }
        }
    }
}

/// The workload's own pods, in groups of one model.
fn replicas<'a>(cluster: &'a Cluster) -> impl Iterator<Item = &'a [SimulatedPod]> {
    let groups = cluster.pods.chunk_by(SimulatedPod::is_like);
    groups.filter(|pods| pods.iter().any(SimulatedPod::is_replica))
}

impl IdealMetric {
    fn propose(&self, cluster: &Cluster) -> Option<Proposal> {
        let (mut sums, mut others) = (Sums::new(self.resource, &self.target), 0);
        let is_meant = |program: &Program| {
            Some(program.id) == self.program
                && (self.resource != Resource::Cpu || program.can_reach(&self.target))
        };
        for pods in replicas(cluster) {
            match pods[0].model.programs.iter().position(is_meant) {
                _ if self.program.is_none() => sums.add(pods, Scope::Pod)?,
                Some(position) => sums.add(pods, Scope::Container(position))?,
                None => others += pods.iter().filter(|pod| pod.is_serving()).count() as u32,
            }
        }
        // Pods without the program take their share of the load, and count as the average pod.
        let Group { pods, usage, request } = sums.tally.ready;
        let scaled = |sum: u128| (sum * u128::from(pods + others)).checked_div(pods.into());
        sums.tally.ready =
            Group { pods: pods + others, usage: scaled(usage)?, request: scaled(request)? };
        sums.propose(cluster)
    }
}
