//! Which change each HPA gets: the one that the audit offers for its worst finding.

use crate::audit::{Case, Code, Evidence, Finding, Ignore, Patch, Severity};

pub struct Repair<'a> {
    pub case: &'a Case<'a>,
    pub finding: Finding,
    /// Or a sentence that says why the change must be made by hand.
    pub patches: Result<Vec<Patch<'a>>, String>,
}

/// The repairs, and how many HPAs have an error or a warning that none of them is for.
pub fn repairs<'a>(
    cases: &'a [Case<'a>],
    ignores: &[Ignore],
    expects_history: bool,
) -> (Vec<Repair<'a>>, usize) {
    let (mut repairs, mut others) = (Vec::new(), 0);
    for case in cases {
        let mut findings = case.findings();
        findings.retain(|finding| !ignores.iter().any(|ignore| ignore.covers(finding)));
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        let is_serious = |finding: &Finding| finding.severity > Severity::Info;
        let is_about_sidecars = |finding: &&Finding| {
            [Code::MissingRequest, Code::Diluted, Code::Inflated].contains(&finding.code)
                && is_serious(finding)
        };
        if let Some(owner) = &case.hpa.owner
            && findings.iter().all(|finding| finding.fix.change.is_none())
            && let Some(finding) = findings.iter().find(is_about_sidecars).cloned()
        {
            repairs.push(Repair {
                case,
                finding,
                patches: Err(format!("{owner} makes this HPA.")),
            });
            continue;
        }
        others += usize::from(findings.iter().any(|f| is_serious(f) && f.fix.change.is_none()));

        // Other metrics for a mere note would cost replicas and gain nothing.
        let chosen = findings.into_iter().find_map(|finding| {
            let change = finding.fix.change.clone()?;
            (is_serious(&finding) || !change.sidecars.is_empty()).then_some((finding, change))
        });
        let Some((finding, change)) = chosen else { continue };
        let is_a_guess = expects_history
            && !matches!(case.evidence, Evidence::Prometheus(_))
            && finding.severity < Severity::Error;
        let patches = match is_a_guess {
            true => {
                Err("Prometheus gave no history for it, which might have shown a better one."
                    .into())
            }
            false => case.patches(&change),
        };
        repairs.push(Repair { case, finding, patches });
    }
    (repairs, others)
}
