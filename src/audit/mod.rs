//! The rules behind findings, for a cluster and for manifests alike.
//!
//! A [`Survey`] is what could be read. Each HPA in it becomes a [`Case`], which asks `plan` for the
//! app container and the verdict, and the functions in `rules` turn a case into findings.

mod case;
pub mod change;
mod explanation;
mod finding;
mod fix;
mod neighbours;
mod rules;
mod survey;
mod working;

use std::cmp::Reverse;
use std::collections::HashMap;

pub use self::case::{Case, Evidence};
pub use self::explanation::{ContainerCpu, Explanation, Replay};
pub use self::finding::{Code, Finding, Fix, Ignore, Location, Paste, Severity};
pub use self::neighbours::{Quota, Vpa};
pub use self::survey::{
    Gap, Hook, MetricFlaw, Origin, Source, Surroundings, Survey, UnseenSidecar,
};
pub use self::working::MetricWorking;
use crate::api::Time;

#[derive(Debug, serde::Serialize)]
pub struct Report {
    /// Worst first, with those of one HPA together.
    pub findings: Vec<Finding>,
    /// How many HPAs were checked.
    pub hpas: usize,
    /// How many findings were left out on request.
    pub ignored: usize,
}

pub fn audit(survey: &Survey, ignores: &[Ignore], now: Time) -> Report {
    let mut findings = rules::gaps(survey);
    let mut hpas = 0;
    for case in survey.cases(now) {
        hpas += 1;
        findings.extend(case.findings());
    }
    let found = findings.len();
    findings.retain(|finding| !ignores.iter().any(|ignore| ignore.covers(finding)));
    sort(&mut findings);
    Report { ignored: found - findings.len(), findings, hpas }
}

fn sort(findings: &mut [Finding]) {
    let subject = |finding: &Finding| (finding.namespace.clone(), finding.hpa.clone());
    let mut worst = HashMap::new();
    for finding in findings.iter() {
        let severity = worst.entry(subject(finding)).or_insert(finding.severity);
        *severity = finding.severity.max(*severity);
    }
    findings.sort_by_cached_key(|finding| {
        let subject = subject(finding);
        (Reverse(worst[&subject]), subject, Reverse(finding.severity), finding.code)
    });
}

impl Report {
    pub fn worst(&self) -> Option<Severity> {
        self.findings.first().map(|finding| finding.severity)
    }
}
