//! One HPA, with all that is known about what it scales.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use chrono::TimeDelta;
use serde::Serialize;

use super::{Finding, Location, Origin, Source, Surroundings, Survey, rules};
use crate::analysis::History;
use crate::api::{Metric, Resource, ResourceMetric, Time};
use crate::model::formula::{self, Round};
use crate::model::{Hpa, Namespace, ObjectKind, Pod, PodShape, Ref, Workload};
use crate::plan::{self, Advice, Policy, Problem, Snapshot, State};

pub struct Case<'a> {
    pub hpa: &'a Hpa,
    /// As if this HPA were alone on its target.
    pub snapshot: Snapshot,
    pub advice: Result<Advice, Problem>,
    pub evidence: Evidence,
    /// The containers of an up-to-date pod. Empty without a workload.
    pub shape: Arc<PodShape>,
    pub(super) survey: &'a Survey,
    pub(super) objects: &'a Namespace,
    pub(super) surroundings: &'a Surroundings,
    pub(super) now: Time,
    state: Option<State>,
}

/// What a verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "source", content = "samples")]
pub enum Evidence {
    Requests,
    CurrentUsage,
    Status(u32),
    Prometheus(u32),
}

impl<'a> Case<'a> {
    pub fn new(survey: &'a Survey, hpa: &'a Arc<Hpa>, now: Time) -> Self {
        static EMPTY: LazyLock<Namespace> = LazyLock::new(Namespace::default);
        let objects = survey.inventory.namespace(&hpa.id.namespace).unwrap_or(&EMPTY);
        let mut snapshot = Snapshot::of(objects, &hpa.target, survey.rules);
        snapshot.hpas = vec![hpa.clone()];
        snapshot.autoscaling.take_if(|ours| ours.spec.hpa_template.is_some() && !hpa.generated);
        let surroundings = survey.surroundings(&hpa.id.namespace);
        let usage = surroundings.usage.as_ref();
        let (history, past) = best_history(&snapshot, surroundings);
        let advice = plan::advise(&snapshot, usage, history, now);
        let (shape, is_sampled) = match &advice {
            Ok(advice) => (advice.shape.clone(), advice.sample.is_some()),
            Err(_) => (newest_shape(&snapshot), false),
        };
        let present = if is_sampled { Evidence::CurrentUsage } else { Evidence::Requests };
        let evidence = past.unwrap_or(present);
        let state = State::of(hpa);
        Self { hpa, snapshot, advice, evidence, shape, survey, objects, surroundings, now, state }
    }

    pub fn findings(&self) -> Vec<Finding> {
        rules::check(self).into_iter().map(|finding| self.complete(finding)).collect()
    }

    /// Makes a finding one about this HPA.
    pub(super) fn complete(&self, finding: Finding) -> Finding {
        Finding {
            namespace: Some(self.hpa.id.namespace.clone()),
            hpa: Some(self.hpa.id.name.clone()),
            location: finding.location.or_else(|| self.hpa_source().map(Source::location)),
            ..finding
        }
    }

    /// How far back measurements count.
    pub fn window(&self) -> TimeDelta {
        window(&self.snapshot)
    }

    pub fn has_our_object(&self) -> bool {
        !self.objects.autoscalings_of(&self.hpa.target).is_empty()
    }

    /// Whether the pods that the HPA reads are known, even if there are none.
    pub(super) fn knows_pods(&self) -> bool {
        self.workload().is_some() && !self.survey.could_not_read(ObjectKind::Pod)
    }

    /// The HPA controller's next pass, if there are pods and samples to compute it from.
    pub(super) fn round(&self) -> Option<Round> {
        let usage = self.surroundings.usage.as_ref().filter(|_| self.knows_pods())?;
        let (hpa, pods) = (self.hpa, &self.snapshot.pods);
        Some(formula::evaluate(&hpa.metrics, hpa, pods, usage, self.replicas(), self.survey.rules))
    }

    pub(super) fn replicas(&self) -> u32 {
        self.workload().map_or(self.hpa.status.current_replicas, Workload::desired_replicas)
    }

    pub(super) fn workload(&self) -> Option<&Workload> {
        self.snapshot.workload.as_deref()
    }

    pub(super) fn app(&self) -> Option<&str> {
        self.advice.as_ref().ok().map(|advice| advice.app.as_str())
    }

