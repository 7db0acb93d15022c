//! `explain`.

mod html;
mod plot;
mod series;
mod svg;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use clap::ValueEnum;

use super::backfill::past_of;
use super::source::read_cluster;
use super::{Connection, Scope, terminal};
use crate::audit::{Evidence, Gap, MigrationEffect, RoundedScore};
use crate::cluster::prometheus::{Prometheus, PrometheusArgs};
use crate::model::{Hpa, WorkloadKind};
use crate::words::count;

#[derive(clap::Args)]
pub struct Args {
    /// An HPA or its workload: web, hpa/web, deploy/web, sts/web
    name: String,

    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    #[command(flatten)]
    connection: Connection,

    /// The form of the explanation
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Also write it as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten, next_help_heading = "History")]
    prometheus: PrometheusArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let prometheus = Prometheus::new(&args.prometheus)?;
    let scope = Scope { namespace: args.namespace, all_namespaces: false };
    let reading = read_cluster(&args.connection, &scope).await?;
    let (mut view, now) = (reading.view, chrono::Utc::now());
    let hpas: Vec<_> = view.inventory.namespaces().flat_map(|(_, all)| all.hpas()).collect();
    let unread = view.gaps.iter().find_map(|gap| match gap {
        Gap::Unreadable { object, cause, .. } if object.name == args.name => Some((object, cause)),
        _ => None,
    });
    let hpa = find(&hpas, &args.name, &reading.place).map_err(|error| match unread {
        Some((object, cause)) => anyhow!("{object} cannot be read: {cause}"),
        None => error,
    })?;

    let (namespace, name) = (&hpa.id.namespace, &hpa.id.name);
    if let (Some(prometheus), Some(case)) = (&prometheus, view.case(namespace, name, now)) {
        let _spinner = terminal::progress("Asking Prometheus", None);
        match past_of(&case, prometheus, now).await {
            Some(Ok((samples, history))) => {
                let surroundings = view.surroundings_mut(namespace);
                surroundings.histories.insert(hpa.target.clone(), history);
                surroundings.samples.insert(hpa.target.clone(), samples);
            }
            Some(Err(error)) => {
                view.gaps.push(Gap::Prometheus { workloads: 1, cause: error.to_string() })
            }
            None => {}
        }
    }
    let explanation = view.case(namespace, name, now).context("the HPA is gone")?.explain();
    match args.output {
        Format::Text => text::page(&explanation).print()?,
        Format::Json => terminal::print_json(&explanation)?,
        Format::Yaml => terminal::print_yaml(&explanation)?,
    }
    if let Some(path) = args.html {
        super::audit::html::save(html::page(&explanation, now), &path)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// An HPA's own name goes before its workload's.
fn find(hpas: &[&Arc<Hpa>], wanted: &str, place: &str) -> Result<Arc<Hpa>> {
    let (kind, name) =
        wanted.split_once('/').map_or((None, wanted), |(kind, name)| (Some(kind), name));
    let kind = kind.map(full_kind);
    let is_kind = |other: &str| kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(other));
    let named = hpas.iter().find(|hpa| hpa.id.name == name && is_kind("HorizontalPodAutoscaler"));
    let scaling: Vec<_> =
        hpas.iter().filter(|hpa| hpa.target.name == name && is_kind(&hpa.target.kind)).collect();
    let names = |hpas: &mut dyn Iterator<Item = &&Arc<Hpa>>| {
        Vec::from_iter(hpas.take(10).map(|hpa| hpa.id.name.clone())).join(", ")
    };
    match (named, scaling.as_slice()) {
        (Some(hpa), _) | (None, &[hpa]) => Ok(Arc::clone(hpa)),
        (None, []) if hpas.is_empty() => bail!("there is no HPA {place}; choose another with -n"),
        (None, []) => bail!(
            "no HPA {place} is named {wanted} or scales it\nIt has {}: {}",
            count(hpas.len(), "HPA"),
            names(&mut hpas.iter()),
        ),
        (None, several) => bail!(
            "several HPAs scale {wanted}; name one of {}",
            names(&mut several.iter().copied())
        ),
    }
}

/// Takes kubectl's spellings: `deploy`, `deployments`, `deployment.apps`.
fn full_kind(kind: &str) -> String {
    let kind = kind.split('.').next().unwrap_or(kind).to_lowercase();
    match WorkloadKind::ALL.into_iter().find(|known| known.short_name() == kind) {
        Some(known) => known.name(),
        None if kind == "hpa" => "HorizontalPodAutoscaler",
        None => kind.trim_end_matches('s'),
    }
    .into()
}

fn migration_in_words(migration: &MigrationEffect, replicas: u32) -> Vec<String> {
    let when = migration.time.map(|time| time.format(" on %Y-%m-%d at %H:%M UTC").to_string());
    let effect = match migration.replicas_before.zip(migration.replicas_after) {
        Some((before, after)) => {
            format!(", which took it from {before} to {}", count(after, "replica"))
        }
        None => String::new(),
    };
    let declared = &migration.declared_metrics;
    let mut sentences =
        vec![format!("The operator migrated this HPA{}{effect}.", when.unwrap_or_default())];
    sentences.push(match migration.declared_replicas {
        Some(asked) => format!(
            "At the present load the declared metrics ({declared}) would ask for {}, where {replicas} run.",
            count(asked, "replica"),
        ),
        None => format!("The declared metrics ({declared}) would give no reading now."),
    });
    let score = |score: &RoundedScore| {
        format!(
            "{} on {}",
            count(score.starved_minutes, "starved minute"),
            count(score.core_hours, "reserved core-hour")
        )
    };
    sentences.extend(migration.since.as_ref().map(|since| {
        format!(
            "Since then it has had {}. The declared metrics would have given {}.",
            score(&since.actual),
            score(&since.declared),
        )
    }));
    sentences
}

/// What the verdict rests on, and how to give it more.
fn evidence_in_words(evidence: Evidence) -> String {
    let more = "--prometheus-url adds a week of history, charts and a replay";
    match evidence {
        Evidence::Requests => format!("From requests alone; {more}."),
        Evidence::CurrentUsage => format!("From one sample of current usage; {more}."),
        Evidence::Status(samples) => format!(
            "From {samples} samples that the operator has summed up; --prometheus-url adds charts and a replay."
        ),
        Evidence::Prometheus(samples) => format!("From {samples} samples in Prometheus."),
    }
}
