//! `audit`.

mod sarif;
pub(super) mod text;

use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::backfill::backfill;
use super::source::Source;
use super::{COULD_NOT_RUN, terminal};
use crate::audit::{Ignore, Report, Severity, audit};
use crate::cluster::prometheus::{Prometheus, PrometheusArgs};
use crate::manifests;

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 nothing at or above --fail-on, 1 findings, 2 could not run.

Examples:
  sidecar-hpa audit -A
  helm template ./chart | sidecar-hpa audit -f -
  sidecar-hpa audit -f deploy/ --assume-sidecar istio-proxy=100m -o sarif")]
pub struct Args {
    #[command(flatten)]
    source: Source,

    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// The lowest severity that makes the exit status 1
    #[arg(long, value_name = "SEVERITY", default_value = "warning")]
    fail_on: Threshold,

    /// Leave a code out, everywhere or for one HPA
    #[arg(long, value_name = "CODE[:NS/NAME]", value_delimiter = ',')]
    ignore: Vec<Ignore>,

    #[command(flatten, next_help_heading = "History")]
    prometheus: PrometheusArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
    Sarif,
}

#[derive(Clone, Copy, ValueEnum)]
enum Threshold {
    Error,
    Warning,
    Info,
    Never,
}

/// The report as JSON and YAML have it.
#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    errors: &'a [manifests::Error],
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let prometheus = Prometheus::new(&args.prometheus)?;
    let mut reading = args.source.read().await?;
    let now = chrono::Utc::now();
    if let Some(prometheus) = &prometheus {
        backfill(&mut reading.survey, prometheus, now).await;
    }
    let report = audit(&reading.survey, &args.ignore, now);
    let errors = &reading.errors;
    match args.output {
        Format::Text => text::report(&report, &reading).print()?,
        Format::Json => terminal::print_json(&Document { report: &report, errors })?,
        Format::Yaml => terminal::print_yaml(&Document { report: &report, errors })?,
        Format::Sarif => terminal::print_json(&sarif::log(&report, errors))?,
    }

    if reading.report_errors() {
        return Ok(COULD_NOT_RUN.into());
    }
    let fails = report.worst().is_some_and(|worst| match args.fail_on {
        Threshold::Error => worst >= Severity::Error,
        Threshold::Warning => worst >= Severity::Warning,
        Threshold::Info => true,
        Threshold::Never => false,
    });
    Ok(u8::from(fails).into())
}