    pub(super) fn own_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.snapshot.pods.iter().filter(|pod| self.workload().is_some_and(|w| w.owns(pod)))
    }

    pub(super) fn foreign_pods(&self) -> BTreeMap<Ref, Vec<&Pod>> {
        let pods = &self.snapshot.pods;
        let mut foreign = self.workload().map(|w| plan::foreign_pods(w, pods)).unwrap_or_default();
        // In files every workload has a pod that stands for its template, even at zero replicas.
        let is_at_rest =
            |owner: &Ref| self.objects.workload(owner).is_some_and(|w| w.replicas == Some(0));
        foreign.retain(|owner, _| !(self.is_from_files() && is_at_rest(owner)));
        foreign
    }

    /// A container's mean use in the workload's own serving pods, in thousandths of the unit.
    pub(super) fn usage_of(&self, container: &str, resource: Resource) -> Option<f64> {
        let usage = self.surroundings.usage.as_ref()?;
        let amounts: Vec<_> = (self.own_pods().filter(|pod| pod.is_serving()))
            .filter_map(|pod| {
                Some(usage.of(&pod.id.name)?.container(container)?.amount(resource) as f64)
            })
            .collect();
        (!amounts.is_empty()).then(|| amounts.iter().sum::<f64>() / amounts.len() as f64)
    }

    /// The HPA's CPU and memory metrics that its user wrote, with their positions.
    pub(super) fn users_metrics(&self) -> impl Iterator<Item = (usize, &ResourceMetric)> {
        let metrics = self.hpa.metrics.iter().enumerate();
        metrics.filter(|(_, m)| !self.is_ours(m)).filter_map(|(at, m)| Some((at, m.resource()?)))
    }

    /// A migrated metric, a guard, a bridge or an old name that the operator has put there.
    pub(super) fn is_ours(&self, metric: &Metric) -> bool {
        self.state.as_ref().is_some_and(|state| state.is_ours(metric))
    }

    /// The name of our object, if it will migrate this HPA by itself.
    pub(super) fn caretaker(&self) -> Option<&str> {
        let ours = self.snapshot.autoscaling.as_ref()?;
        let acts =
            Policy::of(&self.snapshot).migrates(self.shape.total_request(Resource::Cpu).is_none());
        if acts { ours.metadata.name.as_deref() } else { None }
    }

    /// Whether a manifest asks for this sidecar without telling its request.
    pub(super) fn is_unseen(&self, container: &str) -> bool {
        let unseen = self.surroundings.unseen.get(&self.hpa.target);
        unseen.into_iter().flatten().any(|sidecar| sidecar.name == container)
    }

    pub(super) fn is_from_files(&self) -> bool {
        self.survey.origin == Origin::Files
    }

    /// The workload that holds the pod template: the target, or what its `workloadRef` names.
    pub(super) fn template_holder(&self) -> &Ref {
        self.workload().and_then(|w| w.template_from.as_ref()).unwrap_or(&self.hpa.target)
    }

    pub(super) fn metric_location(&self, position: usize) -> Option<Location> {
        self.hpa_source().map(|source| source.metric(position))
    }

    pub(super) fn container_location(&self, name: &str) -> Option<Location> {
        let source = self.surroundings.sources.get(self.template_holder())?;
        Some(source.container(name))
    }

    pub(super) fn hpa_source(&self) -> Option<&Source> {
        self.surroundings.sources.get(&Ref::new("HorizontalPodAutoscaler", &self.hpa.id.name))
    }
}

/// For when `plan` cannot tell the app, and so gives no shape.
fn newest_shape(snapshot: &Snapshot) -> Arc<PodShape> {
    let Some(workload) = &snapshot.workload else { return Arc::default() };
    let own = snapshot.pods.iter().filter(|pod| workload.owns(pod));
    let newest = own.max_by_key(|pod| pod.created).map(|pod| pod.shape.clone());
    newest.unwrap_or_else(|| workload.template.shape.clone().into())
}

fn window(snapshot: &Snapshot) -> TimeDelta {
    snapshot.spec().map(|spec| spec.analysis).unwrap_or_default().window.0
}

fn best_history(snapshot: &Snapshot, surroundings: &Surroundings) -> (History, Option<Evidence>) {
    let stored =
        || History::decode(snapshot.autoscaling.as_ref()?.status.as_ref()?.history.as_ref()?).ok();
    let useful = |history: History, evidence: fn(u32) -> Evidence| {
        let samples = history.samples();
        (samples >= plan::USEFUL_SAMPLES).then_some((history, Some(evidence(samples))))
    };
    let backfilled = surroundings.histories.get(&snapshot.target).cloned();
    (backfilled.and_then(|history| useful(history, Evidence::Prometheus)))
        .or_else(|| useful(stored()?, Evidence::Status))
        .unwrap_or_default()
}
