//! An explanation as one page. `maud` escapes all text.

use maud::{Html, html};

use super::series::{self, pattern_in_words};
use super::text::{cpu_rows, subtitle};
use super::{evidence_in_words, migration_in_words, svg};
use crate::api::Time;
use crate::audit::Explanation;
use crate::cli::audit::html::{finding, frame};
use crate::cli::audit::text::grouped;

pub fn page(explanation: &Explanation, now: Time) -> Html {
    let name = format!("{}/{}", explanation.namespace, explanation.hpa);
    let verdict = explanation.verdict.map_or("No verdict".into(), |verdict| verdict.to_string());
    let body = html! {
        header {
            h1 { (name) span.badge.(verdict) { (verdict) } }
            p.lead { (explanation.message) }
            p.quiet { (subtitle(explanation)) " " (evidence_in_words(explanation.evidence)) }
        }
        @if let Some(migration) = &explanation.migration {
            h2 { "Since the migration" }
            @for sentence in migration_in_words(migration, explanation.replicas) { p { (sentence) } }
        }
        @for (group, is_repeat) in grouped(&explanation.findings) {
            (finding(group, is_repeat, &explanation.message))
        }
        div.columns { (containers(explanation)) (arithmetic(explanation)) }
        @if !explanation.replays.is_empty() { (replays(explanation)) }
        @for sentence in &explanation.not_sized { p.quiet { (sentence) } }
        (history(explanation))
    };
    frame(&format!("{name}: {verdict}"), body, now)
}

fn containers(explanation: &Explanation) -> Html {
    html! {
        section {
            h2 { "CPU per pod now" }
            table {
                tr { th {} th { "usage" } th { "request" } th { "limit" } th { "of request" } }
                @for (container, cells, remark) in cpu_rows(explanation) {
                    tr.key[!remark.is_empty()] {
                        td { (container.name) @if !remark.is_empty() { small { (remark) } } }
                        @for cell in cells { td { (cell) } }
                    }
                }
            }
        }
    }
}

fn arithmetic(explanation: &Explanation) -> Html {
    html! {
        section {
            h2 { "How the HPA decides" }
            @for metric in &explanation.metrics {
                h3 { (metric.metric) }
                ul { @for step in &metric.steps { li { (step) } } }
            }
            p { (explanation.decision.join(" ")) }
        }
    }
}

fn replays(explanation: &Explanation) -> Html {
    html! {
        @if let Some(span) = series::span(explanation) {
            section {
                h2 { "Replicas, with the load of " (span) " replayed" }
                (svg::timeline("Replayed replicas", &series::replayed_replicas(explanation), &[], "", 3))
                p.quiet {
                    @for (number, run) in explanation.replays.iter().enumerate() {
                        span.swatch.(svg::colour(3 + number)) {} (run.name) " \u{2003}"
                    }
                }
                table {
                    tr {
                        th { "option" } th { "metrics" } th { "starved minutes" }
                        th { "replica-hours" } th { "reserved core-hours" }
                    }
                    @for option in &explanation.options {
                        tr.key[option.is_best] {
                            td { (option.name) @if option.is_best { small { "best" } } }
                            td { (option.metrics) } td { (option.score.starved_minutes) }
                            td { (option.score.replica_hours) } td { (option.score.core_hours) }
                        }
                    }
                }
                p.quiet {
                    "A minute is starved when the app needs more than its request, or a sidecar "
                    "more than its limit. The replay simulates the CPU metrics only."
                }
            }
        }
    }
}

fn history(explanation: &Explanation) -> Html {
    let app = explanation.app_container.as_deref().unwrap_or_default();
    let colour =
        |name: &str| explanation.containers.iter().position(|c| c.name == name).unwrap_or(0);
    html! {
        @if let Some(span) = series::span(explanation) {
            section {
                h2 { "CPU per pod over " (span) }
                @for (container, series) in series::cpu_over_time(explanation) {
                    @let levels = [("request", container.request), ("limit", container.limit)];
                    @let levels = Vec::from_iter(levels.iter().filter_map(|&(name, cpu)| Some((name, cpu? as f64))));
                    figure {
                        figcaption { (container.name) }
                        (svg::timeline(&container.name, &[series], &levels, "m", colour(&container.name)))
                    }
                }
            }
            @if !explanation.sidecars.is_empty() {
                h2 { "Each sidecar against " (app) }
                div.columns {
                    @for (sidecar, series) in series::against_app(explanation) {
                        @let title = pattern_in_words(sidecar);
                        figure {
                            figcaption { (title) }
                            (svg::scatter(&title, &series, colour(&sidecar.name)))
                            p.quiet.axis { "CPU of " (app) " per pod" }
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Sample;
    use crate::manifests::{ApplyContext, Reader};

    #[test]
    fn names_stay_text() {
        let name = "<script>'\"";
        let manifests = include_str!("../../../tests/fixtures/manifests/shop.yaml");
        let mut reader = Reader::default();
        reader.read_text("", &manifests.replace("name: envoy", &format!("name: {name}-sidecar")));
        let (mut view, now) = (reader.finish(&ApplyContext::default()).0, Time::UNIX_EPOCH);
        let sample =
            Sample { at: now, pods: 1, app: 1.0, sidecars: vec![(format!("{name}-sidecar"), 1.0)] };

        let hpa = view.cases(now).next().unwrap().hpa.clone();
        view.surroundings_mut(&hpa.id.namespace).samples.insert(hpa.target, vec![sample]);

        let page = page(&view.cases(now).next().unwrap().explain(), now).into_string();
        assert!(page.contains(r#"aria-label="&lt;script&gt;'&quot;-sidecar""#), "{page}");
        assert!(!page.contains("<script") && !page.contains("NaN"));
    }
}
