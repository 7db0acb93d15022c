//! Each rule takes a case and returns what it finds.
//!
//! To add a finding, give it a line in `codes!` in `finding.rs`, write its rule in the file of its
//! topic here, call that from [`check`], and describe it under "Codes" in `docs/audit.md`. A test
//! fails while that entry is missing. The tests of the rules are in `tests/audit`.

mod capacity;
mod gaps;
mod manifest;
mod metrics;
mod reach;
mod requests;
mod selectors;
mod sidecars;
mod sizes;
mod target;

pub(super) use self::gaps::gaps;
pub(super) use self::reach::above_limit;
pub(super) use self::sidecars::cause;
use self::target::Unreadable;
use super::{Case, Finding, Severity};

pub(super) fn check(case: &Case) -> Vec<Finding> {
    let mut findings = Vec::from_iter(selectors::rival_hpas(case));
    findings.extend(metrics::malformed(case));
    findings.extend(manifest::metric_flaws(case));
    findings.extend(manifest::removed_apis(case));
    findings.extend(manifest::unstated_namespace(case));

    let readable = target::readable(case);
    let has_read_pods = readable.is_ok();
    match readable {
        Ok(()) => {
            findings.extend(requests::missing(case));
            findings.extend(metrics::unknown_containers(case));
            findings.extend(selectors::foreign_pods(case));
        }
        Err(Unreadable::Because(finding)) => findings.push(*finding),
        Err(Unreadable::NotListed) => {}
    }
    // The controller's own complaints add nothing to a cause that has been found.
    if !has_error(&findings) {
        findings.extend(target::cannot_scale(case, has_read_pods));
    }
    if !has_read_pods {
        return findings;
    }
    if !has_error(&findings) {
        findings.extend(metrics::failing(case));
        findings.extend(sidecars::distortion(case));
    }
    findings.extend(reach::unreachable_targets(case));
    findings.extend(selectors::hooks(case));
    findings.extend(sizes::saturated(case));
    findings.extend(sizes::misfits(case));
    findings.extend(sidecars::unseen(case));
    findings.extend(metrics::mixed(case));
    findings.extend(metrics::memory(case));
    findings.extend(capacity::vpa_conflicts(case));
    findings.extend(capacity::at_max_replicas(case));
    findings.extend(capacity::pending_pods(case));
    findings.extend(capacity::quotas(case));
    findings.extend(manifest::pinned_replicas(case));
    findings
}

fn has_error(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.severity == Severity::Error)
}

/// What becomes of an HPA with this many invalid metrics.
fn consequence(case: &Case, invalid: usize) -> &'static str {
    match invalid >= case.hpa.metrics.len() || case.hpa.is_dead() {
        true => "the HPA does not scale at all",
        false => "the HPA cannot scale down",
    }
}
