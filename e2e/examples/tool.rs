//! Prints where a tool is, after fetching it if need be. For the Makefile and CI.

use anyhow::Result;
use clap::{Parser, ValueEnum};
use e2e::{lab::DEFAULT_VERSION, tools};

#[derive(Parser)]
struct Arguments {
    tool: Name,
}

#[derive(Clone, ValueEnum)]
enum Name {
    Actionlint,
    CargoDeny,
    Helm,
    Kubectl,
    Kustomize,
    Promtool,
    Shellcheck,
}

#[tokio::main]
async fn main() -> Result<()> {
    let tool = match Arguments::parse().tool {
        Name::Actionlint => tools::ACTIONLINT,
        Name::CargoDeny => tools::CARGO_DENY,
        Name::Helm => tools::HELM_4,
        Name::Kubectl => tools::kubectl(DEFAULT_VERSION),
        Name::Kustomize => tools::KUSTOMIZE,
        Name::Promtool => tools::PROMTOOL,
        Name::Shellcheck => tools::SHELLCHECK,
    };
    println!("{}", tool.path().await?.display());
    Ok(())
}
