//! `release`: hands HPAs back to their users, with no operator running.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use chrono::Utc;
use kube::{Client, ResourceExt};

use super::{COULD_NOT_RUN, Connection, Scope, terminal};
use crate::api::describe_metrics;
use crate::cluster::{self, AnnotationUpdate, Destination};
use crate::model::formula::Rules;
use crate::model::{Hpa, Inventory, MODE_LABEL, ObjectKind, Ref, ScaledObject, WorkloadKind};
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
    let mut inventory = read(&client, args.scope.resolve(&client).as_deref()).await?;
    let rules = cluster::controller_rules(&client).await.unwrap_or_default();
    let mut hpas = all_hpas(&inventory, rules);
    hpas.retain(|(.., name)| args.name.as_ref().is_none_or(|asked| asked == name));
    let (mut released, mut code) = (false, ExitCode::SUCCESS);
    for address @ (namespace, _, name) in &hpas {
        match release(&client, &mut inventory, address, rules, &args).await {
            Ok(None) => continue,
            Ok(Some(outcome)) => terminal::print(&format!("{namespace}/{name}: {outcome}\n"))?,
            Err(error) => {
                terminal::print_error(&error.context(format!("cannot release {namespace}/{name}")));
                code = ExitCode::from(COULD_NOT_RUN);
            }
        }
        released = true;
    }
    if let (Some(name), true) = (args.name, hpas.is_empty()) {
        bail!("there is no HPA {name:?} in this namespace; `kubectl get hpa -A` lists them");
    }
    if !released {
        terminal::print("Nothing to release: sidecar-hpa holds no change here.\n")?;
    }
    Ok(code)
}

async fn read(client: &Client, namespace: Option<&str>) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    let kinds =
        [ObjectKind::Hpa, ObjectKind::ScaledObject, ObjectKind::Autoscaling, ObjectKind::Pod];
    for kind in kinds.into_iter().chain(WorkloadKind::ALL.map(ObjectKind::Workload)) {
        match cluster::list(client, kind, namespace).await {
            Ok(objects) => objects.into_iter().for_each(|object| _ = inventory.insert(object)),
            // Our CRD may be gone already, and Argo's or KEDA's may never have been there.
            Err(error) if error.code() == Some(404) => {}
            // Without rights, a kind that is not installed answers 403. `release` checks for an owner.
            Err(error) if error.code() == Some(403) && kind == ObjectKind::ScaledObject => {}
            Err(error) => bail!("cannot list {}: {error}", cluster::resource_name(kind)),
        }
    }
    Ok(inventory)
}

/// An HPA's namespace, target and name.
type Address = (String, Ref, String);

/// Also those that KEDA has deleted for a pause.
fn all_hpas(inventory: &Inventory, rules: Rules) -> Vec<Address> {
    let mut hpas = Vec::new();
    for (name, namespace) in inventory.namespaces() {
        for target in namespace.targets() {
            let snapshot = Snapshot::of(namespace, &target, rules);
            hpas.extend(
                snapshot.hpas.iter().map(|hpa| (name.into(), target.clone(), hpa.id.name.clone())),
            );
        }
    }
    hpas
}

/// What was done, or `None` if the HPA bears no trace of us.
async fn release(
    client: &Client,
    inventory: &mut Inventory,
    (namespace, target, name): &Address,
    rules: Rules,
    args: &Args,
) -> Result<Option<String>> {
    let to = if args.restore { ReleaseTo::Declared } else { ReleaseTo::Ours };
    for _ in 0..ATTEMPTS {
        let snapshot =
            inventory.namespace(namespace).map(|objects| Snapshot::of(objects, target, rules));
        let snapshot = snapshot.unwrap_or_default();
        let hpa = snapshot
            .hpas
            .iter()
            .find(|hpa| hpa.id.name == *name)
            .context("its target has changed")?;
        let release = match plan::release(&snapshot, hpa, to, Utc::now())? {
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
        if let Some(owner) = &hpa.owner
            && owner.kind == ScaledObject::KIND
        {
            bail!("KEDA would undo that; get the rights to list and patch {owner}");
        }
        if args.dry_run {
            return Ok(Some(describe("would scale", &release, &snapshot, hpa)));
        }
        let destination = Destination::behind(hpa, &snapshot);
        match cluster::write_metrics(
            client,
            destination,
            &release.metrics,
            AnnotationUpdate::default(),
        )
        .await
        {
            Ok(written) => {
                cluster::give_up_fields(client, &written).await?;
                return Ok(Some(describe("scales", &release, &snapshot, hpa)));
            }
            Err(error) if error.is_stale() => {
                let (kind, namespace, name) = destination.address();
                let current = cluster::get(client, kind, namespace, name).await?;
                inventory.insert(current.context("it has been deleted")?);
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
        lines.push(match object.enrolled_by() {
            Some(_) => format!(
                "kubectl label hpa -n {namespace} {} {MODE_LABEL}=Ignore --overwrite",
                hpa.id.name
            ),
            None => format!("kubectl delete saa -n {namespace} {name}{flag}"),
        });
    }
    lines.join("\n  ")
}
