//! An explanation for the terminal.

use anstyle::Style;

use super::series::{self, ChartSeries, axis_end, pattern_in_words};
use super::{evidence_in_words, migration_in_words, plot};
use crate::api::{Pattern, Verdict};
use crate::audit::{ContainerCpu, Explanation};
use crate::cli::audit::text::{findings, grouped};
use crate::cli::terminal::{BOLD, CYAN, DIM, GREEN, PLAIN, Page, RED, WIDTH, YELLOW};
use crate::words::count;

const SCATTER_COLUMNS: usize = 56;
const SCATTER_ROWS: usize = 6;

pub fn page(explanation: &Explanation) -> Page {
    let mut page = Page::default();
    let Explanation { namespace, hpa, .. } = explanation;
    page.line(0, &[(BOLD, &format!("{namespace}/{hpa}"))]);
    page.paragraph(0, PLAIN, &subtitle(explanation));

    containers(&mut page, explanation);
    arithmetic(&mut page, explanation);
    history(&mut page, explanation);
    replays(&mut page, explanation);
    verdict(&mut page, explanation);
    if let Some(migration) = &explanation.migration {
        heading(&mut page, "Since the migration");
        page.paragraph(2, PLAIN, &migration_in_words(migration, explanation.replicas).join(" "));
    }
    for (group, is_repeat) in grouped(&explanation.findings) {
        page.gap();
        findings(&mut page, group, is_repeat, "");
    }
    page
}

pub(super) fn subtitle(explanation: &Explanation) -> String {
    let Explanation { target, replicas, min_replicas, max_replicas, .. } = explanation;
    format!(
        "Scales {target} between {min_replicas} and {max_replicas}, now at {}.",
        count(replicas, "replica")
    )
}

/// Usage, request, limit, utilization and a remark, for each container and the whole pod.
pub(super) fn cpu_rows(
    explanation: &Explanation,
) -> Vec<(&ContainerCpu, [String; 4], &'static str)> {
    let cell =
        |value: Option<u64>, unit| value.map_or("-".into(), |value| format!("{value}{unit}"));
    let cells = |c: &ContainerCpu| {
        [cell(c.usage, "m"), cell(c.request, "m"), cell(c.limit, "m"), cell(c.utilization, "%")]
    };
    let has_sidecars = explanation.containers.len() > 1;
    let containers = explanation.containers.iter().map(|container| {
        let is_app = has_sidecars && explanation.app_container.as_ref() == Some(&container.name);
        (container, cells(container), if is_app { "what the app feels" } else { "" })
    });
    let remark = if explanation.scales_on_pod { "what the HPA reads" } else { "" };
    containers
        .chain(has_sidecars.then(|| (&explanation.pod, cells(&explanation.pod), remark)))
        .collect()
}

fn heading(page: &mut Page, text: &str) {
    page.gap();
    page.line(0, &[(BOLD, text)]);
}

fn containers(page: &mut Page, explanation: &Explanation) {
    let rows = cpu_rows(explanation);
    let Some(longest) = rows.iter().map(|(container, ..)| container.name.len()).max() else {
        return;
    };
    let width = longest.max(10);
    let columns = |[usage, request, limit, share]: [&str; 4]| {
        format!("{usage:>8}{request:>9}{limit:>8}{share:>12}")
    };
    page.gap();
    let header = columns(["usage", "request", "limit", "of request"]);
    page.line(0, &[(BOLD, &format!("{:1$}", "CPU per pod", width + 2)), (DIM, &header)]);
    for (container, cells, remark) in rows {
        let row =
            format!("{:width$}{}", container.name, columns(cells.each_ref().map(String::as_str)));
        match remark {
            "" => page.line(2, &[(PLAIN, &row)]),
            _ => page.line(2, &[(BOLD, &row), (CYAN, &format!("  ← {remark}"))]),
        }
    }
}

fn arithmetic(page: &mut Page, explanation: &Explanation) {
    heading(page, "How the HPA decides");
    for metric in &explanation.metrics {
        page.paragraph(2, CYAN, &metric.metric);
        metric.steps.iter().for_each(|step| page.paragraph(4, PLAIN, step));
    }
    page.paragraph(2, PLAIN, &explanation.decision.join(" "));
}

