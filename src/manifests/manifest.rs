//! An object that bears on autoscaling, with the place where it is written.

use serde::Deserialize;

use super::admission::{LimitRange, PodTemplate};
use super::injection::LabelsAndAnnotations;
use crate::api::SidecarAwareAutoscaling;
use crate::audit::{Quota, Source, Vpa};
use crate::model::{Hpa, Pod, PodShape, Ref, Workload};

#[derive(Clone)]
pub struct Manifest {
    /// Empty if the document does not say.
    pub namespace: String,
    pub object: Ref,
    pub source: Source,
    pub body: Body,
}

#[derive(Clone, PartialEq)]
pub enum Body {
    Hpa(Box<Hpa>),
    /// The HPA that a ScaledObject stands for.
    KedaHpa(Box<Hpa>),
    Autoscaling(Box<OurObject>),
    Workload(Box<Workload>, PodTemplate),
    /// Something that no HPA scales, but whose pods a selector may catch.
    PodMaker(PodTemplate),
    Pod(Pod),
    Namespace(LabelsAndAnnotations),
    LimitRange(LimitRange),
    Quota(Quota),
    Vpa(Vpa),
    /// An OpenTelemetryCollector in sidecar mode, as the one container that it adds to a pod.
    SidecarCollector(PodShape),
}

impl Manifest {
    /// What it scales, if it is an HPA or makes one.
    pub fn target(&self) -> Option<Ref> {
        match &self.body {
            Body::Hpa(hpa) | Body::KedaHpa(hpa) => Some(hpa.target.clone()),
            Body::Autoscaling(ours) if ours.0.spec.hpa_template.is_some() => self.refers_to(),
            _ => None,
        }
    }

    pub fn template_from(&self) -> Option<&Ref> {
        match &self.body {
            Body::Workload(workload, _) => workload.template_from.as_ref(),
            _ => None,
        }
    }

    /// The workload that it names, which must be in its own namespace.
    pub fn refers_to(&self) -> Option<Ref> {
        match &self.body {
            Body::Autoscaling(ours) => Some((&ours.0.spec.target_ref).into()),
            Body::Vpa(vpa) => Some(vpa.target().clone()),
            _ => self.target().or_else(|| self.template_from().cloned()),
        }
    }

    /// An empty namespace is one that is left open.
    pub fn may_be_in(&self, namespace: &str) -> bool {
        self.namespace == namespace || self.namespace.is_empty() || namespace.is_empty()
    }

    /// Whether it lacks what every whole object of its kind has.
    pub fn is_patch(&self) -> bool {
        match &self.body {
            Body::Hpa(hpa) | Body::KedaHpa(hpa) => hpa.target.name.is_empty(),
            Body::Workload(workload, _) => {
                let mut containers = workload.template.shape.containers.iter();
                workload.selector.is_empty()
                    && workload.template_from.is_none()
                    && containers.all(|container| container.repository.is_empty())
            }
            _ => false,
        }
    }
}

impl Body {
    /// Whether two versions of an object have the same metrics, or the same containers and sizes.
    pub fn scales_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Hpa(a), Self::Hpa(b)) | (Self::KedaHpa(a), Self::KedaHpa(b)) => {
                a.metrics == b.metrics
            }
            (Self::Workload(_, a), Self::Workload(_, b)) => a.is_sized_like(b),
            _ => self == other,
        }
    }
}

#[derive(Clone, Deserialize)]
pub struct OurObject(pub SidecarAwareAutoscaling);

impl PartialEq for OurObject {
    fn eq(&self, other: &Self) -> bool {
        self.0.spec == other.0.spec
    }
}
