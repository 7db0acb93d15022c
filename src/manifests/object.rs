//! From a document to the object in it, if it is of a kind that bears on autoscaling.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::admission::PodTemplate;
use super::convert::{V1_ANNOTATIONS, hpa_as_v2, keda_hpa};
use super::manifest::{Body, Manifest};
use super::omissions::{Obstacle, Sign};
use super::yaml::{Flaw, Node};
use super::{SkippedKind, SkippedPart};
use crate::audit::{Hook, Location, ManifestName, MetricFlaw, Source};
use crate::model::{Ref, WorkloadKind, api_group};

/// Beside the workloads.
const OTHER_KINDS_READ: [&str; 12] = [
    "CronJob",
    "DaemonSet",
    "HorizontalPodAutoscaler",
    "Job",
    "LimitRange",
    "Namespace",
    "OpenTelemetryCollector",
    "Pod",
    "ResourceQuota",
    "ScaledObject",
    "SidecarAwareAutoscaling",
    "VerticalPodAutoscaler",
];

pub fn is_read(kind: &str) -> bool {
    OTHER_KINDS_READ.contains(&kind) || WorkloadKind::named(kind).is_some()
}

/// A Kubernetes object of any kind.
pub struct ObjectNode<'a> {
    node: &'a Node,
    api_version: &'a str,
    kind: &'a str,
}

impl<'a> ObjectNode<'a> {
    /// The objects in a YAML document: none, itself, or the items of a list.
    pub fn all_in(node: &'a Node, list: Option<&Self>) -> Vec<Self> {
        let field = |name| node.get(name).and_then(Node::text);
        // The items of a `DeploymentList`, as the API server sends it, do not state their kind.
        let api_version = field("apiVersion").or(list.map(|list| list.api_version));
        let kind = field("kind").or(list.and_then(|list| list.kind.strip_suffix("List")));
        let Some((api_version, kind)) = api_version.zip(kind) else {
            return node.items().iter().flat_map(|item| Self::all_in(item, None)).collect();
        };
        let document = Self { node, api_version, kind };
        match node.get("items") {
            Some(list) if kind.ends_with("List") => {
                list.items().iter().flat_map(|item| Self::all_in(item, Some(&document))).collect()
            }
            _ => vec![document],
        }
    }

    pub fn read(&self, file: &Arc<str>) -> Result<Option<Manifest>, Flaw> {
        if is_read(self.kind) && self.node.entries().next().is_none() {
            let message = format!("an item of a {0}List is not a {0}", self.kind);
            return Err(Flaw::new(self.node.line, message));
        }
        let Some(body) = self.body()? else { return Ok(None) };
        let name = |path: &[&str]| match self.node.at(path) {
            Some(node) if node.text().is_some_and(|text| text.contains("{{")) => {
                Err(Flaw::unrendered(node.line))
            }
            node => Ok(node.and_then(Node::text).unwrap_or_default()),
        };
        name(&["spec", "scaleTargetRef", "name"])?;
        let names = [name(&["metadata", "name"])?, name(&["metadata", "generateName"])?];
        let own_name = names.into_iter().find(|name| !name.is_empty()).ok_or_else(|| {
            Flaw::new(self.node.line, format!("{} has no metadata.name", self.kind))
        })?;
        let namespace = name(&["metadata", "namespace"])?.to_owned();
        let object = Ref::new(self.kind, own_name);
        let name = ManifestName { namespace: namespace.clone(), object: object.clone() };
        Ok(Some(Manifest { namespace, object, source: Source { name, ..self.source(file) }, body }))
    }

    /// If it is an object that a controller or a tool renders into others.
    pub fn as_skipped(&self, file: &Arc<str>) -> Option<SkippedPart> {
        let kind = match (api_group(self.api_version), self.kind) {
            ("helm.toolkit.fluxcd.io" | "helm.fluxcd.io", "HelmRelease") => {
                SkippedKind::HelmRelease
            }
            ("argoproj.io", "Application" | "ApplicationSet") => SkippedKind::Application,
            ("template.openshift.io" | "", "Template") => SkippedKind::OpenShiftTemplate,
            _ => return None,
        };
        let obstacle =
            Obstacle::from("Such objects are not rendered, so audit the cluster for their HPAs");
        Some(SkippedPart { line: Some(self.node.line), ..obstacle.skips(kind, file.clone()) })
    }