fn history(page: &mut Page, explanation: &Explanation) {
    let Some(span) = series::span(explanation) else { return };
    heading(page, &format!("CPU per pod over {span}"));
    let all: Vec<_> = series::cpu_over_time(explanation).map(|(_, series)| series).collect();
    sparklines(page, &all, "m", |series| series.range().1);

    for (sidecar, series) in series::against_app(explanation) {
        heading(page, &pattern_in_words(sidecar));
        let end = (
            axis_end(series.points.iter().map(|p| p.0).fold(0.0, f64::max)),
            axis_end(series.range().1),
        );
        let rows = plot::scatter(&series.points, end, SCATTER_COLUMNS, SCATTER_ROWS);
        for (number, row) in rows.iter().enumerate() {
            let axis = if number == 0 { format!("{}m ┤", end.1) } else { "│".into() };
            page.line(2, &[(DIM, &format!("{axis:>8}")), (CYAN, row)]);
        }
        let app =
            format!("{} {}m", explanation.app_container.as_deref().unwrap_or_default(), end.0);
        page.line(2, &[(DIM, &format!("{:>8}{}", "0 └", "─".repeat(SCATTER_COLUMNS)))]);
        page.line(10, &[(DIM, &format!("{app:>SCATTER_COLUMNS$}"))]);
    }
}

fn sparklines(page: &mut Page, all: &[ChartSeries], unit: &str, top: impl Fn(&ChartSeries) -> f64) {
    let width = all.iter().map(|series| series.name.len()).max().unwrap_or(0);
    let columns = WIDTH.saturating_sub(width + 18).max(10);
    for series in all {
        let (low, high) = series.range();
        let line = plot::sparkline(&series.points, top(series), columns);
        let (name, range) =
            (format!("{:width$}  ", series.name), format!("  {low:.0}-{high:.0}{unit}"));
        page.line(2, &[(PLAIN, &name), (CYAN, &line), (DIM, &range)]);
    }
}

fn replays(page: &mut Page, explanation: &Explanation) {
    if explanation.replays.is_empty() {
        return;
    }
    heading(page, "Replicas, with that load replayed");
    let all = series::replayed_replicas(explanation);
    let top = all.iter().map(|series| series.range().1).fold(0.0, f64::max);
    sparklines(page, &all, "", |_| top);
    heading(page, "The options, priced on that load");
    let row = |[name, starved, replicas, cores]: [&str; 4]| {
        format!("{name:19}{starved:>17}{replicas:>15}{cores:>12}")
    };
    page.line(2, &[(DIM, &row(["", "starved minutes", "replica-hours", "core-hours"]))]);
    for option in &explanation.options {
        let score = &option.score;
        let [starved, replicas, cores] =
            [score.starved_minutes, score.replica_hours, score.core_hours].map(|n| n.to_string());
        let row = row([&option.name, &starved, &replicas, &cores]);
        match option.is_best {
            true => page.line(2, &[(BOLD, &row), (CYAN, "  ← best")]),
            false => page.line(2, &[(PLAIN, &row)]),
        }
        page.paragraph(4, DIM, &option.metrics);
    }
}

fn verdict(page: &mut Page, explanation: &Explanation) {
    let style: Style = match explanation.verdict {
        Some(Verdict::MissingRequest) => RED,
        Some(Verdict::Diluted | Verdict::Inflated) => YELLOW,
        Some(Verdict::Proportional) => GREEN,
        Some(Verdict::Observing) | None => BOLD,
    };
    let name = explanation.verdict.map_or("none".into(), |verdict| verdict.to_string());
    page.gap();
    page.line(0, &[(BOLD, "Verdict: "), (style, &name)]);
    // A finding says the same, with the fix.
    if explanation.findings.iter().all(|finding| finding.code.to_string() != name) {
        page.paragraph(2, PLAIN, &explanation.message);
    }
    // With samples, each sidecar's pattern is the title of its chart.
    if explanation.samples.is_empty() {
        for sidecar in explanation.sidecars.iter().filter(|s| s.pattern != Pattern::Unknown) {
            page.paragraph(2, PLAIN, &format!("{}.", pattern_in_words(sidecar)));
        }
    }
    explanation.not_sized.iter().for_each(|sentence| page.paragraph(2, PLAIN, sentence));
    page.paragraph(2, DIM, &evidence_in_words(explanation.evidence));
}
