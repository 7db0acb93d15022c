//! Findings for people.

use std::path::Path;
use std::sync::Arc;

use anstyle::Style;

use super::fleet::{self, Table};
use crate::audit::{Finding, Fix, Fleet, Location, Report, Severity};
use crate::cli::omissions;
use crate::cli::source::Input;
use crate::cli::terminal::{BLUE, BOLD, CYAN, DIM, GREEN, PLAIN, Page, RED, YELLOW};
use crate::words::{count, list};

pub const SAME_FIX: &str = "The change above mends this too.";
/// The rows of a table that the terminal shows. The page and the other formats have them all.
const MOST_ROWS: usize = 10;

pub fn report(report: &Report, input: &Input) -> Page {
    let mut page = Page::default();
    for (group, is_repeat) in grouped(&report.findings) {
        let subject = group[0].namespace.as_ref().zip(group[0].hpa.as_ref());
        let subject = subject.map(|(namespace, hpa)| format!("  {namespace}/{hpa}"));
        findings(&mut page, group, is_repeat, &subject.unwrap_or_default());
        page.gap();
    }
    if !report.findings.is_empty() || report.fleet.totals.is_some() {
        fleet(&mut page, &report.fleet);
    }
    for sentence in omissions::sentences(&input.skipped) {
        page.paragraph(0, PLAIN, &sentence);
        page.gap();
    }
    summary(&mut page, report, input);
    page
}

/// Runs of findings that one fix mends, and whether an earlier run of the HPA has shown that fix.
pub fn grouped(findings: &[Finding]) -> impl Iterator<Item = (&[Finding], bool)> {
    let by_hpa = findings.chunk_by(|a, b| (&a.namespace, &a.hpa) == (&b.namespace, &b.hpa));
    by_hpa.flat_map(|findings| {
        let mut shown = Vec::new();
        findings.chunk_by(|a, b| (a.code, a.severity, &a.fix) == (b.code, b.severity, &b.fix)).map(
            move |group| {
                let fix = &group[0].fix;
                let is_repeat = fix.paste.is_some() && shown.contains(&fix);
                shown.push(fix);
                (group, is_repeat)
            },
        )
    })
}

pub fn findings(page: &mut Page, group: &[Finding], is_repeat: bool, subject: &str) {
    let Finding { severity, code, arithmetic, fix, managed_by, .. } = &group[0];
    let deployer =
        managed_by.as_ref().map(|deployer| format!("  ({deployer})")).unwrap_or_default();
    let title = format!("{severity} {code}");
    page.line(0, &[(style(*severity), &title), (BOLD, subject), (DIM, &deployer)]);
    for finding in group {
        if let Some(location) = &finding.location {
            page.line(2, &[(DIM, &place(location, &finding.environments))]);
        }
        page.paragraph(2, PLAIN, &finding.message);
    }
    if let Some(arithmetic) = arithmetic {
        page.paragraph(4, DIM, arithmetic);
    }
    if is_repeat {
        return page.paragraph(2, PLAIN, &format!("Fix: {SAME_FIX}"));
    }
    page.paragraph(2, PLAIN, &format!("Fix: {}", fix.advice));
    let paste =
        |page: &mut Page, text: &str| text.lines().for_each(|line| page.line(4, &[(CYAN, line)]));
    if let Some(text) = &fix.paste {
        paste(page, text.text());
    }
    if let Some(command) = &fix.stopgap {
        page.paragraph(2, PLAIN, Fix::STOPGAP);
        paste(page, command);
    }
}

fn fleet(page: &mut Page, fleet: &Fleet) {
    if let Some(ranking) = fleet::ranking(fleet) {
        table(page, &ranking);
        if let Some(cost) = fleet.totals.as_ref().and_then(|totals| totals.cost.as_ref()) {
            page.paragraph(
                2,
                PLAIN,
                &format!("Those cores cost {} a month.", fleet::monthly_cost(cost)),
            );
        }
        page.gap();
    }
    if let Some(sidecars) = fleet::sidecars(fleet) {
        table(page, &sidecars);
        page.gap();
    }
}

/// Names and words stand to the left, and figures to the right.
fn table(page: &mut Page, table: &Table) {
    let header = Vec::from_iter(table.header.iter().map(|title| title.to_string()));
    let (shown, hidden) = table.rows.split_at(table.rows.len().min(MOST_ROWS));
    let columns = Vec::from_iter((0..header.len()).map(|column| {
        let cells = shown.iter().chain([&header]).chain(&table.total).map(|row| &row[column]);
        let is_figure =
            column > 0 && shown.iter().all(|row| row[column].starts_with(char::is_numeric));
        (cells.map(|cell| cell.chars().count()).max().unwrap_or(0), is_figure)
    }));
    let line = |page: &mut Page, style, row: &[String]| {
        let cells = row.iter().zip(&columns).map(|(cell, &(width, is_figure))| match is_figure {
            true => format!("{cell:>width$}"),
            false => format!("{cell:width$}"),
        });
        page.line(2, &[(style, Vec::from_iter(cells).join("  ").trim_end())]);
    };
    page.paragraph(0, BOLD, &table.title);
    line(page, DIM, &header);
    shown.iter().for_each(|row| line(page, PLAIN, row));
    if !hidden.is_empty() {
        page.line(2, &[(DIM, &format!("and {} more, which --html lists", hidden.len()))]);
    }
    table.total.iter().for_each(|total| line(page, BOLD, total));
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
