//! What is known about one scale target at one instant.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Memory, Problem, State};
use crate::api::{Metric, Resource, SidecarAwareAutoscaling, Spec, Time};
use crate::model::formula::Rules;
use crate::model::{Hpa, Namespace, Pod, Ref, ScaledObject, Usage, Workload, WorkloadKind};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub target: Ref,
    /// The oldest of our objects on this target, which is the one that acts.
    pub autoscaling: Option<Arc<SidecarAwareAutoscaling>>,
    /// The younger ones.
    pub duplicates: Vec<Arc<SidecarAwareAutoscaling>>,
    pub hpas: Vec<Arc<Hpa>>,
    /// Under Flagger, the HPA that is copied over this target's at each promotion.
    pub source_hpa: Option<Arc<Hpa>>,
    /// The ScaledObject that is written in place of the HPA. `hpas` then shows its triggers and state.
    pub scaled_object: Option<Arc<ScaledObject>>,
    /// The HPA that has our object's name, whatever it scales.
    pub namesake: Option<Arc<Hpa>>,
    pub workload: Option<Arc<Workload>>,
    /// A workload of another kind with the target's name.
    pub lookalike: Option<Ref>,
    /// Every pod that the HPA reads, in any phase and whoever owns it.
    pub pods: Vec<Arc<Pod>>,
    /// The rules of the cluster's HPA controller.
    pub rules: Rules,
}

impl Snapshot {
    pub fn of(namespace: &Namespace, target: &Ref, rules: Rules) -> Self {
        let snapshot = Self::without_pods(namespace, target, rules);
        let pods = snapshot.workload.as_ref().map(|workload| namespace.selected_pods(workload));
        Self { pods: pods.unwrap_or_default(), ..snapshot }
    }

    /// For a caller that selects the pods itself.
    pub fn without_pods(namespace: &Namespace, target: &Ref, rules: Rules) -> Self {
        let mut objects = (namespace.autoscalings_of(target).into_iter())
            .filter(|object| object.metadata.deletion_timestamp.is_none())
            .cloned();
        let autoscaling = objects.next();
        let name = autoscaling.as_ref().and_then(|object| object.metadata.name.as_deref());
        let workload = namespace.workload(target);
        let scaled_object = namespace.scaled_object_of(target).cloned();
        let mut hpas: Vec<_> = namespace.hpas_of(target).cloned().collect();
        if let Some(object) = &scaled_object {
            hpas = vec![object.as_hpa(hpas.first().map(Arc::as_ref)).into()];
        }
        Self {
            target: target.clone(),
            namesake: name.and_then(|name| namespace.hpa(name)).cloned(),
            autoscaling,
            duplicates: objects.collect(),
            hpas,
            source_hpa: None,
            scaled_object,
            lookalike: match workload {
                Some(_) => None,
                None => namespace.workloads_named(&target.name).next(),
            },
            pods: Vec::new(),
            workload,
            rules,
        }
    }

    pub fn spec(&self) -> Option<&Spec> {
        self.autoscaling.as_ref().map(|object| &object.spec)
    }

    /// A container's present use in the workload's own serving pods, in thousandths of the unit.
    pub fn mean_usage(&self, usage: &Usage, container: &str, resource: Resource) -> Option<f64> {
        let workload = self.workload.as_ref()?;
        let serving = self.pods.iter().filter(|pod| pod.is_serving() && workload.owns(pod));
        let samples = serving.filter_map(|pod| usage.of(&pod.id.name)?.container(container));
        let amounts = samples.map(|sample| sample.amount(resource) as f64);
        let (sum, pods) =
            amounts.fold((0.0, 0.0), |(sum, pods), amount| (sum + amount, pods + 1.0));
        (pods > 0.0).then(|| sum / pods)
    }

    pub fn is_paused(&self) -> bool {
        let generated = self.namesake.iter().filter(|hpa| hpa.generated);
        self.autoscaling.as_ref().is_some_and(|object| object.is_paused())
            || self.hpas.iter().chain(generated).any(|hpa| hpa.paused)
    }

    /// What our object's status holds, but for the history.
    pub(super) fn stored_memory(&self) -> Memory {
        let status = self.autoscaling.as_ref().and_then(|object| object.status.as_ref());
        let mut memory = status.map(Memory::from_status).unwrap_or_default();
        // Under Flagger it is the primary's.
        memory.state.take_if(|state| state.target != self.target.to_string());
        memory
    }

