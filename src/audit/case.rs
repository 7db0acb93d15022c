//! One HPA, with all that is known about what it scales. Each question is answered once.

use std::sync::{Arc, OnceLock};

use chrono::TimeDelta;
use serde::Serialize;

use super::selection::{Selection, Selections};
use super::{ClusterView, Finding, Impact, Location, Origin, Source, Surroundings, rules};
use crate::analysis::{History, Sample, is_known_sidecar, is_throttled};
use crate::api::{Metric, Resource, ResourceMetric, Time};
use crate::model::formula::{self, Round};
use crate::model::{Hpa, Labels, Namespace, ObjectKind, Pod, PodShape, Ref, Workload};
use crate::plan::{self, Advice, Policy, Problem, Snapshot, State};
use crate::sizing::FixAdvice;

pub struct Case<'a> {
    pub hpa: &'a Hpa,
    /// As if this HPA were alone on its target.
    pub snapshot: Snapshot,
    pub advice: Result<Advice, Problem>,
    pub evidence: Evidence,
    /// The containers of an up-to-date pod. Empty without a workload.
    pub shape: Arc<PodShape>,
    pub view: &'a ClusterView,
    pub(super) objects: &'a Namespace,
    pub(super) surroundings: &'a Surroundings,
    pub(super) selection: Arc<Selection>,
    pub(super) now: Time,
    state: Option<State>,
    round: OnceLock<Option<Round>>,
    pub(super) remedies: OnceLock<Option<FixAdvice>>,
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

impl ClusterView {
    /// One for each HPA that is to be checked, by namespace and name.
    pub fn cases(&self, now: Time) -> impl Iterator<Item = Case<'_>> {
        self.inventory.namespaces().flat_map(move |(_, objects)| {
            let mut selections = Selections::default();
            let hpas = objects.hpas().filter(move |hpa| self.is_wanted(hpa, objects));
            hpas.map(move |hpa| Case::new(self, objects, hpa, &mut selections, now))
        })
    }

    pub fn case(&self, namespace: &str, hpa: &str, now: Time) -> Option<Case<'_>> {
        let objects = self.inventory.namespace(namespace)?;
        Some(Case::new(self, objects, objects.hpa(hpa)?, &mut Selections::default(), now))
    }

    /// Teams label their workloads more often than their HPAs, so the labels of both count.
    fn is_wanted(&self, hpa: &Hpa, objects: &Namespace) -> bool {
        let Some(selector) = &self.label_selector else { return true };
        let workload = objects.workload(&hpa.target);
        let labels = workload.iter().flat_map(|w| w.labels.iter()).chain(hpa.labels.iter());
        selector.matches(&Labels::from_iter(labels.map(|(key, value)| (key.into(), value.into()))))
    }
}

impl<'a> Case<'a> {
    fn new(
        view: &'a ClusterView,
        objects: &'a Namespace,
        hpa: &'a Arc<Hpa>,
        selections: &mut Selections,
        now: Time,
    ) -> Self {
        let mut snapshot = Snapshot::without_pods(objects, &hpa.target, view.rules);
        let workload = snapshot.workload.as_ref();
        let selection = workload.map(|w| selections.of(w, objects, view)).unwrap_or_default();
        snapshot.pods = selection.pods_for(&hpa.target);
        snapshot.hpas = vec![hpa.clone()];
        snapshot.autoscaling.take_if(|ours| ours.spec.hpa_template.is_some() && !hpa.generated);

        let surroundings = view.surroundings(&hpa.id.namespace);
        let (history, past) = best_history(&snapshot, surroundings);
        let advice = plan::advise(&snapshot, surroundings.usage.as_ref(), history, now);
        let (shape, is_sampled) = match &advice {
            Ok(advice) => (advice.shape.clone(), advice.sample.is_some()),
            Err(_) => (newest_shape(&snapshot), false),
        };
        let present = if is_sampled { Evidence::CurrentUsage } else { Evidence::Requests };
        let mut case = Self {
            hpa,
            snapshot,
            advice,
            evidence: past.unwrap_or(present),
            shape,
            view,
            objects,
            surroundings,
            selection,
            now,
            state: State::of(hpa),
            round: OnceLock::new(),
            remedies: OnceLock::new(),
        };
        case.keep_metrics_of_unseen_sidecars();
        case
    }

    /// `plan` drops the metric of a container that no pod has, but here the pods may not be seen.
    fn keep_metrics_of_unseen_sidecars(&mut self) {
        let is_unseen = |m: &&Metric| m.container().is_some_and(|name| self.may_be_injected(name));
        let kept = Vec::from_iter(self.hpa.metrics.iter().filter(is_unseen));
        let Ok(Advice { recommended, on_apps, .. }) = &mut self.advice else { return };
        for new in on_apps.iter_mut().chain([recommended]) {
            new.metrics.retain(|metric| !kept.contains(&metric));
            new.metrics.extend(kept.iter().copied().cloned());
        }
    }

