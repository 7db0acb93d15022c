//! From a document to the object in it, if it is of a kind that bears on autoscaling.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admission::{LimitRange, PodTemplate};
use super::convert::{hpa_as_v2, keda_hpa};
use super::injection::Marks;
use super::yaml::{Flaw, Node};
use crate::api::SidecarAwareAutoscaling;
use crate::audit::{Quota, Source, Vpa};
use crate::model::{Hpa, Pod, Ref, Workload};

pub struct Manifest {
    /// Empty if the document does not say.
    pub namespace: String,
    pub object: Ref,
    pub source: Source,
    pub body: Body,
}

#[derive(PartialEq)]
pub enum Body {
    Hpa(Box<Hpa>),
    /// The HPA that a ScaledObject stands for.
    KedaHpa(Box<Hpa>),
    Autoscaling(Box<OurObject>),
    Workload(Box<Workload>, PodTemplate),
    /// Something that no HPA scales, but whose pods a selector may catch.
    PodMaker(PodTemplate),
    Pod(Pod),
    Namespace(Marks),
    LimitRange(LimitRange),
    Quota(Quota),
    Vpa(Vpa),
}

#[derive(Deserialize)]
pub struct OurObject(pub SidecarAwareAutoscaling);

impl PartialEq for OurObject {
    fn eq(&self, other: &Self) -> bool {
        self.0.spec == other.0.spec
    }
}

/// A Kubernetes object of any kind.
pub struct Document<'a> {
    node: &'a Node,
    api_version: &'a str,
    kind: &'a str,
}

impl<'a> Document<'a> {
    /// The objects in a YAML document: none, itself, or the items of a list.
    pub fn all_in(node: &'a Node, list: Option<&Self>) -> Vec<Self> {
        let field = |name| node.get(name).and_then(Node::text);
        // The items of a `DeploymentList`, as the API server sends it, do not state their kind.
        let api_version = field("apiVersion").or(list.map(|list| list.api_version));
        let kind = field("kind").or(list.and_then(|list| list.kind.strip_suffix("List")));
        let (items, document) = match api_version.zip(kind) {
            Some((api_version, kind)) => {
                let document = Self { node, api_version, kind };
                match node.get("items").filter(|_| kind.ends_with("List")) {
                    Some(items) => (items.items(), Some(document)),
                    None => return vec![document],
                }
            }
            None => (node.items(), None),
        };
        items.iter().flat_map(|item| Self::all_in(item, document.as_ref())).collect()
    }

    pub fn read(&self, file: &Arc<str>) -> Result<Option<Manifest>, Flaw> {
        let Some(body) = self.body()? else { return Ok(None) };
        let name = |path: &[&str]| match self.node.at(path) {
            Some(node) if node.text().is_some_and(|text| text.contains("{{")) => {
                Err(Flaw::unrendered(node.line))
            }
            node => Ok(node.and_then(Node::text).unwrap_or_default()),
        };
        name(&["spec", "scaleTargetRef", "name"])?;
        let names = [name(&["metadata", "name"])?, name(&["metadata", "generateName"])?];
        let own_name = names.into_iter().find(|name| !name.is_empty()).ok_or_else(|| Flaw {
            line: self.node.line,
            message: format!("{} has no metadata.name", self.kind),
        })?;
        Ok(Some(Manifest {
            namespace: name(&["metadata", "namespace"])?.into(),
            object: Ref::new(self.kind, own_name),
            source: self.source(file),
            body,
        }))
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
            | ("argoproj.io", "Rollout") => {
                let mut json = json();
                json["kind"] = self.kind.into();
                Body::Workload(self.parse(&json, &[])?, self.parse(&json, &["spec", "template"])?)
            }
            ("apps", "DaemonSet") | ("batch", "Job") => {
                Body::PodMaker(self.parse(&json(), &["spec", "template"])?)
            }
            ("batch", "CronJob") => {
                Body::PodMaker(self.parse(&json(), &["spec", "jobTemplate", "spec", "template"])?)
            }
            ("", "Pod") if self.was_read_from_a_cluster() => Body::Pod(self.parse(&json(), &[])?),
            ("", "Pod") => Body::PodMaker(self.parse(&json(), &[])?),
            ("", "Namespace") => Body::Namespace(self.parse(&json(), &["metadata"])?),
            ("", "LimitRange") => Body::LimitRange(self.parse(&json(), &["spec"])?),
            ("", "ResourceQuota") => Body::Quota(self.parse(&json(), &[])?),
            ("autoscaling.k8s.io", "VerticalPodAutoscaler") => Body::Vpa(self.parse(&json(), &[])?),
            _ => return Ok(None),
        }))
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
            Flaw { line: node.line, message }
        })
    }

    fn was_read_from_a_cluster(&self) -> bool {
        let has = |path: &[&str]| self.node.at(path).is_some();
        has(&["metadata", "uid"])
            || has(&["status", "observedGeneration"])
            || has(&["status", "phase"])
    }

    fn source(&self, file: &Arc<str>) -> Source {
        let containers = ["containers", "initContainers"]
            .into_iter()
            .filter_map(|list| self.node.at(&["spec", "template", "spec", list]))
            .flat_map(Node::items)
            .filter_map(|container| Some((container.get("name")?.text()?.into(), container.line)));
        let spec = |field| self.node.at(&["spec", field]);
        let metrics = spec("metrics").or(spec("triggers")).map_or(&[][..], Node::items);
        Source {
            file: file.clone(),
            line: self.node.line,
            replicas: spec("replicas").filter(|_| !self.was_read_from_a_cluster()).map(|n| n.line),
            containers: containers.collect(),
            is_old_hpa: matches!(self.api_version, "autoscaling/v1" | "autoscaling/v2beta1"),
            metrics: metrics.iter().map(|metric| metric.line).collect(),
            api_version: self.api_version.into(),
            ..Source::default()
        }
    }
}
