//! Sidecars whose CPU request or limit does not fit their work.

use serde_json::json;

use crate::analysis::SidecarAssessment;
use crate::audit::{Case, Code, Finding, Fix, Severity};
use crate::model::Container;
use crate::sizing::Resize;
use crate::words::ceiling;

pub fn saturated(case: &Case) -> Vec<Finding> {
    let sidecars = case.advice.iter().flat_map(|advice| &advice.assessment.sidecars);
    let findings = sidecars.filter(|sidecar| sidecar.saturated).filter_map(|sidecar| {
        let container = case.shape.container(&sidecar.name)?;
        container.cpu_ceiling()?;
        let (name, used) = (&container.name, sidecar.mean?);
        let message =
            format!("{name} uses {used:.0}m of {}, so it is being throttled.", ceiling(container));
        let finding = Finding::new(Code::SidecarSaturated, Severity::Warning, message);
        Some(finding.about(name).fix(more_room(case, container, sidecar)))
    });
    findings.collect()
}

fn more_room(case: &Case, container: &Container, sidecar: &SidecarAssessment) -> Fix {
    let name = &container.name;
    let is_raised = resizes(case).any(|resize| resize.name == *name && resize.limit.is_some());
    if is_raised && let Some(fix) = case.offer_best_fix() {
        return fix;
    }
    match container.cpu_limit {
        limit if limit != container.cpu_ceiling() => {
            format!("Give {name} more worker threads, or run more replicas.").into()
        }
        // Whatever more it then used would count as load, and add replicas.
        _ if case.pod_cpu_metric().is_some() && !sidecar.serves_load() => format!(
            "Find out whether {name} is short of CPU or is spinning before you raise its limit, as the pod-wide metric counts all that it uses."
        )
        .into(),
        limit => {
            let doubled = format!("{}m", limit.unwrap_or_default().saturating_mul(2));
            case.patch_resources("Raise the limit", &[(container, json!({"limits": {"cpu": doubled}}))])
        }
    }
}

/// One finding for each sidecar that the best fix resizes. They share that fix.
pub fn misfits(case: &Case) -> Vec<Finding> {
    let is_saturated = |name: &str| {
        case.advice.iter().filter_map(|a| a.assessment.sidecar(name)).any(|s| s.saturated)
    };
    let is_reported = |resize: &&Resize| resize.limit.is_some() && is_saturated(&resize.name);
    let finding = |resize: &Resize| {
        let limit = case.shape.container(&resize.name)?.cpu_limit;
        let (code, severity) = match resize.limit.zip(limit) {
            _ if resize.is_oversized => (Code::SidecarOversized, Severity::Info),
            // A limit that is too low holds the app back. A request only misstates the bill.
            Some((new, old)) if new > old && Some(new) != resize.request => {
                (Code::SidecarUndersized, Severity::Warning)
            }
            _ => (Code::SidecarUndersized, Severity::Info),
        };
        let finding = Finding::new(code, severity, &resize.reason).about(&resize.name);
        Some(finding.fix(case.offer_best_fix()?).at(case.container_location(&resize.name)))
    };
    resizes(case).filter(|resize| !is_reported(resize)).filter_map(finding).collect()
}

fn resizes<'a>(case: &'a Case) -> impl Iterator<Item = &'a Resize> {
    case.remedies().into_iter().flat_map(|remedies| &remedies.best.sizes.changes)
}