    /// Whether real pods may have this container, although the template does not.
    pub(super) fn may_be_injected(&self, name: &str) -> bool {
        let sees_pods = !self.is_from_files() && self.own_pods().next().is_some();
        let ruled_out = self.surroundings.not_injected.get(&self.hpa.target);
        let is_ruled_out = ruled_out.is_some_and(|names| names.contains(&name));
        !self.shape.has(name) && is_known_sidecar(name) && !sees_pods && !is_ruled_out
    }

    pub fn findings(&self) -> Vec<Finding> {
        rules::check(self).into_iter().map(|finding| self.complete(finding)).collect()
    }

    /// Makes a finding one about this HPA.
    pub(super) fn complete(&self, finding: Finding) -> Finding {
        let of_workload = || self.workload()?.deployer.clone();
        Finding {
            namespace: Some(self.hpa.id.namespace.clone()),
            hpa: Some(self.hpa.id.name.clone()),
            location: finding.location.or_else(|| self.hpa_source().map(Source::location)),
            managed_by: self.hpa.deployer.clone().or_else(of_workload),
            impact: Impact::of(self),
            ..finding
        }
    }

    /// How far back measurements count.
    pub fn window(&self) -> TimeDelta {
        self.snapshot.spec().map(|spec| spec.analysis).unwrap_or_default().window.0
    }

    pub fn has_our_object(&self) -> bool {
        !self.objects.autoscalings_of(&self.hpa.target).is_empty()
    }

    /// Prometheus's samples, oldest first.
    pub(super) fn samples(&self) -> &'a [Sample] {
        self.surroundings.samples.get(&self.hpa.target).map_or(&[], Vec::as_slice)
    }

    /// Whether the pods that the HPA reads are known, even if there are none.
    pub(super) fn knows_pods(&self) -> bool {
        self.workload().is_some() && !self.view.could_not_read(ObjectKind::Pod)
    }

    /// The HPA controller's next pass, if there are pods and samples to compute it from.
    pub(super) fn round(&self) -> Option<&Round> {
        let evaluate = || {
            let (hpa, pods, usage) =
                (self.hpa, &self.snapshot.pods, self.surroundings.usage.as_ref()?);
            let (replicas, rules) = (self.replicas(), self.view.rules);
            self.knows_pods()
                .then(|| formula::evaluate(&hpa.metrics, hpa, pods, usage, replicas, rules))
        };
        self.round.get_or_init(evaluate).as_ref()
    }

    /// The percentage that the HPA's own pod-wide CPU metric reads now, if it has one that works.
    pub(super) fn pod_reading(&self) -> Option<u32> {
        let (position, _) = self.pod_cpu_metric()?;
        self.round()?.proposals.get(position)?.as_ref().ok()?.utilization
    }

    pub(super) fn pod_cpu_metric(&self) -> Option<(usize, &ResourceMetric)> {
        self.users_metrics().find(|(_, m)| m.resource == Resource::Cpu && m.container.is_none())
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

    /// A container's mean use in the workload's own serving pods, in thousandths of the unit.
    pub(super) fn usage_of(&self, container: &str, resource: Resource) -> Option<f64> {
        self.snapshot.mean_usage(self.surroundings.usage.as_ref()?, container, resource)
    }

    /// Whether the app uses more CPU than it requests just now.
    pub(super) fn is_starved(&self) -> bool {
        let app = self.app().and_then(|app| self.shape.container(app));
        app.is_some_and(|app| {
            let levels =
                self.usage_of(&app.name, Resource::Cpu).zip(app.nonzero_request(Resource::Cpu));
            levels.is_some_and(|(used, request)| used > request as f64)
        })
    }

    /// Whether a container is held back, so that the load is more than its usage shows.
    pub(super) fn is_throttled(&self) -> bool {
        self.shape.containers.iter().any(|container| {
            let used = self.usage_of(&container.name, Resource::Cpu);
            used.is_some_and(|cpu| is_throttled(container, cpu))
        })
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
    pub(super) fn migrating_object(&self) -> Option<&str> {
        let ours = self.snapshot.autoscaling.as_ref()?;
        let is_dead = self.shape.total_request(Resource::Cpu).is_none();
        if Policy::of(&self.snapshot).migrates(is_dead) {
            ours.metadata.name.as_deref()
        } else {
            None
        }
    }

    /// Whether a manifest asks for this sidecar without telling its request.
    pub(super) fn is_unseen(&self, container: &str) -> bool {
        let unseen = self.surroundings.unseen.get(&self.hpa.target);
        unseen.into_iter().flatten().any(|sidecar| sidecar.name == container)
    }

    pub(super) fn is_from_files(&self) -> bool {
        self.view.origin == Origin::Files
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
