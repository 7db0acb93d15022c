//! What only a person can put right. Each message names the cause and the fix.

use crate::api::{Metric, describe_metrics};
use crate::model::{Hpa, Ref, ScaledObject, describe_triggers};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error(
        "{}{kind} is not supported. Target an apps/v1 Deployment, StatefulSet or ReplicaSet, an \
         argoproj.io Rollout or an OpenShift DeploymentConfig",
        api_version.as_ref().map(|version| format!("{version} ")).unwrap_or_default()
    )]
    UnsupportedKind { api_version: Option<String>, kind: String },

    #[error("{target} does not exist. {}", match lookalike {
        Some(other) => format!("{other} does: name that kind in the target reference"),
        None => "Create it, or correct the name in the target reference".into(),
    })]
    TargetNotFound { target: Ref, lookalike: Option<Ref> },

    #[error("{target} has no pod template. {}", match lender {
        Some(lender) => format!("Its workloadRef names {lender}, which must be a Deployment or ReplicaSet that exists"),
        None => "Give it a template with a container".into(),
    })]
    TemplateNotFound { target: Ref, lender: Option<Ref> },

    #[error("No HPA scales {target}. Create one, or create this object anew with spec.hpaTemplate")]
    NoHpa { target: Ref },

    #[error(
        "HPAs {} all scale {target}, so Kubernetes stops each of them. Delete all but one",
        names.join(", ")
    )]
    MultipleHpas { target: Ref, names: Vec<String> },

    #[error(
        "HPA {name} was not generated from this object and will not be replaced. Delete it, or \
         create this object anew without spec.hpaTemplate to adopt it"
    )]
    HpaExists { name: String },

    #[error("The older SidecarAwareAutoscaling {older} already looks after {target}. Delete one")]
    DuplicateTarget { target: Ref, older: String },

    #[error(
        "Any of {} could be the app. Name one in spec.appContainer",
        candidates.join(", ")
    )]
    AmbiguousAppContainer { candidates: Vec<String> },

    #[error(
        "There is no container {name}. Set spec.appContainer to one of {}, or go on with the rename",
        containers.join(", ")
    )]
    AppContainerNotFound { name: String, containers: Vec<String> },

    #[error(
        "The app container {name} has no CPU request, so its utilization is undefined. Set its \
         resources.requests.cpu, or give the HPA an AverageValue target"
    )]
    AppHasNoRequest { name: String },

    #[error(
        "A later release of sidecar-hpa stored state version {version} for this HPA. Upgrade the \
         operator, or run that release's `sidecar-hpa release`"
    )]
    UnknownStateVersion { version: u64 },
}

impl Problem {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::UnsupportedKind { .. } => "UnsupportedKind",
            Self::TargetNotFound { .. } => "TargetNotFound",
            Self::TemplateNotFound { .. } => "TemplateNotFound",
            Self::NoHpa { .. } => "HPANotFound",
            Self::MultipleHpas { .. } => "MultipleHPAs",
            Self::HpaExists { .. } => "HPAExists",
            Self::DuplicateTarget { .. } => "DuplicateTarget",
            Self::AmbiguousAppContainer { .. } => "AmbiguousAppContainer",
            Self::AppContainerNotFound { .. } => "AppContainerNotFound",
            Self::AppHasNoRequest { .. } => "AppHasNoRequest",
            Self::UnknownStateVersion { .. } => "UnknownStateVersion",
        }
    }
}

/// Where to make the change when another controller owns the HPA, and so would undo a patch.
pub fn owner_advice(hpa: &Hpa, metrics: &[Metric]) -> Option<String> {
    let owner = hpa.owner.as_ref()?;
    let name = &hpa.id.name;
    let change = if owner.kind == ScaledObject::KIND {
        format!(
            "Replace its cpu and memory triggers with {}, or let the operator do so with the chart's \
             value keda.enabled=true (run --keda)",
            describe_triggers(metrics)
        )
    } else if owner.is_canary() {
        let source = name.strip_suffix("-primary").unwrap_or(name);
        format!("Change HPA {source}, which Flagger copies on the next promotion")
    } else {
        format!("Give it the metrics {} in that object's settings", describe_metrics(metrics))
    };
    Some(format!("HPA {name} is owned by {owner}, so it is not patched. {change}"))
}
