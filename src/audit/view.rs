//! Everything that an audit looks at: a cluster, or the one that applying some files would give.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::{Location, Quota, Vpa};
use crate::analysis::{History, Sample};
use crate::model::formula::Rules;
use crate::model::{Inventory, ObjectKind, Ref, Selector, Usage};

#[derive(Debug)]
pub struct ClusterView {
    pub origin: Origin,
    /// The chart or Kustomize root that these objects were rendered from.
    pub environment: Option<Arc<str>>,
    pub inventory: Inventory,
    pub rules: Rules,
    pub gaps: Vec<Gap>,
    /// Which HPAs to check. The others are still read, as they may get in the way.
    pub label_selector: Option<Selector>,
    surroundings: HashMap<String, Surroundings>,
}

#[derive(Debug, PartialEq)]
pub enum Origin {
    /// The flags make a printed `kubectl` command go to the cluster that was read.
    Cluster {
        kubectl_flags: Vec<String>,
    },
    Files,
}

/// What is known of a namespace beyond its inventory.
#[derive(Debug, Default)]
pub struct Surroundings {
    pub usage: Option<Usage>,
    /// From Prometheus, by scale target.
    pub histories: HashMap<Ref, History>,
    /// What those histories were summed from, for replays.
    pub samples: HashMap<Ref, Vec<Sample>>,
    pub quotas: Vec<Quota>,
    pub sources: HashMap<Ref, Source>,
    pub unseen: HashMap<Ref, Vec<UnseenSidecar>>,
    /// For each workload, the sidecars that the files show will not be injected.
    pub not_injected: HashMap<Ref, Vec<&'static str>>,
    /// Objects that exist, or may, but could not be read, each with the cause as a clause.
    pub unread: HashMap<Ref, String>,
    pub(super) vpas: HashMap<Ref, Vec<Vpa>>,
}

/// Something that could not be read.
#[derive(Debug, PartialEq)]
pub enum Gap {
    /// Without a `failure`, we lack the right to list them.
    Objects {
        kind: Option<ObjectKind>,
        resource: String,
        failure: Option<String>,
    },
    Unreadable {
        namespace: String,
        object: Ref,
        cause: String,
    },
    MetricsDown {
        cause: String,
    },
    Prometheus {
        workloads: usize,
        cause: String,
    },
}

/// A sidecar that a manifest asks for without telling its CPU request.
#[derive(Debug)]
pub struct UnseenSidecar {
    pub name: String,
    pub injector: &'static str,
}

/// Where an object and its parts are written. A part may come from a patch in another file.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: Arc<str>,
    pub line: u32,
    pub name: ManifestName,
    /// The object differs from what the file says, so that an edit there may not reach it.
    pub is_rendered: bool,
    /// `spec.replicas`, in a manifest that is meant to be applied.
    pub replicas: Option<Location>,
    pub containers: Vec<(String, Location)>,
    pub metrics: Vec<Location>,
    /// Those of a ScaledObject, as written.
    pub triggers: Vec<serde_json::Value>,
    /// As the manifest has it, before an HPA is read as `autoscaling/v2`.
    pub api_version: String,
    /// An `autoscaling/v1` HPA with metrics or a behavior in its annotations.
    pub has_fields_in_annotations: bool,
    pub hook: Option<Hook>,
    /// The manifest states no namespace, and was put into that of the workload that it scales.
    pub takes_targets_namespace: bool,
    pub metric_flaws: Vec<MetricFlaw>,
}

/// An object as its file names it, before Kustomize or a default changes that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ManifestName {
    /// Empty if the file states none.
    pub namespace: String,
    pub object: Ref,
}

/// Why a Pod or a Job is not part of what an install leaves running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// It is created by `helm test` only.
    HelmTest,
    /// Helm or Argo CD creates it around an install, an upgrade or a sync.
    Lifecycle,
}

/// A mistake in a manifest's metrics that does not survive reading it as an `autoscaling/v2` HPA.
#[derive(Clone, Debug)]
pub struct MetricFlaw {
    pub location: Location,
    pub message: String,
    pub fix: String,
}

impl ClusterView {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            environment: None,
            inventory: Inventory::default(),
            rules: Rules::default(),
            gaps: Vec::new(),
            label_selector: None,
            surroundings: HashMap::new(),
        }
    }

    pub fn surroundings(&self, namespace: &str) -> &Surroundings {
        static NONE: LazyLock<Surroundings> = LazyLock::new(Surroundings::default);
        self.surroundings.get(namespace).unwrap_or(&NONE)
    }

    pub fn surroundings_mut(&mut self, namespace: &str) -> &mut Surroundings {
        self.surroundings.entry(namespace.into()).or_default()
    }

    pub(super) fn could_not_read(&self, wanted: ObjectKind) -> bool {
        self.gaps
            .iter()
            .any(|gap| matches!(gap, Gap::Objects { kind, .. } if *kind == Some(wanted)))
    }

    pub(super) fn metrics_are_down(&self) -> bool {
        self.gaps.iter().any(|gap| matches!(gap, Gap::MetricsDown { .. }))
    }
}

impl Surroundings {
    pub fn add_vpa(&mut self, vpa: Vpa) {
        self.vpas.entry(vpa.target().clone()).or_default().push(vpa);
    }
}

impl Source {
    pub fn location(&self) -> Location {
        Location { file: self.file.clone(), line: self.line }
    }

    /// Where a container is listed, or else the object's first line.
    pub fn container(&self, name: &str) -> Location {
        let listed = self.containers.iter().find(|(listed, _)| listed == name);
        listed.map_or_else(|| self.location(), |(_, location)| location.clone())
    }

    pub fn metric(&self, position: usize) -> Location {
        self.metrics.get(position).cloned().unwrap_or_else(|| self.location())
    }

    pub fn replicas(&self) -> Option<Location> {
        self.replicas.clone()
    }

    /// An HPA in a version whose metrics are written differently.
    pub fn is_old_hpa(&self) -> bool {
        matches!(self.api_version.as_str(), "autoscaling/v1" | "autoscaling/v2beta1")
    }
}
