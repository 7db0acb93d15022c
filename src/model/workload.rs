//! The objects that an HPA scales.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::kind::ROLLOUT_HASH;
use super::meta::Metadata;
use super::{Deployer, Identity, Labels, PackedLabels, Pod, PodShape, Ref, Selector, WorkloadKind};

/// A Deployment cuts its name to this length before it appends the hash.
const LONGEST_REVISION_PREFIX: usize = 242;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "WorkloadObject")]
pub struct Workload {
    pub id: Identity,
    /// Items of a list do not state their kind: see [`Workload::read_as`].
    pub kind: WorkloadKind,
    pub owner: Option<Ref>,
    pub labels: PackedLabels,
    pub deployer: Option<Deployer>,
    /// `spec.replicas`, if it is set.
    pub replicas: Option<u32>,
    pub selector: Selector,
    pub template: Arc<Template>,
    /// The workload whose template a Rollout uses.
    pub template_from: Option<Ref>,
    /// The revision that a blue-green Rollout narrows its scale selector to.
    active_revision: Option<String>,
    rollout: RolloutFacts,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub shape: PodShape,
    /// The `kubectl.kubernetes.io/default-container` annotation.
    pub default_container: Option<String>,
    /// What the labels and the workload's name call the app, strongest first.
    pub app_names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The workload's controller is replacing pods, or about to.
    Rolling,
    /// Old pods stay until someone acts: a pause, `OnDelete`, a ReplicaSet or a passed deadline.
    Held,
    Complete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct RolloutFacts {
    paused: bool,
    failed: bool,
    observed: bool,
    partition: u32,
    total: u32,
    updated: u32,
    available: u32,
}

impl Workload {
    pub fn read_as(self, kind: WorkloadKind) -> Self {
        Self { kind, ..self }
    }

    pub fn target(&self) -> Ref {
        Ref::new(self.kind.name(), &self.id.name)
    }

    /// A ReplicaSet that a Deployment or a Rollout scales.
    pub fn is_revision(&self) -> bool {
        let is_workload = |owner: &Ref| WorkloadKind::named(&owner.kind).is_some();
        self.kind == WorkloadKind::ReplicaSet && self.owner.as_ref().is_some_and(is_workload)
    }

    pub fn desired_replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }

    pub fn progress(&self) -> Progress {
        let facts = self.rollout;
        let desired = self.desired_replicas();
        let replaced = match self.kind {
            WorkloadKind::StatefulSet => facts.updated >= desired.saturating_sub(facts.partition),
            _ => facts.updated == desired,
        };
        if facts.observed && replaced && facts.total == desired && facts.available == desired {
            Progress::Complete
        } else if facts.paused
            || (facts.observed && facts.failed)
            || self.kind == WorkloadKind::ReplicaSet
        {
            Progress::Held
        } else {
            Progress::Rolling
        }
    }

    /// Whether the HPA reads this pod. It goes by labels, whoever owns the pod.
    pub fn selects(&self, labels: &Labels) -> bool {
        let in_revision = |revision| labels.get(ROLLOUT_HASH) == Some(revision);
        self.selector.matches(labels) && self.active_revision.as_ref().is_none_or(in_revision)
    }

    /// The selector that the HPA reads from the scale subresource, as a `labelSelector`.
    pub fn scale_selector(&self) -> String {
        match &self.active_revision {
            Some(revision) => format!("{},{ROLLOUT_HASH}={revision}", self.selector),
            None => self.selector.to_string(),
        }
    }

    /// A revision is named after its workload, so ReplicaSets need not be read.
    pub fn owns(&self, pod: &Pod) -> bool {
        let name = self.id.name.as_str();
        let prefix = name.get(..LONGEST_REVISION_PREFIX).unwrap_or(name);
        let fits = |stem: &str| stem.starts_with(prefix) && name.starts_with(stem);
        pod.owner.as_ref().is_some_and(|owner| owner.kind == self.kind.name() && owner.name == name)
            || pod.revision_of(self.kind).is_some_and(fits)
    }

