//! Mistakes that show in a manifest, and not in the object that a cluster makes of it.

use crate::audit::{Case, Code, Finding, Severity, Source};

/// API versions of HPAs and workloads, with the release that removed them and their successor.
const REMOVED: [(&str, &str, &str); 5] = [
    ("autoscaling/v2beta1", "1.25", "autoscaling/v2"),
    ("autoscaling/v2beta2", "1.26", "autoscaling/v2"),
    ("extensions/v1beta1", "1.16", "apps/v1"),
    ("apps/v1beta1", "1.16", "apps/v1"),
    ("apps/v1beta2", "1.16", "apps/v1"),
];

pub fn removed_apis(case: &Case) -> Vec<Finding> {
    let target = &case.hpa.target;
    let of_hpa = case.hpa_source().and_then(|source| {
        let finding = removed_api("The HPA", source)?;
        Some(match source.is_old_hpa() {
            true => finding
                .fix(case.set_metrics("Write the metrics in today's form", &case.hpa.metrics)),
            false => finding,
        })
    });
    let source = case.surroundings.sources.get(target);
    let of_target = source.and_then(|source| removed_api(&target.to_string(), source));
    of_hpa.into_iter().chain(of_target).collect()
}

fn removed_api(object: &str, source: &Source) -> Option<Finding> {
    let (old, release, new) = REMOVED.into_iter().find(|(old, ..)| source.api_version == *old)?;
    let message = format!(
        "{object} has apiVersion {old}, which Kubernetes removed in {release}, so a later cluster refuses the manifest."
    );
    let finding = Finding::new(Code::RemovedAPI, Severity::Warning, message);
    Some(finding.fix(format!("Change it to {new}.")).at(Some(source.location())))
}

pub fn metric_flaws(case: &Case) -> Vec<Finding> {
    let flaws = case.hpa_source().into_iter().flat_map(|source| &source.metric_flaws);
    let findings = flaws.map(|flaw| {
        Finding::new(Code::InvalidMetric, Severity::Error, &flaw.message)
            .fix(&flaw.fix)
            .at(Some(flaw.location.clone()))
    });
    findings.collect()
}

pub fn unstated_namespace(case: &Case) -> Option<Finding> {
    if !case.hpa_source()?.takes_targets_namespace {
        return None;
    }
    let (target, namespace) = (&case.hpa.target, &case.hpa.id.namespace);
    let message = format!(
        "The HPA has no namespace while {target} is in {namespace}, so it finds its target only if it is applied with -n {namespace}."
    );
    let finding = Finding::new(Code::NotChecked, Severity::Info, message);
    Some(finding.fix(format!("Set the HPA's metadata.namespace to {namespace}.")))
}

pub fn pinned_replicas(case: &Case) -> Option<Finding> {
    let target = &case.hpa.target;
    let location = case.surroundings.sources.get(target)?.replicas()?;
    let replicas = case.workload()?.replicas?;
    let message = format!(
        "{target} sets spec.replicas, so each apply puts it back to {replicas}, whatever the load."
    );
    let finding = Finding::new(Code::PinnedReplicas, Severity::Warning, message);
    Some(finding.fix("Remove the replicas line.").at(Some(location)))
}
