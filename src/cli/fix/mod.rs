//! `fix`.

mod edits;
mod kustomize;
mod repair;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueEnum;
use similar::TextDiff;

use self::edits::EditedFile;
use self::repair::{Repair, repairs};
use super::audit::text;
use super::backfill::backfill;
use super::omissions;
use super::source::SourceArgs;
use super::terminal::{self, CYAN, GREEN, PLAIN, Page, RED};
use crate::audit::Gap;
use crate::cluster::prometheus::{Prometheus, PrometheusArgs};
use crate::words::count;

#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 done, 1 some changes are left to make by hand, 2 could not run.

Examples:
  sidecar-hpa fix -f deploy/ --prometheus-url http://localhost:9090
  sidecar-hpa fix -f deploy/ --prometheus-url http://localhost:9090 --write
  sidecar-hpa fix -n shop -o kustomize")]
pub struct Args {
    /// Edit the manifests in place
    #[arg(long, requires = "files", conflicts_with = "output")]
    write: bool,

    /// The form of the changes [default: a diff for files, commands for a cluster]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    source: SourceArgs,

    #[command(flatten, next_help_heading = "History")]
    prometheus: PrometheusArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// The `patches` of a kustomization or of a Flux post-renderer
    Kustomize,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let prometheus = Prometheus::new(&args.prometheus)?;
    let config = args.source.files.config()?;
    let (mut input, now) = (args.source.read(&config).await?, chrono::Utc::now());
    if let Some(prometheus) = &prometheus {
        for view in &mut input.views {
            backfill(view, prometheus, now).await;
        }
    }
    let cases = Vec::from_iter(input.cases(now));
    let (mut repairs, others) = repairs(&cases, &config.ignore, prometheus.is_some());
    let is_from_files = !args.source.files.files.is_empty();
    let mut status = ExitCode::SUCCESS;
    if args.output.is_none() && !is_from_files {
        describe(repairs.iter()).print()?;
    } else {
        match args.output {
            Some(Format::Kustomize) => terminal::print(&kustomize::patches(&mut repairs))?,
            None if args.write => write(&edits::plan(&cases, &mut repairs))?,
            None => print_diff(&edits::plan(&cases, &mut repairs))?,
        }
        if repairs.iter().any(|repair| repair.patches.is_err()) {
            describe(repairs.iter().filter(|repair| repair.patches.is_err())).print_as_note();
            status = ExitCode::FAILURE;
        }
    }

    let gaps = Vec::from_iter(input.views.iter().flat_map(|view| &view.gaps));
    if let Some(Gap::Prometheus { cause, .. }) =
        gaps.iter().find(|gap| matches!(gap, Gap::Prometheus { .. }))
    {
        terminal::print_note(&format!(
            "Some workloads have no history, so they were not sized: {cause}."
        ));
        status = ExitCode::FAILURE;
    }
    let saw_everything = gaps.is_empty() && input.errors.is_empty() && input.skipped.is_empty();
    if repairs.is_empty() && others == 0 && saw_everything {
        terminal::print_note(&format!(
            "No HPA {} needs other metrics or sidecar sizes.",
            input.place
        ));
    }
    if others > 0 {
        let hpas = count(others, "HPA");
        terminal::print_note(&format!(
            "`audit` has findings that this command cannot mend, for {hpas}."
        ));
    }
    if prometheus.is_none() && !repairs.is_empty() {
        terminal::print_note(
            "With --prometheus-url, sidecars are sized too, which often costs less.",
        );
    }
    omissions::print_skipped(&input);
    Ok(omissions::failure(&input).unwrap_or(status))
}

/// The changes, and the reason why each that has one is left to the user.
fn describe<'a>(repairs: impl Iterator<Item = &'a Repair<'a>>) -> Page {
    let mut page = Page::default();
    for Repair { case, finding, patches } in repairs {
        let subject = format!("  {}/{}", case.hpa.id.namespace, case.hpa.id.name);
        text::findings(&mut page, std::slice::from_ref(finding), false, &subject);
        if let Err(reason) = patches {
            page.paragraph(2, PLAIN, &format!("Make this change by hand. {reason}"));
        }
        page.gap();
    }
    page
}

/// Every file is ready before the first is replaced, as one change may span two of them.
fn write(files: &[EditedFile]) -> Result<()> {
    let failure = |file: &EditedFile| format!("cannot write {}", file.name);
    let stage = |file: &EditedFile| file.original.stage(&file.text).with_context(|| failure(file));
    let staged = files.iter().map(stage).collect::<Result<Vec<_>>>()?;
    for (file, staged) in files.iter().zip(staged) {
        staged.commit().with_context(|| failure(file))?;
        terminal::print_note(&format!("Wrote {}", file.name));
    }
    Ok(())
}

fn print_diff(files: &[EditedFile]) -> Result<()> {
    let diff_of = |EditedFile { name, original, text }: &EditedFile| {
        let diff = TextDiff::from_lines(&original.text, text);
        diff.unified_diff().header(&format!("a/{name}"), &format!("b/{name}")).to_string()
    };
    let diff = String::from_iter(files.iter().map(diff_of));
    // `git apply` needs each line as it is, and a terminal needs it harmless.
    if !io::stdout().is_terminal() {
        return Ok(terminal::print(&diff)?);
    }
    let mut page = Page::default();
    for line in diff.lines() {
        let style = match line.chars().next() {
            Some('+') => GREEN,
            Some('-') => RED,
            Some('@') => CYAN,
            _ => PLAIN,
        };
        page.line(0, &[(style, line)]);
    }
    Ok(page.print()?)
}
