//! Arguments and rendering.

mod audit;
mod backfill;
mod config;
mod connection;
mod explain;
mod files;
mod fix;
mod generate;
mod omissions;
mod release;
mod run;
mod source;
mod terminal;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use kube::CustomResourceExt;

pub use self::connection::{Connection, Scope};
use crate::api::{MANAGER, SidecarAwareAutoscaling};

/// The exit status of a command that could not do its job, as of clap's usage errors.
const COULD_NOT_RUN: u8 = 2;

/// Keeps Kubernetes CPU autoscaling right for pods with sidecars.
#[derive(Parser)]
#[command(version, max_term_width = 80)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Find broken HPAs in a cluster or in manifests; it changes nothing
    Audit(Box<audit::Args>),
    /// Show one HPA's arithmetic, what its sidecars do to it, and the fix
    Explain(explain::Args),
    /// Make the changes that the audit offers: as a diff, in place, or as Kustomize patches
    Fix(Box<fix::Args>),
    /// Print a SidecarAwareAutoscaling for each HPA whose pods have sidecars
    Generate(generate::Args),
    /// Run the operator
    Run(Box<run::Args>),
    /// Take the operator's annotation, bridge and old names off HPAs
    Release(release::Args),
    /// Print the CustomResourceDefinition
    Crd,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(*args).await?,
            Self::Release(args) => return release::run(args).await,
            Self::Audit(args) => return audit::run(*args).await,
            Self::Explain(args) => return explain::run(args).await,
            Self::Fix(args) => return fix::run(*args).await,
            Self::Generate(args) => return generate::run(args).await,
            Self::Crd => {
                terminal::print(&serde_saphyr::to_string(&SidecarAwareAutoscaling::crd())?)?
            }
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), MANAGER, &mut script);
                terminal::print(&String::from_utf8(script)?)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn main() -> ExitCode {
    let matches = Cli::command().bin_name(program()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(cli.command).unwrap_or_else(|error| {
        terminal::print_error(&error);
        ExitCode::from(COULD_NOT_RUN)
    })
}

fn run(command: Command) -> Result<ExitCode> {
    // This fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds without cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command.run())
}

/// What the user typed to start us, for usage lines and for the commands that we suggest.
fn program() -> &'static str {
    let path = std::env::args_os().next().unwrap_or_default();
    let is_plugin = Path::new(&path).file_stem().is_some_and(|name| name == "kubectl-sidecar_hpa");
    if is_plugin { "kubectl sidecar-hpa" } else { MANAGER }
}
