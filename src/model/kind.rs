//! The kinds of object that an HPA can scale and whose pods we can read.
//!
//! To add a kind, give it a variant, a place in `ALL` and a row in `facts`, and let the chart's
//! role list and watch it. Its `spec` and `status` must read as a Deployment's do.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum WorkloadKind {
    #[default]
    Deployment,
    StatefulSet,
    ReplicaSet,
    Rollout,
    DeploymentConfig,
}

/// What owns a workload's pods. Their names follow from that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodOwner {
    /// The workload itself. Its pods are `NAME-RANDOM`.
    Workload,
    /// The workload itself. Its pods are `NAME-ORDINAL`.
    WorkloadWithOrdinals,
    /// A ReplicaSet `NAME-HASH` for each revision. The pods carry the hash in this label.
    ReplicaSet { hash_label: &'static str },
    /// A ReplicationController `NAME-NUMBER` for each revision.
    ReplicationController,
}

struct Facts {
    name: &'static str,
    api_version: &'static str,
    /// What kubectl takes for the name.
    short_name: &'static str,
    pod_owner: PodOwner,
}

pub(super) const ROLLOUT_HASH: &str = "rollouts-pod-template-hash";

impl WorkloadKind {
    pub const ALL: [Self; 5] = [
        Self::Deployment,
        Self::StatefulSet,
        Self::ReplicaSet,
        Self::Rollout,
        Self::DeploymentConfig,
    ];

    fn facts(self) -> Facts {
        let hashed = |hash_label| PodOwner::ReplicaSet { hash_label };
        let (name, api_version, short_name, pod_owner) = match self {
            Self::Deployment => ("Deployment", "apps/v1", "deploy", hashed("pod-template-hash")),
            Self::StatefulSet => ("StatefulSet", "apps/v1", "sts", PodOwner::WorkloadWithOrdinals),
            Self::ReplicaSet => ("ReplicaSet", "apps/v1", "rs", PodOwner::Workload),
            Self::Rollout => ("Rollout", "argoproj.io/v1alpha1", "ro", hashed(ROLLOUT_HASH)),
            Self::DeploymentConfig => {
                ("DeploymentConfig", "apps.openshift.io/v1", "dc", PodOwner::ReplicationController)
            }
        };
        Facts { name, api_version, short_name, pod_owner }
    }

    pub fn name(self) -> &'static str {
        self.facts().name
    }

    pub fn api_version(self) -> &'static str {
        self.facts().api_version
    }

    pub fn short_name(self) -> &'static str {
        self.facts().short_name
    }

    pub fn pod_owner(self) -> PodOwner {
        self.facts().pod_owner
    }

    pub fn group(self) -> &'static str {
        api_group(self.api_version())
    }

    /// Whether every cluster serves it. The others come with an add-on or a distribution.
    pub fn is_built_in(self) -> bool {
        self.group() == "apps"
    }

    pub fn named(kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == kind)
    }

    /// The kind that a reference means. The HPA controller goes by the group and not the version.
    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        Self::named(kind).filter(|known| known.group() == api_group(api_version))
    }
}

/// Empty for the core group, which is what `v1` and a missing `apiVersion` mean.
pub fn api_group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
