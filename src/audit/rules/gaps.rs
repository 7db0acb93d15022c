//! What the audit as a whole could not see.

use crate::audit::{ClusterView, Code, Finding, Gap, Severity};
use crate::words::{count, list};

pub fn gaps(view: &ClusterView) -> Vec<Finding> {
    let not_checked = |message: String| Finding::new(Code::NotChecked, Severity::Info, message);
    let (mut findings, mut forbidden) = (Vec::new(), Vec::new());
    for gap in &view.gaps {
        match gap {
            Gap::Objects { resource, failure: None, .. } => forbidden.push(resource),
            // Unlike a lack of rights this is not expected, so it must not pass for a clean audit.
            Gap::Objects { resource, failure: Some(cause), .. } => {
                let message =
                    format!("Listing {resource} failed, so some checks were left out: {cause}.");
                findings.push(
                    Finding::new(Code::NotChecked, Severity::Warning, message).fix("Audit again."),
                );
            }
            Gap::Unreadable { namespace, object, cause } => {
                let message = format!(
                    "{object} in namespace {namespace} could not be read, so it was left out: {cause}."
                );
                let finding = Finding::new(Code::NotChecked, Severity::Warning, message);
                findings.push(finding.fix("Correct that field, or check the object by hand."));
            }
            Gap::MetricsDown { cause } => findings.extend(outage(view, cause)),
            Gap::Prometheus { workloads, cause } => {
                let workloads = count(workloads, "workload");
                let message = format!(
                    "There is no history for {workloads}, so the sidecars' patterns were not checked: {cause}."
                );
                findings.push(not_checked(message).fix("Check the --prometheus flags."));
            }
        }
    }
    if !forbidden.is_empty() {
        let message = format!(
            "This user may not list {}, so the checks that need them were left out.",
            list(forbidden)
        );
        findings.push(not_checked(message).fix("Audit as a user who may."));
    }
    findings
}

fn outage(view: &ClusterView, cause: &str) -> Option<Finding> {
    let hpas = view.inventory.namespaces().flat_map(|(_, objects)| objects.hpas());
    let stopped = hpas.filter(|hpa| hpa.metrics.iter().any(|m| m.resource().is_some())).count();
    let message = format!(
        "The resource metrics API does not answer, which stops the CPU and memory metrics of {}: {cause}.",
        count(stopped, "HPA"),
    );
    let finding = Finding::new(Code::MetricsUnavailable, Severity::Error, message);
    (stopped > 0).then(|| {
        finding.fix("Install or repair metrics-server; `kubectl top pod` shows when it works.")
    })
}
