//! Everything that an audit looks at, from a cluster or from files.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::{Case, Location, Quota, Vpa};
use crate::analysis::{History, Sample};
use crate::api::Time;
use crate::model::formula::Rules;
use crate::model::{Inventory, ObjectKind, Ref, Usage};

#[derive(Debug)]
pub struct Survey {
    pub origin: Origin,
    /// The chart or Kustomize root that these objects were rendered from.
    pub environment: Option<Arc<str>>,
    pub inventory: Inventory,
    pub rules: Rules,
    pub gaps: Vec<Gap>,
    /// What seems to be missing may be in a file that could not be read.
    pub has_unread_files: bool,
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

/// The lines of an object and its parts.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub file: Arc<str>,
    pub line: u32,
    /// `spec.replicas`, in a manifest that is meant to be applied.
    pub replicas: Option<u32>,
    pub containers: Vec<(String, u32)>,
    pub metrics: Vec<u32>,
    /// An HPA in a version whose metrics are written differently.
    pub is_old_hpa: bool,
    /// As the manifest has it, before an HPA is read as `autoscaling/v2`.
    pub api_version: String,
    pub hook: Option<Hook>,
    /// The manifest states no namespace, and was put into that of the workload that it scales.
    pub takes_targets_namespace: bool,
    pub metric_flaws: Vec<MetricFlaw>,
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

impl Survey {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            environment: None,
            inventory: Inventory::default(),
            rules: Rules::default(),
            gaps: Vec::new(),
            has_unread_files: false,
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

    /// One for each HPA, by namespace and name.
    pub fn cases(&self, now: Time) -> impl Iterator<Item = Case<'_>> {
        self.inventory
            .namespaces()
            .flat_map(move |(_, objects)| objects.hpas().map(move |hpa| Case::new(self, hpa, now)))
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
        self.at(None)
    }

    /// Where a container is listed, or else the object's first line.
    pub fn container(&self, name: &str) -> Location {
        self.at(self.containers.iter().find(|(listed, _)| listed == name).map(|&(_, line)| line))
    }

    pub fn metric(&self, position: usize) -> Location {
        self.at(self.metrics.get(position).copied())
    }

    /// Where `spec.replicas` is set, in a manifest that is meant to be applied.
    pub fn replicas(&self) -> Option<Location> {
        self.replicas.map(|line| self.at(Some(line)))
    }

    /// An HPA in a version whose metrics are written differently.
    pub fn is_old_hpa(&self) -> bool {
        self.is_old_hpa
    }

    /// A line in this object, or else its first.
    pub(super) fn at(&self, line: Option<u32>) -> Location {
        Location { file: self.file.clone(), line: line.unwrap_or(self.line) }
    }
}
