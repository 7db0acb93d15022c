//! Names of objects, and the metadata that all kinds share.

use std::fmt;

use serde::Deserialize;

use super::Labels;
use crate::api::{TargetRef, Time};

/// On an HPA, a workload or a namespace, it asks the operator to make an object in this mode.
pub const MODE_LABEL: &str = "sidecar-hpa.dev/mode";
/// Marks the objects that the operator has made, and so also removes.
pub const ENROLLED_BY_LABEL: &str = "sidecar-hpa.dev/enrolled-by";

/// An object in a namespace that goes without saying: a scale target or an owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Ref {
    pub kind: String,
    pub name: String,
}

impl Ref {
    pub fn new(kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }

    /// Flagger's object, which owns the primary workload and its HPA.
    pub fn is_canary(&self) -> bool {
        self.kind == "Canary"
    }
}

impl From<&TargetRef> for Ref {
    fn from(target: &TargetRef) -> Self {
        Self::new(&target.kind, &target.name)
    }
}

impl fmt::Display for Ref {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// Which object this is, and which version of it. Manifests leave all but the name empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Identity {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
}

/// `metadata` as it arrives. `A` picks the annotations to keep and `M` the managed fields.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Metadata<A = Skipped, M = Skipped> {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    pub uid: String,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: Labels,
    pub annotations: A,
    pub owner_references: Vec<OwnerReference>,
    pub managed_fields: M,
}

pub(super) type Skipped = serde::de::IgnoredAny;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct OwnerReference {
    pub kind: String,
    pub name: String,
    pub uid: String,
    controller: bool,
}

impl<A, M> Metadata<A, M> {
    pub fn identity(&self) -> Identity {
        Identity {
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            resource_version: self.resource_version.clone(),
        }
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn owner(&self) -> Option<Ref> {
        self.controller().map(|owner| Ref::new(&owner.kind, &owner.name))
    }
}
