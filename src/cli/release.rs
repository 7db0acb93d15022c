//! `release`: hands HPAs back to their users, with no operator running.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use chrono::Utc;
use kube::{Client, ResourceExt};

use super::{COULD_NOT_RUN, Connection, Scope, terminal};
use crate::api::describe_metrics;
use crate::cluster;
use crate::model::{Hpa, Inventory, ObjectKind, WorkloadKind};
use crate::plan::{self, Release, ReleaseTo, Snapshot};

/// The HPA controller writes status every few seconds, and each write outdates what we have read.
const ATTEMPTS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// The HPA
    #[arg(required_unless_present = "all_namespaces", conflicts_with = "all_namespaces")]
    name: Option<String>,

    /// Put back the metrics that the HPA's user last wrote
    #[arg(long)]
    restore: bool,

    /// With --restore: put them back even if the HPA cannot compute them
    #[arg(long, requires = "restore")]
    force: bool,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let client = args.connection.client().await?;
    let inventory = read(&client, args.scope.resolve(&client).as_deref()).await?;
    let rules = cluster::controller_rules(&client).await.unwrap_or_default();
    let is_asked_for = |hpa: &Hpa| args.name.as_ref().is_none_or(|name| hpa.id.name == *name);
    let (mut found, mut released, mut code) = (false, false, ExitCode::SUCCESS);
    for (_, namespace) in inventory.namespaces() {
        for hpa in namespace.hpas().filter(|hpa| is_asked_for(hpa)) {
            let name = format!("{}/{}", hpa.id.namespace, hpa.id.name);
            found = true;
            match release(&client, Snapshot::of(namespace, &hpa.target, rules), hpa.clone(), &args)
                .await
            {
                Ok(None) => continue,
                Ok(Some(outcome)) => terminal::print(&format!("{name}: {outcome}\n"))?,
                Err(error) => {
                    terminal::print_error(&error.context(format!("cannot release {name}")));
                    code = ExitCode::from(COULD_NOT_RUN);
                }
            }
            released = true;
        }
    }
    if let (Some(name), false) = (args.name, found) {
        bail!("there is no HPA {name:?} in this namespace; `kubectl get hpa -A` lists them");
    }
    if !released {
        terminal::print("Nothing to release: sidecar-hpa holds no change here.\n")?;
    }
    Ok(code)
}

async fn read(client: &Client, namespace: Option<&str>) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    let kinds = [ObjectKind::Hpa, ObjectKind::Autoscaling, ObjectKind::Pod];
    for kind in kinds.into_iter().chain(WorkloadKind::ALL.map(ObjectKind::Workload)) {
        match cluster::list(client, kind, namespace).await {
            Ok(objects) => objects.into_iter().for_each(|object| _ = inventory.insert(object)),
            // Our CRD may be gone already, and Argo's may never have been there.
            Err(error) if error.code() == Some(404) => {}
            Err(error) => bail!("cannot list {}: {error}", cluster::resource_name(kind)),
        }
    }
    Ok(inventory)
}

/// What was done, or `None` if the HPA bears no trace of us.
async fn release(
    client: &Client,
    snapshot: Snapshot,
    mut hpa: Arc<Hpa>,
    args: &Args,
) -> Result<Option<String>> {
    let to = if args.restore { ReleaseTo::Declared } else { ReleaseTo::Ours };
    for _ in 0..ATTEMPTS {
        let release = match plan::release(&snapshot, &hpa, to, Utc::now())? {
            Some(release) => release,
            None if hpa.state.is_none() => return Ok(None),
            None if args.restore => {
                bail!("its annotation is unreadable, so apply its manifest instead")
            }
            None => Release { metrics: hpa.metrics.clone(), mid_rename: false, flaw: None },
        };
        if let Some(flaw) = &release.flaw
            && args.restore
            && !args.force
        {
            bail!(
                "the HPA could not compute {}, because {flaw}\n\
                 Leave out --restore to keep the metrics that work, or add --force.",
                describe_metrics(&release.metrics)
            );
        }
        if args.dry_run {
            return Ok(Some(describe("would scale", &release, &snapshot, &hpa)));
        }
        match cluster::patch_metrics(client, &hpa, &release.metrics, Default::default()).await {
            Ok(written) => {
                if let Some(entry) = written.our_managed_fields {
                    cluster::give_up_fields(client, &written, entry).await?;
                }
                return Ok(Some(describe("scales", &release, &snapshot, &hpa)));
            }
            Err(error) if error.is_stale() => {
                let current = cluster::get_hpa(client, &hpa.id.namespace, &hpa.id.name).await?;
                hpa = current.context("it has been deleted")?.into();
            }
            Err(error) => return Err(error.into()),
        }
    }
    bail!("another writer keeps changing it; stop the operator and try again")
}

fn describe(verb: &str, release: &Release, snapshot: &Snapshot, hpa: &Hpa) -> String {
    let mut lines = vec![format!("{verb} on {}", describe_metrics(&release.metrics))];
    lines
        .extend(release.flaw.iter().map(|flaw| format!("It cannot compute that, because {flaw}.")));
    if release.mid_rename {
        lines.push(
            "Some pods lack that container, so it may not scale until the rollout ends.".into(),
        );
    }
    if let Some(object) = &snapshot.autoscaling {
        let flag = if hpa.generated { " --cascade=orphan" } else { "" };
        let (namespace, name) = (&hpa.id.namespace, object.name_any());
        lines.push("A running operator takes it up again, unless you also run:".into());
        lines.push(format!("kubectl delete saa -n {namespace} {name}{flag}"));
    }
    lines.join("\n  ")
}