    /// The workloads that this document may stand for, where it gave no manifest.
    pub fn signs(&self) -> Vec<Sign> {
        let text = |path: &[&str]| self.node.at(path).and_then(Node::text);
        let name = text(&["metadata", "name"]);
        match self.kind {
            "HelmRelease" => (text(&["spec", "releaseName"]).or(name).into_iter())
                .chain(text(&["spec", "values", "fullnameOverride"]))
                .map(|release| Sign::Release(release.into()))
                .collect(),
            "Template" => (self.node.get("objects").into_iter())
                .flat_map(|objects| Self::all_in(objects, None))
                .flat_map(|object| object.signs())
                .collect(),
            kind if WorkloadKind::named(kind).is_none() => Vec::new(),
            kind => vec![match name {
                Some(name) if !name.contains(['{', '$']) => Sign::Object(Ref::new(kind, name)),
                _ => Sign::Kind { kind: kind.into(), text: "".into() },
            }],
        }
    }

    fn body(&self) -> Result<Option<Body>, Flaw> {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
        let json = || self.node.to_json();
        Ok(Some(match (group, self.kind) {
            ("autoscaling", "HorizontalPodAutoscaler") => {
                Body::Hpa(self.parse(&hpa_as_v2(version, json()), &[])?)
            }
            ("keda.sh", "ScaledObject") => Body::KedaHpa(self.parse(&keda_hpa(&json()), &[])?),
            ("sidecar-hpa.dev", "SidecarAwareAutoscaling") => {
                Body::Autoscaling(self.parse(&json(), &[])?)
            }
            ("apps" | "extensions", "Deployment" | "StatefulSet" | "ReplicaSet")
            | ("argoproj.io", "Rollout")
            | ("apps.openshift.io" | "", "DeploymentConfig") => {
                let mut json = json();
                json["kind"] = self.kind.into();
                Body::Workload(
                    self.parse(&json, &[])?,
                    self.template(&json, &["spec", "template"])?,
                )
            }
            ("apps", "DaemonSet") | ("batch", "Job") => {
                Body::PodMaker(self.template(&json(), &["spec", "template"])?)
            }
            ("batch", "CronJob") => {
                let path = ["spec", "jobTemplate", "spec", "template"];
                Body::PodMaker(self.template(&json(), &path)?)
            }
            ("", "Pod") if self.was_read_from_a_cluster() => Body::Pod(self.parse(&json(), &[])?),
            ("", "Pod") => Body::PodMaker(self.template(&json(), &[])?),
            ("", "Namespace") => Body::Namespace(self.parse(&json(), &["metadata"])?),
            ("", "LimitRange") => Body::LimitRange(self.parse(&json(), &["spec"])?),
            ("", "ResourceQuota") => Body::Quota(self.parse(&json(), &[])?),
            ("autoscaling.k8s.io", "VerticalPodAutoscaler") => Body::Vpa(self.parse(&json(), &[])?),
            ("opentelemetry.io", "OpenTelemetryCollector")
                if self.node.at(&["spec", "mode"]).and_then(Node::text) == Some("sidecar") =>
            {
                let resources = json()["spec"].get("resources").cloned().unwrap_or(json!({}));
                let pod = json!({"containers": [{"resources": resources}]});
                Body::SidecarCollector(self.parse(&pod, &[])?)
            }
            _ => return Ok(None),
        }))
    }

    fn template(&self, json: &Value, path: &[&str]) -> Result<PodTemplate, Flaw> {
        let mut template: PodTemplate = self.parse(json, path)?;
        let pod = path.iter().fold(json, |value, key| &value[key]);
        template.uses_host_network = pod["spec"]["hostNetwork"] == true;
        template.owner = self.parse(json, &["metadata"])?;
        Ok(template)
    }

