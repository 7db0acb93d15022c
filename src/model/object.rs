//! Any one of the kinds that the model knows.

use super::{ENROLLED_BY_LABEL, Hpa, Identity, Pod, ScaledObject, Workload, WorkloadKind};
use crate::api::SidecarAwareAutoscaling;

#[derive(Clone, Debug)]
pub enum Object {
    Pod(Pod),
    Workload(Box<Workload>),
    Hpa(Box<Hpa>),
    ScaledObject(Box<ScaledObject>),
    Autoscaling(Box<SidecarAwareAutoscaling>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    Pod,
    Workload(WorkloadKind),
    Hpa,
    ScaledObject,
    Autoscaling,
}

impl From<Pod> for Object {
    fn from(pod: Pod) -> Self {
        Self::Pod(pod)
    }
}

impl From<Workload> for Object {
    fn from(workload: Workload) -> Self {
        Self::Workload(workload.into())
    }
}

impl From<Hpa> for Object {
    fn from(hpa: Hpa) -> Self {
        Self::Hpa(hpa.into())
    }
}

impl From<ScaledObject> for Object {
    fn from(object: ScaledObject) -> Self {
        Self::ScaledObject(object.into())
    }
}

impl From<SidecarAwareAutoscaling> for Object {
    fn from(autoscaling: SidecarAwareAutoscaling) -> Self {
        Self::Autoscaling(autoscaling.into())
    }
}

impl SidecarAwareAutoscaling {
    pub fn identity(&self) -> Identity {
        Identity {
            namespace: self.metadata.namespace.clone().unwrap_or_default(),
            name: self.metadata.name.clone().unwrap_or_default(),
            resource_version: self.metadata.resource_version.clone().unwrap_or_default(),
        }
    }

    /// Which kind of instance made this object for a label. `None` if a user wrote it.
    pub fn enrolled_by(&self) -> Option<&str> {
        Some(self.metadata.labels.as_ref()?.get(ENROLLED_BY_LABEL)?)
    }
}

impl Object {
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Pod(_) => ObjectKind::Pod,
            Self::Workload(workload) => ObjectKind::Workload(workload.kind),
            Self::Hpa(_) => ObjectKind::Hpa,
            Self::ScaledObject(_) => ObjectKind::ScaledObject,
            Self::Autoscaling(_) => ObjectKind::Autoscaling,
        }
    }

    /// Kept only for the kinds that we write.
    pub fn uid(&self) -> Option<&str> {
        match self {
            Self::Hpa(hpa) => Some(&hpa.uid),
            Self::ScaledObject(object) => Some(&object.uid),
            Self::Autoscaling(autoscaling) => autoscaling.metadata.uid.as_deref(),
            Self::Pod(_) | Self::Workload(_) => None,
        }
    }

    /// The text of our state annotation.
    pub fn state(&self) -> Option<&str> {
        match self {
            Self::Hpa(hpa) => hpa.state.as_deref(),
            Self::ScaledObject(object) => object.state.as_deref(),
            _ => None,
        }
    }

    /// The position of our entry in the `managedFields` of an object that belongs to the user.
    pub fn our_managed_fields(&self) -> Option<usize> {
        match self {
            Self::Hpa(hpa) => hpa.our_managed_fields,
            Self::ScaledObject(object) => object.our_managed_fields,
            _ => None,
        }
    }

    pub fn identity(&self) -> Identity {
        match self {
            Self::Pod(pod) => pod.id.clone(),
            Self::Workload(workload) => workload.id.clone(),
            Self::Hpa(hpa) => hpa.id.clone(),
            Self::ScaledObject(object) => object.id.clone(),
            Self::Autoscaling(autoscaling) => autoscaling.identity(),
        }
    }
}