    /// This Rollout with the template, and if need be the selector, of the workload it refers to.
    pub(super) fn with_template_of(&self, source: &Self) -> Self {
        let selector = if self.selector.is_empty() { &source.selector } else { &self.selector };
        Self { selector: selector.clone(), template: source.template.clone(), ..self.clone() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadObject {
    kind: String,
    metadata: Metadata<WorkloadAnnotations>,
    spec: WorkloadSpec,
    status: WorkloadStatus,
}

#[derive(Default, Deserialize)]
struct WorkloadAnnotations {
    #[serde(rename = "meta.helm.sh/release-name")]
    helm_release: Option<String>,
    #[serde(rename = "argocd.argoproj.io/tracking-id")]
    argo_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WorkloadSpec {
    replicas: Option<u32>,
    paused: bool,
    selector: Option<Selector>,
    template: TemplateSpec,
    workload_ref: Option<Ref>,
    update_strategy: UpdateStrategy,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TemplateSpec {
    metadata: Metadata<TemplateAnnotations>,
    spec: Option<PodShape>,
}

#[derive(Default, Deserialize)]
struct TemplateAnnotations {
    #[serde(rename = "kubectl.kubernetes.io/default-container")]
    default_container: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct UpdateStrategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WorkloadStatus {
    /// A number, but a string in a Rollout.
    observed_generation: Value,
    replicas: u32,
    updated_replicas: u32,
    available_replicas: u32,
    conditions: Vec<WorkloadCondition>,
    pause_conditions: Option<Vec<serde::de::IgnoredAny>>,
    abort: bool,
    blue_green: BlueGreen,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadCondition {
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct BlueGreen {
    active_selector: Option<String>,
}

impl From<WorkloadObject> for Workload {
    fn from(WorkloadObject { kind, metadata, spec, status }: WorkloadObject) -> Self {
        let observed = &status.observed_generation;
        let observed = observed.as_i64().or_else(|| observed.as_str()?.parse().ok());
        let timed_out = status.conditions.iter().any(|c| c.reason == "ProgressDeadlineExceeded");
        let WorkloadAnnotations { helm_release, argo_id } = &metadata.annotations;
        let app_names = app_names(&metadata, &spec.template.metadata.labels);
        Self {
            id: metadata.identity(),
            labels: (&metadata.labels).into(),
            deployer: Deployer::of(&metadata.labels, helm_release.as_deref(), argo_id.as_deref()),
            kind: WorkloadKind::named(&kind).unwrap_or_default(),
            owner: metadata.owner(),
            replicas: spec.replicas,
            selector: spec.selector.unwrap_or_default(),
            template: Arc::new(Template {
                shape: spec.template.spec.unwrap_or_default(),
                default_container: spec.template.metadata.annotations.default_container,
                app_names,
            }),
            template_from: spec.workload_ref,
            active_revision: status.blue_green.active_selector.filter(|hash| !hash.is_empty()),
            rollout: RolloutFacts {
                paused: spec.paused
                    || spec.update_strategy.r#type == "OnDelete"
                    || status.pause_conditions.is_some_and(|pauses| !pauses.is_empty()),
                failed: status.abort || timed_out,
                observed: observed >= Some(metadata.generation),
                partition: spec.update_strategy.rolling_update.partition,
                total: status.replicas,
                updated: status.updated_replicas,
                available: status.available_replicas,
            },
        }
    }
}

/// Charts name a workload `RELEASE-app`, and label its pods with the app alone.
fn app_names(workload: &Metadata<WorkloadAnnotations>, pod_labels: &Labels) -> Vec<String> {
    let label = |key| pod_labels.get(key).or(workload.labels.get(key)).map(String::as_str);
    let releases = [
        workload.annotations.helm_release.as_deref(),
        label("app.kubernetes.io/instance"),
        label("release"),
        // What `helm template` calls a release that it is given no name for.
        Some("release-name"),
    ];
    let without = |release| workload.name.strip_prefix(release)?.strip_prefix('-');
    let own_name = releases.into_iter().flatten().find_map(without).unwrap_or(&workload.name);
    let mut names = Vec::new();
    for name in
        [label("app.kubernetes.io/name"), label("app"), Some(own_name)].into_iter().flatten()
    {
        if !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn workload(kind: &str, spec: Value, status: Value) -> Workload {
        let metadata = json!({"name": "web", "generation": 2});
        from_value(json!({"kind": kind, "metadata": metadata, "spec": spec, "status": status}))
            .unwrap()
    }

    #[test]
    fn progress_follows_each_kinds_own_rules() {
        use Progress::{Complete, Held, Rolling};
        let status = |observed: Value, updated: u32| {
            json!({"observedGeneration": observed, "replicas": 4, "availableReplicas": 4,
                   "updatedReplicas": updated})
        };
        let partition = json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}});
        let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
        for (kind, mut spec, status, expected) in [
            ("Deployment", json!({}), status(json!(2), 4), Complete),
            ("Deployment", json!({}), status(json!(1), 4), Rolling),
            ("Deployment", json!({}), status(json!(2), 2), Rolling),
            ("Deployment", json!({"paused": true}), status(json!(2), 2), Held),
            ("StatefulSet", partition.clone(), status(json!(2), 1), Rolling),
            ("StatefulSet", partition, status(json!(2), 2), Complete),
            ("StatefulSet", on_delete, status(json!(2), 0), Held),
            ("ReplicaSet", json!({}), status(json!(2), 0), Held),
            ("Rollout", json!({}), status(json!("2"), 4), Complete),
        ] {
            spec["replicas"] = json!(4);
            assert_eq!(workload(kind, spec.clone(), status).progress(), expected, "{kind} {spec}");
        }
    }

    #[test]
    fn the_app_is_named_by_labels_and_by_the_workload_without_its_release() {
        let names = |name: &str, labels: Value| {
            let spec = json!({"template": {"metadata": {"labels": labels}}});
            let object = json!({"metadata": {"name": name}, "spec": spec});
            from_value::<Workload>(object).unwrap().template.app_names.clone()
        };
        let helm = json!({"app.kubernetes.io/name": "redis", "app.kubernetes.io/instance": "eu"});
        assert_eq!(names("eu-cache", helm), ["redis", "cache"]);
        assert_eq!(names("eu-cache", json!({"app": "cache", "release": "eu"})), ["cache"]);
        assert_eq!(names("eu-cache", json!({})), ["eu-cache"]);
    }

    #[test]
    fn a_deployment_config_has_a_plain_selector_and_numbered_revisions() {
        let web = workload("DeploymentConfig", json!({"selector": {"app": "web"}}), json!({}));
        let pod = |revision: &str| Pod {
            owner: Some(Ref::new("ReplicationController", revision).into()),
            labels: Arc::new(from_value(json!({"app": "web"})).unwrap()),
            ..Pod::default()
        };
        assert!(web.selects(&pod("web-12").labels) && web.owns(&pod("web-12")));
        assert!(!web.owns(&pod("web-admin-12")));
        assert_eq!(pod("web-admin-12").workload(), Ref::new("DeploymentConfig", "web-admin"));
    }

    #[test]
    fn web_does_not_own_the_pods_of_web_admin() {
        let pod = |revision: &str| Pod {
            owner: Some(Ref::new("ReplicaSet", revision).into()),
            labels: Arc::new(from_value(json!({"pod-template-hash": "5d8f"})).unwrap()),
            ..Pod::default()
        };
        let web = workload("Deployment", json!({}), json!({}));
        assert!(web.owns(&pod("web-5d8f")));
        assert!(!web.owns(&pod("web-admin-5d8f")));
        assert_eq!(pod("web-admin-5d8f").workload(), Ref::new("Deployment", "web-admin"));
    }
}
