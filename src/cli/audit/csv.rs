//! The report for a spreadsheet: a row for each finding, and one for each measured HPA without any.

use std::collections::HashSet;

use anyhow::Result;

use crate::audit::{Finding, Impact, Report};

const TEXT_COLUMNS: [&str; 10] = [
    "namespace",
    "hpa",
    "severity",
    "code",
    "container",
    "message",
    "fix",
    "managedBy",
    "file",
    "line",
];
const NUMBER_COLUMNS: [&str; 6] = [
    "starvedMinutes",
    "starvedMinutesAfter",
    "coreHours",
    "coreHoursAfter",
    "monthlyCost",
    "monthlyCostAfter",
];

pub fn table(report: &Report, core_price: Option<f64>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(TEXT_COLUMNS.iter().chain(&NUMBER_COLUMNS))?;
    // An HPA's figures stand in its first row only, so that a column sums to the total.
    let mut counted = HashSet::new();
    for finding in &report.findings {
        let is_first = counted.insert((finding.namespace.as_deref(), finding.hpa.as_deref()));
        let impact = if is_first { finding.impact } else { None };
        writer.write_record(
            text_cells(finding).into_iter().chain(number_cells(impact, core_price)),
        )?;
    }
    for ranked in &report.fleet.ranking {
        if counted.insert((Some(&ranked.namespace), Some(&ranked.hpa))) {
            let mut text = <[String; TEXT_COLUMNS.len()]>::default();
            (text[0], text[1]) = (as_text(&ranked.namespace), as_text(&ranked.hpa));
            writer.write_record(
                text.into_iter().chain(number_cells(Some(ranked.impact), core_price)),
            )?;
        }
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn text_cells(finding: &Finding) -> [String; TEXT_COLUMNS.len()] {
    let optional = |text: Option<&str>| as_text(text.unwrap_or_default());
    let location = finding.location.as_ref();
    [
        optional(finding.namespace.as_deref()),
        optional(finding.hpa.as_deref()),
        finding.severity.to_string(),
        finding.code.to_string(),
        optional(finding.container.as_deref()),
        as_text(&finding.message),
        as_text(&finding.fix.to_string()),
        finding.managed_by.as_ref().map(ToString::to_string).unwrap_or_default(),
        optional(location.map(|location| &*location.file)),
        location.map(|location| location.line.to_string()).unwrap_or_default(),
    ]
}

fn number_cells(impact: Option<Impact>, core_price: Option<f64>) -> [String; NUMBER_COLUMNS.len()] {
    let Some(impact) = impact else { return Default::default() };
    let cost = core_price.map(|price| impact.cost(price));
    let decimal = |number: Option<f64>| number.map(|n| format!("{n:.2}")).unwrap_or_default();
    [
        impact.starved_minutes.to_string(),
        impact.starved_minutes_after.to_string(),
        decimal(Some(impact.core_hours)),
        decimal(Some(impact.core_hours_after)),
        decimal(cost.map(|cost| cost.monthly_cost)),
        decimal(cost.map(|cost| cost.monthly_cost_after)),
    ]
}

/// A spreadsheet would run `=…` as a formula, and read `007` or `3-1` as a number or a date. A
/// leading apostrophe keeps it from both.
fn as_text(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    let is_number = text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || ".-eE".contains(c));
    if is_formula || is_number { format!("'{text}") } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_and_numbers_stay_text() {
        for text in ["=1+1", " +x", "-2", "@sum", "\tx", "007", "1e3", "3-1"] {
            assert_eq!(as_text(text), format!("'{text}"));
        }
        for text in ["", "web", "2 pods are Pending", "3scale"] {
            assert_eq!(as_text(text), text);
        }
    }
}
