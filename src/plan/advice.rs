//! What a pass has found, for status and the command line to put into words.

use std::sync::Arc;

use super::desired::Desired;
use super::{Known, Problem};
use crate::analysis::{Assessment, Sample, SidecarAssessment, is_throttled};
use crate::api::{Analysis, Metric};
use crate::model::{PodShape, formula};

#[derive(Clone)]
pub struct Advice {
    /// The main app container.
    pub app: String,
    /// Its name, then its former ones.
    pub app_names: Vec<String>,
    /// Other containers that are apps too, whether listed or found by measurement.
    pub further_apps: Vec<String>,
    /// The containers of an up-to-date pod, injected ones included.
    pub shape: Arc<PodShape>,
    /// The present CPU per pod.
    pub sample: Option<Sample>,
    pub assessment: Assessment,
    pub(super) analysis: Analysis,
    /// The metrics as their user last wrote them.
    pub declared: Vec<Metric>,
    pub recommended: Recommendation,
    /// The metrics if the HPA were migrated whatever the verdict, where that is safe without an
    /// operator. Only [`advise`](super::advise) works them out.
    pub on_apps: Option<Recommendation>,
    /// The same, if each saturated sidecar were given a higher limit in place of a guard.
    pub(super) on_apps_once_resized: Option<Vec<Metric>>,
    /// Containers whose guard was dropped because more replicas did not relieve them.
    pub failed_trials: Vec<String>,
    /// What stands in the way of acting on the verdict.
    pub problem: Option<Problem>,
}

/// Metrics that are safe to paste: they hold no bridge and no guard on trial.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recommendation {
    pub metrics: Vec<Metric>,
    /// The replicas that they would give at the present load.
    pub projected: Option<u32>,
    /// A container is throttled or `maxReplicas` is reached, so the load may call for more.
    pub is_lower_bound: bool,
}

impl Advice {
    pub(super) fn new(
        known: &Known,
        assessment: Assessment,
        desired: Desired,
        sample: Option<Sample>,
    ) -> Self {
        let (containers, guards) = (&known.containers, &desired.scaling.guards);
        let names = || assessment.sidecars.iter().map(|sidecar| &sidecar.name);
        let is_app = |sidecar: &&SidecarAssessment| {
            containers.listed_apps.contains(&sidecar.name)
                || sidecar.app_target.is_some() && sidecar.serves_load()
        };
        Self {
            app: containers.app().to_owned(),
            app_names: containers.identities.app_names(),
            further_apps: assessment
                .sidecars
                .iter()
                .filter(is_app)
                .map(|s| s.name.clone())
                .collect(),
            shape: containers.shape().clone(),
            sample,
            analysis: known.policy.analysis,
            declared: known.declared.metrics.declarations().cloned().collect(),
            failed_trials: names().filter(|name| guards.failed_trial(name)).cloned().collect(),
            recommended: Recommendation::new(known, &assessment, desired.recommended),
            on_apps: None,
            on_apps_once_resized: None,
            problem: desired.problem,
            assessment,
        }
    }

    /// The verdict and its cause, if a pod-wide metric does harm.
    pub fn harm(&self) -> Option<String> {
        let Assessment { verdict, message, .. } = &self.assessment;
        verdict.is_harmful().then(|| format!("{verdict}: {}", message.cause))
    }
}

impl Recommendation {
    pub(super) fn new(known: &Known, assessment: &Assessment, metrics: Vec<Metric>) -> Self {
        let (subject, snapshot) = (known.subject, known.subject.snapshot);
        let replicas = subject.workload.desired_replicas();
        let projected = subject.hpa.zip(subject.usage).and_then(|(hpa, usage)| {
            formula::project(&metrics, hpa, &snapshot.pods, usage, replicas, snapshot.rules)
        });
        let app = known.containers.shape().container(known.containers.app());
        let is_app_throttled =
            app.zip(assessment.app_mean).is_some_and(|(app, cpu)| is_throttled(app, cpu));
        // A throttled proxy holds back the app's work too.
        let is_lower_bound = is_app_throttled
            || assessment.sidecars.iter().any(|s| s.is_throttled && !s.is_known_not_to_serve())
            || projected.is_some() && projected == subject.hpa.map(|hpa| hpa.max_replicas);
        Self { metrics, projected, is_lower_bound }
    }
}