    /// Reads the part of an object at `path`, and traces a bad value back to its line.
    fn parse<T: DeserializeOwned>(&self, json: &Value, path: &[&str]) -> Result<T, Flaw> {
        let empty = Value::Object(Default::default());
        let part = path.iter().try_fold(json, |value, key| value.get(key)).unwrap_or(&empty);
        serde_path_to_error::deserialize(part).map_err(|error| {
            let inner = error.path().iter().map(|step| step.to_string().replace(['[', ']'], ""));
            let steps: Vec<_> = path.iter().map(|&key| key.to_owned()).chain(inner).collect();
            let node = steps.iter().fold(self.node, |node, key| node.get(key).unwrap_or(node));
            if node.text().is_some_and(|text| text.contains("{{")) {
                return Flaw::unrendered(node.line);
            }
            let cause = error.inner().to_string().replace("u32", "a whole number");
            let cause = cause.replace("u16", "a port number");
            let message = format!("{} has a bad {}: {cause}", self.kind, steps.join("."));
            Flaw { line: node.line, message, is_template: node.is_placeholder() }
        })
    }

    fn was_read_from_a_cluster(&self) -> bool {
        let has = |path: &[&str]| self.node.at(path).is_some();
        has(&["metadata", "uid"])
            || has(&["status", "observedGeneration"])
            || has(&["status", "phase"])
    }

    fn source(&self, file: &Arc<str>) -> Source {
        let at = |node: &Node| Location { file: file.clone(), line: node.line };
        let containers = ["containers", "initContainers"]
            .into_iter()
            .filter_map(|list| self.node.at(&["spec", "template", "spec", list]))
            .flat_map(Node::items)
            .filter_map(|container| Some((container.get("name")?.text()?.into(), at(container))));
        let metrics = self.spec("metrics").or(self.spec("triggers")).map_or(&[][..], Node::items);
        let flaw = |(node, message, fix): (&Node, String, &str)| MetricFlaw {
            location: at(node),
            message,
            fix: fix.into(),
        };
        Source {
            file: file.clone(),
            line: self.node.line,
            replicas: if self.was_read_from_a_cluster() {
                None
            } else {
                self.spec("replicas").map(at)
            },
            containers: containers.collect(),
            metrics: metrics.iter().map(at).collect(),
            triggers: self
                .spec("triggers")
                .into_iter()
                .flat_map(Node::items)
                .map(Node::to_json)
                .collect(),
            api_version: self.api_version.into(),
            has_fields_in_annotations: V1_ANNOTATIONS
                .iter()
                .any(|key| self.annotation(key).is_some()),
            hook: self.hook(),
            metric_flaws: self.metric_flaws().into_iter().map(flaw).collect(),
            ..Source::default()
        }
    }

    fn spec(&self, field: &str) -> Option<&Node> {
        self.node.at(&["spec", field]).filter(|node| node.is_set())
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.node.at(&["metadata", "annotations", key]).and_then(Node::text)
    }

    fn hook(&self) -> Option<Hook> {
        let events =
            self.annotation("helm.sh/hook").or(self.annotation("argocd.argoproj.io/hook"))?;
        let is_test = events.split(',').all(|event| event.trim().starts_with("test"));
        Some(if is_test { Hook::HelmTest } else { Hook::Lifecycle })
    }

    /// Each with its message and its fix.
    fn metric_flaws(&self) -> Vec<(&Node, String, &'static str)> {
        let misplaced = |field, fix| {
            let message = format!(
                "{} has no field {field}. kubectl rejects it, and a client that drops it leaves the HPA without that target.",
                self.api_version
            );
            Vec::from_iter(self.spec(field).map(|node| (node, message, fix)))
        };
        match (self.kind, self.api_version) {
            ("HorizontalPodAutoscaler", "autoscaling/v1") => {
                misplaced("metrics", "Change apiVersion to autoscaling/v2.")
            }
            ("HorizontalPodAutoscaler", _) => misplaced(
                "targetCPUUtilizationPercentage",
                "Write the target as a Resource metric on cpu, under spec.metrics.",
            ),
            ("ScaledObject", _) => (self.spec("triggers").into_iter().flat_map(Node::items))
                .filter(|trigger| trigger.get("metricType").or(trigger.at(&["metadata", "type"])).is_none())
                .filter_map(|trigger| {
                    let kind = trigger.get("type")?.text().filter(|kind| ["cpu", "memory"].contains(kind))?;
                    let message = format!(
                        "The {kind} trigger has no metricType. KEDA has no default for it, and refuses the trigger."
                    );
                    Some((trigger, message, "Set metricType to Utilization or AverageValue."))
                })
                .collect(),
            _ => Vec::new(),
        }
    }
}
