//! The report as one page, with no scripts and nothing to fetch. `maud` escapes all text.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use maud::{DOCTYPE, Html, html};

use super::fleet::{self, Table};
use super::text::{SAME_FIX, grouped};
use crate::api::Time;
use crate::audit::{Finding, Fix, Report, Severity};
use crate::cli::terminal;
use crate::words::count;

/// `place` is where the audit looked, and `omissions` are sentences on what it did not read.
pub fn page(report: &Report, place: &str, omissions: &[String], now: Time) -> Html {
    let by_hpa = report.findings.chunk_by(|a, b| (&a.namespace, &a.hpa) == (&b.namespace, &b.hpa));
    let most_starved = report.fleet.ranking.first().map_or(0, |hpa| hpa.impact.starved_minutes);
    let bars = report.fleet.ranking.iter();
    let bars =
        Vec::from_iter(bars.map(|hpa| hpa.impact.starved_minutes * 100 / most_starved.max(1)));
    let body = html! {
        header {
            h1 { "Autoscaling " (place) }
            p.lead { (headline(report)) }
            @for sentence in omissions { p.quiet { (sentence) } }
        }
        (cards(report))
        @if let Some(ranking) = fleet::ranking(&report.fleet) {
            h2 { "Where it hurts most" }
            p.quiet {
                (ranking.title) ". A minute is starved when a service needs more CPU than it "
                "has reserved, so that its users may wait. Reserved cores are what is paid for, used or not. "
                "“Sizes” gives the sidecars the CPU that they need, and “migration” makes the "
                "autoscaler go by the service alone."
            }
            (table(&ranking, &bars))
        } @else {
            p.quiet { "There is no history to price the findings by. --prometheus-url adds that." }
        }
        @if let Some(sidecars) = fleet::sidecars(&report.fleet) {
            h2 { (sidecars.title) }
            p.quiet { "One default of a mesh or an injector may be the cause in many workloads." }
            (table(&sidecars, &[]))
        }
        @if !report.findings.is_empty() { h2 { "Findings and fixes, for the engineers" } }
        @for findings in by_hpa { (details(findings)) }
    };
    frame(&format!("Autoscaling {place}"), body, now)
}

fn headline(report: &Report) -> String {
    let with = |severity| {
        let findings = report.findings.iter().filter(|f| f.severity == severity && f.hpa.is_some());
        HashSet::<_>::from_iter(findings.map(|finding| (&finding.namespace, &finding.hpa)))
    };
    let broken = with(Severity::Error);
    let wrong = with(Severity::Warning).difference(&broken).count();
    let is_cluster_wide = |f: &&Finding| f.hpa.is_none() && f.severity > Severity::Info;
    let cluster_wide = report.findings.iter().filter(is_cluster_wide);
    format!(
        "Of {} checked, {} cannot scale and {wrong} can scale but {} a warning.{}",
        count(report.hpas, "autoscaler"),
        broken.len(),
        if wrong == 1 { "has" } else { "have" },
        String::from_iter(cluster_wide.map(|finding| format!(" {}", finding.message))),
    )
}

fn cards(report: &Report) -> Html {
    let card = |figure: String, label: &str| {
        html! {
            div.card { strong { (figure) } span.quiet { (label) br; "now → after the fixes" } }
        }
    };
    html! {
        @if let Some(totals) = &report.fleet.totals {
            div.cards {
                (card(fleet::starved_minutes(&totals.impact), "starved minutes"))
                (card(fleet::reserved_cores(&totals.impact), "reserved cores"))
                @if let Some(cost) = &totals.cost { (card(fleet::monthly_cost(cost), "cost a month")) }
            }
        }
    }
}

/// `bars` are percentages, drawn under the first cell of each row.
fn table(table: &Table, bars: &[u64]) -> Html {
    html! {
        div.wide { table {
            tr { @for title in &table.header { th { (title) } } }
            @for (number, row) in table.rows.iter().enumerate() {
                tr { @for (column, cell) in row.iter().enumerate() {
                    td {
                        (cell)
                        @if let (0, Some(width @ 1..)) = (column, bars.get(number)) {
                            div.bar style={ "width: " (width) "%" } {}
                        }
                    }
                } }
            }
            @if let Some(total) = &table.total { tr.key { @for cell in total { td { (cell) } } } }
        } }
    }
}

/// The findings of one HPA, folded away.
fn details(findings: &[Finding]) -> Html {
    let name = findings[0].namespace.as_ref().zip(findings[0].hpa.as_ref());
    let name =
        name.map_or("The audit as a whole".into(), |(namespace, hpa)| format!("{namespace}/{hpa}"));
    html! {
        details {
            summary {
                (name)
                @for (group, _) in grouped(findings) { span.(group[0].severity) { (group[0].code) } }
            }
            @if let Some(deployer) = &findings[0].managed_by { p.quiet { "Managed by " (deployer) "." } }
            @for (group, is_repeat) in grouped(findings) { (finding(group, is_repeat, "")) }
        }
    }
}

pub fn finding(group: &[Finding], is_repeat: bool, already_said: &str) -> Html {
    let Finding { severity, code, arithmetic, fix, .. } = &group[0];
    html! {
        section.finding.(severity) {
            h3 { (severity) " " (code) }
            @for finding in group.iter().filter(|finding| finding.message != already_said) {
                @if let Some(location) = &finding.location { p.quiet { (location) } }
                p { (finding.message) }
            }
            @if let Some(arithmetic) = arithmetic { p.quiet { code { (arithmetic) } } }
            @if is_repeat {
                p { strong { "Fix: " } (SAME_FIX) }
            } @else {
                p { strong { "Fix: " } (fix.advice) }
                @if let Some(paste) = &fix.paste { pre { (paste.text()) } }
                @if let Some(command) = &fix.stopgap { p { (Fix::STOPGAP) } pre { (command) } }
            }
        }
    }
}

pub fn frame(title: &str, body: Html, now: Time) -> Html {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (Html::from_already_escaped_const(include_str!("page.css"))) }
            }
            body {
                (body)
                footer.quiet {
                    "sidecar-hpa " (env!("CARGO_PKG_VERSION")) ", " (now.format("%Y-%m-%d %H:%M"))
                    ". All times are UTC."
                }
            }
        }
    }
}

pub fn save(page: Html, path: &Path) -> Result<()> {
    std::fs::write(path, page.into_string())
        .with_context(|| format!("cannot write {}", path.display()))?;
    terminal::print_note(&format!("Wrote {}", path.display()));
    Ok(())
}
