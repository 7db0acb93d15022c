//! `audit`.

mod csv;
mod fleet;
pub(super) mod html;
mod sarif;
pub(super) mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::Serialize;

use super::backfill::backfill;
use super::config::{Config, Exclude, Threshold};
use super::source::{Input, SourceArgs};
use super::{omissions, terminal};
use crate::audit::{Ignore, Report, Severity, audit};
use crate::cluster::prometheus::{Prometheus, PrometheusArgs};
use crate::manifests;
use crate::model::Selector;

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 nothing at or above --fail-on, 1 findings, 2 could not run.

Examples:
  sidecar-hpa audit -A
  sidecar-hpa audit -A --prometheus-url URL --core-price 0.04 --html fleet.html
  sidecar-hpa audit -f .
  sidecar-hpa audit -f . --base ../main --values prod.yaml
  sidecar-hpa audit -f deploy/ --assume-sidecar istio-proxy=100m -o sarif")]
pub struct Args {
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Also write the report as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Check only the HPAs that have these labels, or whose workload has them
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,

    /// What one reserved core costs for an hour, to give the cost of a month
    #[arg(long, value_name = "PRICE", value_parser = price)]
    core_price: Option<f64>,

    /// The lowest severity that makes the exit status 1 [default: warning]
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Threshold>,

    /// Leave a code out, everywhere or for one HPA
    #[arg(long, value_name = "CODE[:NS/NAME]", value_delimiter = ',')]
    ignore: Vec<Ignore>,

    #[command(flatten)]
    source: SourceArgs,

    /// The input before a change: report only what the change brings
    #[arg(long, value_name = "PATH", requires = "files", help_heading = "Manifests")]
    base: Option<PathBuf>,

    #[command(flatten, next_help_heading = "History")]
    prometheus: PrometheusArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
    Sarif,
    Csv,
}

fn price(text: &str) -> Result<f64, &'static str> {
    let price = text.parse().ok().filter(|price: &f64| price.is_finite() && *price >= 0.0);
    price.ok_or("expected a number such as 0.04, without a currency")
}

/// The report as JSON and YAML have it.
#[derive(Serialize)]
struct ReportDocument<'a> {
    #[serde(flatten)]
    report: &'a Report,
    errors: &'a [manifests::Error],
    skipped: &'a [manifests::SkippedPart],
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let prometheus = Prometheus::new(&args.prometheus)?;
    let mut config = args.source.files.config()?;
    let mut base = match &args.base {
        Some(path) => Some(args.source.read_base(&config, path).await?),
        None => None,
    };
    // CI often checks the base out inside the working folder.
    config.exclude.extend(args.base.as_deref().and_then(Exclude::exactly));
    let mut input = args.source.read(&config).await?;
    let ignores = ignores(&args, &config, &input)?;

    if let Some(selector) = &args.selector {
        input.views.iter_mut().for_each(|view| view.label_selector = Some(selector.clone()));
        input.place += &format!(" with the labels {selector}");
    }

    let now = chrono::Utc::now();
    if let Some(prometheus) = &prometheus {
        for view in input.views.iter_mut().chain(base.iter_mut().flatten()) {
            backfill(view, prometheus, now).await;
        }
    }
    let mut report = audit(&input.views, base.as_deref(), &ignores, now);
    if let Some(price) = args.core_price {
        report.fleet.set_core_price(price);
        if report.fleet.totals.is_none() {
            terminal::print_note(
                "--core-price has nothing to price without a history from --prometheus-url.",
            );
        }
    }
    let document =
        ReportDocument { report: &report, errors: &input.errors, skipped: &input.skipped };
    match args.output {
        Format::Text => text::report(&report, &input).print()?,
        Format::Json => terminal::print_json(&document)?,
        Format::Yaml => terminal::print_yaml(&document)?,
        Format::Sarif => terminal::print_json(&sarif::log(&report, &input))?,
        Format::Csv => terminal::print(&csv::table(&report, args.core_price)?)?,
    }
    if let Some(path) = &args.html {
        let errors = input.errors.iter().map(|error| format!("Not read: {error}."));
        let omissions =
            Vec::from_iter(omissions::sentences(&input.skipped).into_iter().chain(errors));
        html::save(html::page(&report, &input.place, &omissions, now), path)?;
    }

    // What was skipped weighs as much as a note.
    let worst = report.worst().or((!input.skipped.is_empty()).then_some(Severity::Info));
    let fails = match args.fail_on.or(config.fail_on).unwrap_or_default() {
        Threshold::Error => worst >= Some(Severity::Error),
        Threshold::Warning => worst >= Some(Severity::Warning),
        Threshold::Info => worst.is_some(),
        Threshold::Never => false,
    };
    Ok(omissions::failure(&input).unwrap_or(u8::from(fails).into()))
}

/// One that names no HPA of the input is misspelt or out of date.
fn ignores(args: &Args, config: &Config, input: &Input) -> Result<Vec<Ignore>> {
    let configured = if args.source.files.reads_all_of_config() { &config.ignore[..] } else { &[] };
    for ignore in args.ignore.iter().chain(configured) {
        let Some((namespace, name)) = ignore.hpa() else { continue };
        let mut namespaces = input.views.iter().filter_map(|s| s.inventory.namespace(namespace));
        // With errors in the input, those are the likelier cause, and the audit fails on them.
        if !namespaces.any(|objects| objects.hpa(name).is_some()) && input.errors.is_empty() {
            bail!("--ignore can match nothing: there is no HPA {namespace}/{name} {}", input.place);
        }
    }
    Ok([&config.ignore[..], &args.ignore].concat())
}
