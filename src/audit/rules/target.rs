//! Whether the HPA's target is there, and whether the controller can scale it.

use serde_json::json;

use crate::audit::{Case, Code, Finding, Severity};
use crate::model::{ObjectKind, WorkloadKind, api_group};

/// What keeps the other rules from reading the target's pods.
pub enum Unreadable {
    Because(Box<Finding>),
    /// A finding about the audit as a whole tells why.
    NotListed,
}

pub fn readable(case: &Case) -> Result<(), Unreadable> {
    let (hpa, target) = (case.hpa, &case.hpa.target);
    // The operator writes the right group into an HPA that it generates.
    let kind = match hpa.generated {
        true => WorkloadKind::named(&target.kind),
        false => WorkloadKind::of(&hpa.target_api_version, &target.kind),
    };
    let finding = match (kind, case.workload()) {
        (None, _) if could_be_scalable(case) => unsupported(case),
        (None, _) => wrong_reference(case),
        (Some(kind), None) if case.view.could_not_read(ObjectKind::Workload(kind)) => {
            return Err(Unreadable::NotListed);
        }
        (_, Some(_)) if !case.shape.containers.is_empty() => return Ok(()),
        (_, _) => not_found(case),
    };
    Err(Unreadable::Because(finding.into()))
}

/// The group of a custom resource has a dot in it. Of the kinds in Kubernetes' own groups, only
/// ReplicationController can be scaled and is not a [`WorkloadKind`].
fn could_be_scalable(case: &Case) -> bool {
    let (group, kind) = (api_group(&case.hpa.target_api_version), &case.hpa.target.kind);
    let is_known_group = WorkloadKind::ALL.iter().any(|known| known.group() == group);
    (group.contains('.') && !is_known_group)
        || (group.is_empty() && kind == "ReplicationController")
}

fn unsupported(case: &Case) -> Finding {
    let (api_version, target) = (&case.hpa.target_api_version, &case.hpa.target);
    let message =
        format!("The pods of {api_version} {target} cannot be read, so they were not checked.");
    Finding::new(Code::NotChecked, Severity::Info, message)
        .fix("Check by hand that each of its containers has a request.")
}

fn wrong_reference(case: &Case) -> Finding {
    let (api_version, target) = (&case.hpa.target_api_version, &case.hpa.target);
    let written = match api_version.as_str() {
        "" => "has no apiVersion".into(),
        _ => format!("has apiVersion {api_version}"),
    };
    let message = format!(
        "Its reference to {target} {written}, where Kubernetes has no such kind to scale, so the HPA does not scale at all."
    );
    // Kinds are case-sensitive, so `deployment` is a likely slip.
    let is_meant = |kind: &WorkloadKind| kind.name().eq_ignore_ascii_case(&target.kind);
    let meant = lookalike(case).or(WorkloadKind::ALL.into_iter().find(is_meant));
    target_not_found(case, message, meant)
}

fn not_found(case: &Case) -> Finding {
    let missing = case.template_holder();
    if let Some(cause) = case.surroundings.unread.get(missing) {
        let message = format!("{missing} was not checked: {cause}.");
        return Finding::new(Code::NotChecked, Severity::Info, message).fix(
            match case.is_from_files() {
                true => "Audit its manifest together with the HPA, or audit the cluster.",
                false => "Check by hand that each of its containers has a request.",
            },
        );
    }
    let absence = if case.objects.workload(missing).is_some() {
        "has no containers"
    } else if case.view.environment.is_some() {
        "is not among the objects that are rendered with it"
    } else if case.is_from_files() {
        "is not in the input"
    } else {
        "does not exist"
    };
    let message = format!("{missing} {absence}, so the HPA has nothing to scale.");
    target_not_found(case, message, lookalike(case))
}

fn lookalike(case: &Case) -> Option<WorkloadKind> {
    WorkloadKind::named(&case.snapshot.lookalike.as_ref()?.kind)
}

fn target_not_found(case: &Case, message: String, meant: Option<WorkloadKind>) -> Finding {
    Finding::new(Code::TargetNotFound, Severity::Error, message).fix(match meant {
        Some(kind) => {
            let name = &case.hpa.target.name;
            let step = format!("Point it at {}/{name} in {}", kind.name(), kind.api_version());
            case.patch_hpa(&step, scale_target(kind, name))
        }
        None if case.is_from_files() => {
            "Correct the reference, or add the workload's manifest with -f.".into()
        }
        None => "Correct the reference, or delete the HPA.".into(),
    })
}

pub fn scale_target(kind: WorkloadKind, name: &str) -> serde_json::Value {
    json!({"scaleTargetRef": {"apiVersion": kind.api_version(), "kind": kind.name(), "name": name}})
}

/// The controller's own complaint, for when no other rule has found its cause.
pub fn cannot_scale(case: &Case, has_read_pods: bool) -> Option<Finding> {
    let hpa = case.hpa;
    // Where the pods were read, `metrics::failing` says which metric fails and why.
    let is_explained = has_read_pods || case.view.metrics_are_down();
    let failed_metric = if is_explained { None } else { hpa.inactive() };
    let condition =
        hpa.cannot_scale().or(failed_metric.filter(|c| c.reason != "ScalingDisabled"))?;
    let message = format!(
        "The HPA controller reports {}=False, {}: {}.",
        condition.r#type,
        condition.reason,
        condition.message.trim_end_matches('.'),
    );
    let fix = match condition.reason.as_str() {
        "FailedGetScale" => {
            "Check that the target exists and that its kind has a scale subresource."
        }
        "FailedUpdateScale" => {
            "Check which admission policy or webhook refuses the change of replicas."
        }
        "InvalidSelector" => {
            "Give the target's scale subresource a selector, through labelSelectorPath in its CRD."
        }
        _ => "See the events in `kubectl describe hpa`.",
    };
    Some(Finding::new(Code::CannotScale, Severity::Error, message).fix(fix))
}