    fn usable_workload(&self) -> Result<&Workload, Problem> {
        let target = self.target.clone();
        let group = |api_version: &str| api_version.split('/').next().map(str::to_owned);
        // An Argo Rollout is named without its API version often enough to let the default pass.
        let fits = |kind: &WorkloadKind| {
            let asked = self.spec().map(|spec| group(&spec.target_ref.api_version));
            asked.is_none_or(|asked| asked == group(kind.api_version()) || asked == group("apps"))
        };
        if WorkloadKind::named(&target.kind).filter(fits).is_none() {
            let api_version = self.spec().map(|spec| spec.target_ref.api_version.clone());
            return Err(Problem::UnsupportedKind { api_version, kind: target.kind });
        }
        let Some(workload) = &self.workload else {
            return Err(Problem::TargetNotFound { target, lookalike: self.lookalike.clone() });
        };
        if workload.template.shape.containers.is_empty() {
            return Err(Problem::TemplateNotFound {
                target,
                lender: workload.template_from.clone(),
            });
        }
        Ok(workload)
    }

    /// The HPA to look after. `None` if it is to be generated and is not there yet.
    pub fn managed_hpa(&self) -> Result<Option<&Arc<Hpa>>, Problem> {
        if self.spec().is_none_or(|spec| spec.hpa_template.is_none()) {
            return match self.hpas.as_slice() {
                [] => Err(Problem::NoHpa { target: self.target.clone() }),
                [hpa] => Ok(Some(hpa)),
                several => Err(self.clash(several)),
            };
        }
        let is_ours = |hpa: &Arc<Hpa>| {
            hpa.generated && hpa.owner.as_ref().is_none_or(|owner| owner.name == hpa.id.name)
        };
        let ours = self.namesake.as_ref().filter(|hpa| is_ours(hpa));
        let mut others = self.hpas.iter().chain(&self.namesake).filter(|hpa| Some(*hpa) != ours);
        match others.next() {
            None => Ok(ours),
            Some(_) if self.hpas.len() > 1 => Err(self.clash(&self.hpas)),
            Some(other) => Err(Problem::HpaExists { name: other.id.name.clone() }),
        }
    }

    fn clash(&self, hpas: &[Arc<Hpa>]) -> Problem {
        let names = hpas.iter().map(|hpa| hpa.id.name.clone()).collect();
        Problem::MultipleHpas { target: self.target.clone(), names }
    }
}

/// What a pass works on: a snapshot that has a workload and an HPA, and what was stored about them.
pub(super) struct Subject<'a> {
    pub snapshot: &'a Snapshot,
    pub workload: &'a Workload,
    /// `None` while a generated HPA does not exist.
    pub hpa: Option<&'a Hpa>,
    /// `None` while the metrics API does not answer.
    pub usage: Option<&'a Usage>,
    /// The copy of the state on the HPA, and the one from our object's status.
    pub annotation: Option<State>,
    newer_mirror: Option<State>,
    pub now: Time,
}

impl<'a> Subject<'a> {
    pub fn read(
        snapshot: &'a Snapshot,
        usage: Option<&'a Usage>,
        mirror: Option<&State>,
        now: Time,
    ) -> Result<Self, Problem> {
        let workload = snapshot.usable_workload()?;
        let hpa = snapshot.managed_hpa()?.map(Arc::as_ref);
        let annotation = hpa.map(State::read).transpose()?.flatten();
        let live = hpa.map_or(&[][..], |hpa| &hpa.metrics);
        let newer_mirror =
            mirror.filter(|mirror| mirror.supersedes(annotation.as_ref(), live)).cloned();
        Ok(Self { snapshot, workload, hpa, usage, annotation, newer_mirror, now })
    }

    /// The stored state that this pass starts from.
    pub fn previous(&self) -> Option<&State> {
        self.newer_mirror.as_ref().or(self.annotation.as_ref())
    }

    pub fn live_metrics(&self) -> &'a [Metric] {
        self.hpa.map_or(&[], |hpa| &hpa.metrics)
    }

    /// The workload's own pods that share its load.
    pub fn serving_pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.snapshot.pods.iter().filter(|pod| pod.is_serving() && self.workload.owns(pod))
    }

    /// A container's present CPU, in the serving pods that have it under this name.
    pub fn mean_cpu(&self, name: &str) -> Option<f64> {
        self.snapshot.mean_usage(self.usage?, name, Resource::Cpu)
    }
}

/// The pods that the workload's selector catches but that belong to something else, by owner.
pub fn foreign_pods<'a>(workload: &Workload, pods: &'a [Arc<Pod>]) -> BTreeMap<Ref, Vec<&'a Pod>> {
    let mut by_owner: BTreeMap<Ref, Vec<&Pod>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| !workload.owns(pod)) {
        by_owner.entry(pod.workload()).or_default().push(pod);
    }
    by_owner
}
