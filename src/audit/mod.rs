//! The rules behind findings, for a cluster and for manifests alike.
//!
//! A [`ClusterView`] is what could be read. Each HPA in it becomes a [`Case`], which asks `plan` for the
//! app container and the verdict, and `sizing` for the best fix. The functions in `rules` turn a
//! case into findings; that module says how to add one.

mod arithmetic;
mod case;
mod change;
mod explanation;
mod finding;
mod fix;
mod fleet;
mod migration;
mod neighbours;
mod paste;
mod patch;
mod remedies;
pub mod resize;
mod rules;
mod selection;
mod view;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

pub use self::arithmetic::MetricArithmetic;
pub use self::case::{Case, Evidence};
use self::change::HpaChange;
pub use self::explanation::{ContainerCpu, Explanation, PricedOption};
pub use self::finding::{Code, Finding, Fix, Ignore, Location, Paste, Severity};
pub use self::fleet::{Fleet, Impact, MonthlyCost};
pub use self::migration::{MigrationEffect, RoundedScore};
pub use self::neighbours::{Quota, Vpa};
pub use self::paste::yaml;
pub use self::patch::Patch;
pub use self::view::{
    ClusterView, Gap, Hook, ManifestName, MetricFlaw, Origin, Source, Surroundings, UnseenSidecar,
};
use crate::api::Time;

#[derive(Debug, serde::Serialize)]
pub struct Report {
    /// The most starved HPA first and then the worst, with those of one HPA together.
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
    #[serde(flatten)]
    pub fleet: Fleet,
}

/// With a `base`, the report holds only what is new since then.
pub fn audit(
    views: &[ClusterView],
    base: Option<&[ClusterView]>,
    ignores: &[Ignore],
    now: Time,
) -> Report {
    let cases = Vec::from_iter(views.iter().flat_map(|view| view.cases(now)));
    let earlier = Vec::from_iter(base.into_iter().flatten().flat_map(|view| view.cases(now)));
    let mut findings = Vec::from_iter(views.iter().flat_map(rules::gaps));
    let (mut fine, mut in_base) = (0, 0);
    for (case, before) in cases.iter().zip(change::counterparts(&cases, &earlier)) {
        let (mut found, mut old) = (case.findings(), Vec::new());
        if let Some(before) = before {
            (found, old) = HpaChange { before, after: case }.new_and_old(found);
        }
        let is_harmless = |f: &Finding| f.severity == Severity::Info && f.code != Code::NotChecked;
        fine += usize::from(found.iter().chain(&old).all(is_harmless));
        in_base += old.len();
        let environments = Vec::from_iter(case.view.environment.clone());
        findings
            .extend(found.into_iter().map(|f| Finding { environments: environments.clone(), ..f }));
    }
    if views.len() > 1 {
        findings = merged(findings);
    }
    let found = findings.len();
    findings.retain(|finding| !ignores.iter().any(|ignore| ignore.covers(finding)));
    sort(&mut findings, &cases);
    let (ignored, in_base) = (found - findings.len(), base.and(Some(in_base)));
    Report { findings, hpas: cases.len(), ignored, fine, in_base, fleet: Fleet::of(&cases) }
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

/// By measured harm, then by severity. Among equals, an app that is short of CPU now goes first.
fn sort(findings: &mut [Finding], cases: &[Case]) {
    let subject = |finding: &Finding| (finding.namespace.clone(), finding.hpa.clone());
    let starved_now = cases.iter().filter(|case| case.is_starved()).map(|case| &case.hpa.id);
    let starved_now: HashSet<_> =
        starved_now.map(|id| (Some(id.namespace.clone()), Some(id.name.clone()))).collect();
    let mut worst = HashMap::new();
    for finding in findings.iter() {
        let starved_minutes = match finding.impact {
            // A fault of the cluster as a whole stops every HPA.
            _ if finding.hpa.is_none() && finding.severity == Severity::Error => u64::MAX,
            impact => impact.map_or(0, |impact| impact.starved_minutes),
        };
        let harm = (starved_minutes, finding.severity);
        worst.entry(subject(finding)).and_modify(|worst| *worst = harm.max(*worst)).or_insert(harm);
    }
    findings.sort_by_cached_key(|finding| {
        let subject = subject(finding);
        let rank = Reverse((worst[&subject], starved_now.contains(&subject)));
        (rank, subject, Reverse(finding.severity), finding.code)
    });
}

impl Report {
    pub fn worst(&self) -> Option<Severity> {
        self.findings.iter().map(|finding| finding.severity).max()
    }
}
