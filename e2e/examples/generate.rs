//! Rewrites the committed files that are made from other files.

use std::fs;

use e2e::{generated, repository_path};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // The chart holds a copy of the CRD, so that comes first.
    for file in generated::CRD_FILES {
        fs::write(repository_path(file), generated::crd().await?)?;
    }
    fs::write(repository_path(generated::INSTALL_FILE), generated::install_manifest().await?)?;
    fs::write(repository_path(generated::POLICY_FILE), generated::policy_manifest().await?)?;
    Ok(())
}
