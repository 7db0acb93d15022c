//! The rules behind findings, for a cluster and for manifests alike.
//!
//! A [`Survey`] is what could be read. Each HPA in it becomes a [`Case`], which asks `plan` for the
//! app container and the verdict, and the functions in `rules` turn a case into findings.

mod case;
mod change;
mod explanation;
mod finding;
mod fix;
mod neighbours;
pub mod resize;
mod rules;
mod survey;
mod working;

use std::cmp::Reverse;
use std::collections::HashMap;

pub use self::case::{Case, Evidence};
use self::change::Change;
pub use self::explanation::{ContainerCpu, Explanation, Replay};
pub use self::finding::{Code, Finding, Fix, Ignore, Location, Paste, Severity};
pub use self::neighbours::{Quota, Vpa};
pub use self::survey::{
    Gap, Hook, ManifestName, MetricFlaw, Origin, Source, Surroundings, Survey, UnseenSidecar,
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
    /// How many HPAs were checked in full and have no error or warning, ignored or not.
    pub fine: usize,
    /// How many findings were left out because the base has them too.
    #[serde(rename = "inBase", skip_serializing_if = "Option::is_none")]
    pub in_base: Option<usize>,
}

/// With a `base`, the report holds only what is new since then.
pub fn audit(surveys: &[Survey], base: Option<&[Survey]>, ignores: &[Ignore], now: Time) -> Report {
    let cases = Vec::from_iter(surveys.iter().flat_map(|survey| survey.cases(now)));
    let earlier = Vec::from_iter(base.into_iter().flatten().flat_map(|survey| survey.cases(now)));
    let mut findings = Vec::from_iter(surveys.iter().flat_map(rules::gaps));
    let (mut fine, mut in_base) = (0, 0);
    for (case, before) in cases.iter().zip(change::counterparts(&cases, &earlier)) {
        let (mut found, mut old) = (case.findings(), Vec::new());
        if let Some(before) = before {
            (found, old) = Change { before, after: case }.new_and_old(found);
        }
        let is_harmless = |f: &Finding| f.severity == Severity::Info && f.code != Code::NotChecked;
        fine += usize::from(found.iter().chain(&old).all(is_harmless));
        in_base += old.len();
        let environments = Vec::from_iter(case.survey.environment.clone());
        findings
            .extend(found.into_iter().map(|f| Finding { environments: environments.clone(), ..f }));
    }
    if surveys.len() > 1 {
        findings = merged(findings);
    }
    let found = findings.len();
    findings.retain(|finding| !ignores.iter().any(|ignore| ignore.covers(finding)));
    sort(&mut findings);
    let (ignored, in_base) = (found - findings.len(), base.and(Some(in_base)));
    Report { findings, hpas: cases.len(), ignored, fine, in_base }
}

/// A fault in a base that several overlays share is one finding, which names them all.
fn merged(findings: Vec<Finding>) -> Vec<Finding> {
    let (mut merged, mut positions) = (Vec::<Finding>::new(), HashMap::new());
    for finding in findings {
        let Finding { namespace, hpa, severity, message, location, fix, .. } = &finding;
        let key = format!("{:?}", (namespace, hpa, severity, message, location, fix));
        let position = *positions.entry(key).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(first) => first.environments.extend(finding.environments),
            None => merged.push(finding),
        }
    }
    merged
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
