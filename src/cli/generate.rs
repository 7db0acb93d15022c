//! `generate`.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::Result;
use clap::ValueEnum;
use kube::Resource;
use serde_json::{Value, json};

use super::source::SourceArgs;
use super::{omissions, terminal};
use crate::api::{SidecarAwareAutoscaling, TargetRef};
use crate::audit::Case;
use crate::plan::Problem;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sidecar-hpa generate -A | kubectl apply -f -")]
pub struct Args {
    /// Whether the operator only reports, or also changes the HPAs
    #[arg(long, ignore_case = true, default_value = "Recommend")]
    mode: ModeFlag,

    /// The form of the objects
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,

    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, ValueEnum, serde::Serialize)]
#[value(rename_all = "PascalCase")]
enum ModeFlag {
    Recommend,
    Repair,
    Apply,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let input = args.source.read(&args.source.files.config()?).await?;
    let mut targets = HashSet::new();
    let objects: Vec<_> = (input.cases(chrono::Utc::now()))
        .filter(|case| case.shape.containers.len() > 1 && !case.has_our_object())
        .filter(|case| targets.insert((&case.hpa.id.namespace, &case.hpa.target)))
        .filter_map(|case| object(&case, args.mode))
        .collect();
    if objects.is_empty() {
        let place = &input.place;
        terminal::print_note(&format!(
            "No HPA {place} has sidecars and lacks a SidecarAwareAutoscaling."
        ));
    }
    match args.output {
        Format::Json => {
            terminal::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?
        }
        Format::Yaml => terminal::print(&serde_saphyr::to_string_multiple(&objects)?)?,
    }
    omissions::print_skipped(&input);
    Ok(omissions::failure(&input).unwrap_or(ExitCode::SUCCESS))
}

/// Leaves out what has a default, as a person would.
fn object(case: &Case, mode: ModeFlag) -> Option<Value> {
    let (id, kind) = (&case.hpa.id, case.snapshot.workload.as_ref()?.kind);
    if let Err(problem @ Problem::AmbiguousAppContainer { .. }) = &case.advice {
        terminal::print_note(&format!("{}/{}: {problem}.", id.namespace, id.name));
    }
    let mut target = json!({"name": case.hpa.target.name});
    if kind.name() != TargetRef::default().kind {
        (target["apiVersion"], target["kind"]) = (kind.api_version().into(), kind.name().into());
    }
    Some(json!({
        "apiVersion": SidecarAwareAutoscaling::api_version(&()),
        "kind": SidecarAwareAutoscaling::kind(&()),
        "metadata": {"name": id.name, "namespace": id.namespace},
        "spec": {"targetRef": target, "mode": mode},
    }))
}
