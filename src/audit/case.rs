//! One HPA, with all that is known about what it scales.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use chrono::{SubsecRound, TimeDelta};
use serde::Serialize;

use super::{Finding, Location, Origin, Source, Surroundings, Survey, rules};
use crate::analysis::{History, Sample};
use crate::api::{
    Metric, Mode, Resource, ResourceMetric, SidecarAwareAutoscaling, Spec, Strategy, Time,
};
use crate::model::formula::{self, Round};
use crate::model::{Hpa, Namespace, ObjectKind, Pod, PodShape, Ref, Workload};
use crate::plan::{self, Advice, Measurements, Problem, Snapshot, State};

/// A history with fewer samples says no more than the present does.
const USEFUL_SAMPLES: u32 = 20;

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
    history: History,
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
        let advise = |history| plan::advise(&snapshot, &Measurements { usage, history }, now);

        // A history is recorded against the pods' shape, which a first pass without one gives.
        let no_history = History::default();
        let unmeasured = advise(&no_history);
        let shape = match &unmeasured {
            Ok(advice) => advice.shape.clone(),
            Err(_) => newest_shape(&snapshot),
        };
        let sample = usage.and_then(|usage| plan::sample(&snapshot, usage, now));
        let (history, evidence) = best_history(&snapshot, surroundings, sample, &shape);
        let advice = if evidence == Evidence::Requests { unmeasured } else { advise(&history) };
        let state = State::of(hpa);
        Self {
            hpa,
            snapshot,
            advice,
            evidence,
            shape,
            survey,
            objects,
            surroundings,
            now,
            history,
            state,
        }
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

    /// The advice if the HPA were to scale on the app, whatever the verdict.
    pub(super) fn if_migrated(&self) -> Option<Advice> {
        let mut ours = match self.snapshot.autoscaling.as_deref() {
            Some(ours) => ours.clone(),
            None => SidecarAwareAutoscaling::new(&self.hpa.id.name, Spec::default()),
        };
        ours.spec.strategy = Strategy::ContainerResource;
        let snapshot = Snapshot { autoscaling: Some(ours.into()), ..self.snapshot.clone() };
        let measurements =
            Measurements { usage: self.surroundings.usage.as_ref(), history: &self.history };
        let advice = plan::advise(&snapshot, &measurements, self.now).ok()?;
        advice.problem.is_none().then_some(advice)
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
        let acts = ours.spec.mode == Mode::Apply
            && ours.spec.strategy != Strategy::Resource
            && !(ours.is_paused() || self.hpa.paused)
            && (self.hpa.owner.is_none() || self.hpa.generated);
        ours.metadata.name.as_deref().filter(|_| acts)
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

fn best_history(
    snapshot: &Snapshot,
    surroundings: &Surroundings,
    sample: Option<Sample>,
    shape: &PodShape,
) -> (History, Evidence) {
    let window = window(snapshot);
    let stored =
        || History::decode(snapshot.autoscaling.as_ref()?.status.as_ref()?.history.as_ref()?).ok();
    let useful = |mut history: History, evidence: fn(u32) -> Evidence| {
        sample.iter().for_each(|sample| _ = history.record(sample, shape, window));
        let samples = history.samples();
        (samples >= USEFUL_SAMPLES).then_some((history, evidence(samples)))
    };
    let backfilled = surroundings.histories.get(&snapshot.target).cloned();
    (backfilled.and_then(|history| useful(history, Evidence::Prometheus)))
        .or_else(|| useful(stored()?, Evidence::Status))
        .or_else(|| Some((steady(sample.as_ref()?, shape, window), Evidence::CurrentUsage)))
        .unwrap_or((History::default(), Evidence::Requests))
}

/// The operator waits for more samples before it acts. An audit only reports, so it asks what the
/// verdict is if they all agree with this one. They span no time, so they show no pattern.
fn steady(sample: &Sample, shape: &PodShape, window: TimeDelta) -> History {
    let repeat = |n: u32| {
        let at = sample.at.trunc_subsecs(0) + TimeDelta::milliseconds(n.into());
        Sample { at, ..sample.clone() }
    };
    History::from_samples(&Vec::from_iter((0..USEFUL_SAMPLES).map(repeat)), shape, window)
}
