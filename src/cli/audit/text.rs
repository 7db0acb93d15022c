//! Findings for people.

use std::path::Path;
use std::sync::Arc;

use anstyle::Style;

use crate::audit::{Finding, Location, Report, Severity};
use crate::cli::omissions;
use crate::cli::source::Input;
use crate::cli::terminal::{BLUE, BOLD, CYAN, DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::words::{count, list};

pub fn report(report: &Report, input: &Input) -> Page {
    let mut page = Page::default();
    for group in grouped(&report.findings) {
        let subject = group[0].namespace.as_ref().zip(group[0].hpa.as_ref());
        let subject = subject.map(|(namespace, hpa)| format!("  {namespace}/{hpa}"));
        findings(&mut page, 0, group, &subject.unwrap_or_default());
        page.gap();
    }
    for sentence in omissions::sentences(&input.skipped) {
        page.paragraph(0, PLAIN, &sentence);
        page.gap();
    }
    summary(&mut page, report, input);
    page
}

/// Runs of findings that one fix mends.
pub fn grouped(findings: &[Finding]) -> impl Iterator<Item = &[Finding]> {
    findings.chunk_by(|a, b| {
        (&a.namespace, &a.hpa, a.code, &a.fix) == (&b.namespace, &b.hpa, b.code, &b.fix)
    })
}

pub fn findings(page: &mut Page, indent: usize, group: &[Finding], subject: &str) {
    let Finding { severity, code, arithmetic, fix, .. } = &group[0];
    page.line(indent, &[(style(*severity), &format!("{severity} {code}")), (BOLD, subject)]);
    for finding in group {
        if let Some(location) = &finding.location {
            page.line(indent + 2, &[(DIM, &place(location, &finding.environments))]);
        }
        page.paragraph(indent + 2, PLAIN, &finding.message);
    }
    if let Some(arithmetic) = arithmetic {
        page.paragraph(indent + 4, DIM, arithmetic);
    }
    page.paragraph(indent + 2, PLAIN, &format!("Fix: {}", fix.advice));
    for line in fix.paste.iter().flat_map(|paste| paste.text().lines()) {
        page.line(indent + 4, &[(CYAN, line)]);
    }
}

/// A file in the one chart or overlay that it was found in speaks for itself.
fn place(location: &Location, environments: &[Arc<str>]) -> String {
    match environments {
        [] => location.to_string(),
        [only] if &**only == "." || Path::new(&*location.file).starts_with(&**only) => {
            location.to_string()
        }
        environments => format!("{location}, as rendered in {}", list(environments)),
    }
}

fn style(severity: Severity) -> Style {
    match severity {
        Severity::Error => RED,
        Severity::Warning => YELLOW,
        Severity::Info => BLUE,
    }
}

fn summary(page: &mut Page, report: &Report, input: &Input) {
    let Input { place, errors, skipped, .. } = input;
    if report.hpas == 0 {
        let hint =
            if place.starts_with("in namespace") { " Use -A for every namespace." } else { "" };
        if errors.is_empty() && skipped.is_empty() {
            page.paragraph(0, PLAIN, &format!("There is no HPA {place}.{hint}"));
        }
        return;
    }
    let mut parts = Vec::new();
    for (severity, noun) in
        [(Severity::Error, "error"), (Severity::Warning, "warning"), (Severity::Info, "note")]
    {
        let number = report.findings.iter().filter(|finding| finding.severity == severity).count();
        parts.extend((number > 0).then(|| (style(severity), count(number, noun))));
    }
    parts.extend((report.ignored > 0).then(|| (PLAIN, format!("{} ignored", report.ignored))));
    if parts.is_empty() {
        let none = if report.in_base.is_some() { "no new findings" } else { "no findings" };
        parts.push((if skipped.is_empty() { GREEN } else { PLAIN }, none.into()));
    }
    if let Some(old @ 1..) = report.in_base {
        parts.push((PLAIN, format!("{old} already in the base")));
    }
    let checked = format!("Checked {}: ", count(report.hpas, "HPA"));
    let spans =
        parts.iter().flat_map(|(style, text)| [(PLAIN, ", "), (*style, text.as_str())]).skip(1);
    // A fault of the cluster as a whole may well be stopping the others.
    let is_cluster_sound =
        report.findings.iter().all(|f| f.hpa.is_some() || f.severity == Severity::Info);
    let end: String = match report.fine {
        fine if fine == 0 || fine == report.hpas || !is_cluster_sound => ".".into(),
        1 => ". 1 HPA is fine.".into(),
        fine => format!(". {fine} HPAs are fine."),
    };
    let mut line = vec![(PLAIN, checked.as_str())];
    line.extend(spans);
    line.push((PLAIN, &end));
    page.line(0, &line);
}
