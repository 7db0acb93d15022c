//! How `audit -f` grows with its input, and how a live `audit` compares with kubectl's listing.
//! With `BASELINE` set to an older binary, `audit -f` is also timed against that.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::lab::*;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::process::Command;

const ROUNDS: usize = 7;
const MOST_GROWTH: f64 = 12.0;
/// Two runs of one binary differ by about this much.
const MOST_OF_BASELINE: f64 = 1.1;
const LEAST_SPEEDUP: f64 = 2.0;
const LIVE_NAMESPACES: usize = 20;
const LIVE_WORKLOADS: usize = 1000;
const PODS_PER_WORKLOAD: u32 = 3;

#[tokio::main]
async fn main() -> Result<()> {
    let chosen = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let runs = |scenario: &str| chosen.as_deref().is_none_or(|chosen| chosen == scenario);
    ensure!(runs("files") || runs("live"), "the scenarios are files and live");
    let files_pass = !runs("files") || files().await?;
    let live_passes = !runs("live") || live().await?;
    ensure!(files_pass && live_passes, "a ratio misses its target");
    Ok(())
}

/// A third are dead, a third diluted and a third healthy.
fn workload(number: usize) -> [Value; 2] {
    let name = format!("web-{number}");
    let containers = [container("app", 500, 1000), container("envoy", [0, 500, 50][number % 3], 0)];
    [deployment(&name, PODS_PER_WORKLOAD, &containers), hpa(&name, 2, 10, &[pod_cpu(70)])]
}

fn ensure_complete(report: &str, workloads: usize) -> Result<()> {
    let report: Value = serde_json::from_str(report)?;
    let found =
        |code: &str| items(&report["findings"]).iter().filter(|f| f["code"] == code).count();
    let counts = (found("MissingRequest"), found("Diluted"));
    ensure!(report["hpas"] == workloads, "it checked {} HPAs", report["hpas"]);
    ensure!(counts == (workloads.div_ceil(3), (workloads + 1) / 3), "dead and diluted: {counts:?}");
    Ok(())
}

/// The median time of each command. They take turns, so that a busy machine slows all alike.
async fn medians<const N: usize>(mut commands: [Command; N]) -> Result<[Duration; N]> {
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            let start = Instant::now();
            command.run().await?;
            times.push(start.elapsed());
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1))
}

fn audit_of(binary: &Path, path: &Path) -> Command {
    let mut command = Command::new(binary);
    command.args(["audit", "--fail-on", "never", "-f"]).arg(path);
    command
}

fn write_input(workdir: &Workdir, form: &str, workloads: usize) -> Result<PathBuf> {
    let (name, objects) = (format!("{form}-{workloads}"), (0..workloads).map(workload));
    match form {
        "folder" => {
            for (number, pair) in objects.enumerate() {
                workdir.write(
                    &format!("{name}/{number}.yaml"),
                    serde_saphyr::to_string_multiple(&pair)?,
                )?;
            }
            Ok(workdir.path().join(name))
        }
        "stream" => workdir
            .write(&name, serde_saphyr::to_string_multiple(&Vec::from_iter(objects.flatten()))?),
        _ => {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects.flatten())});
            workdir.write(&name, format!("{list:#}"))
        }
    }
}

async fn files() -> Result<bool> {
    println!("audit -f, all in one namespace; medians of {ROUNDS}; at most {MOST_GROWTH}x");
    let baseline = std::env::var_os("BASELINE").map(PathBuf::from);
    let more = if baseline.is_some() { "  baseline   ratio" } else { "" };
    println!("{:10}{:>10}{:>10}{:>8}{more}", "input", "1,000", "10,000", "ratio");
    let ours = sidecar_hpa_binary()?;
    let (workdir, mut passes) = (Workdir::new()?, true);
    for form in ["stream", "folder", "JSON List"] {
        let (small, large) =
            (write_input(&workdir, form, 1000)?, write_input(&workdir, form, 10_000)?);
        ensure_complete(&audit_of(&ours, &large).args(["-o", "json"]).run().await?, 10_000)?;
        let [short, long] = medians([audit_of(&ours, &small), audit_of(&ours, &large)]).await?;
        let growth = long.div_duration_f64(short);
        print!("{form:10}{short:>10.0?}{long:>10.2?}{growth:>7.1}x");
        passes &= growth <= MOST_GROWTH;
        if let Some(baseline) = &baseline {
            let [new, old] = medians([audit_of(&ours, &large), audit_of(baseline, &large)]).await?;
            let share = new.div_duration_f64(old);
            print!("{old:>10.2?}{share:>7.2}x");
            passes &= share <= MOST_OF_BASELINE;
        }
        println!();
    }
    Ok(passes)
}

/// Makes the pods too: the controller manager would take minutes over it.
async fn create_workload(ns: &Namespace, number: usize) -> Result<()> {
    let [deployment, hpa] = workload(number);
    let name = name_of(&deployment);
    ns.set_load(name, 350.0 * f64::from(PODS_PER_WORKLOAD));
    ns.set_usage(name, "app", Usage::linear(0.0, 1.0));
    ns.set_usage(name, "envoy", Usage::linear(0.0, 0.1));
    ns.create(&deployment).await?;
    ns.create(&hpa).await?;
    let owner = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-1"), "uid": "1", "controller": true,
    });
    for index in 0..PODS_PER_WORKLOAD {
        let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
        let metadata = json!({"labels": {"pod-template-hash": "1"}, "ownerReferences": [owner]});
        let patch = json!({"metadata": metadata, "spec": {"nodeName": NODE_NAME}});
        ns.create(&pod(&format!("{name}-1-{index}"), name, containers).with(patch)).await?;
    }
    Ok(())
}

async fn live() -> Result<bool> {
    let lab = Lab::start(LabOptions { controllers: None, install: false, ..LabOptions::default() })
        .await?;
    let mut namespaces = Vec::new();
    for number in 0..LIVE_NAMESPACES {
        namespaces.push(lab.namespace(&format!("team-{number}")).await?);
    }
    stream::iter(0..LIVE_WORKLOADS)
        .map(Ok)
        .try_for_each_concurrent(8, |number| {
            create_workload(&namespaces[number % LIVE_NAMESPACES], number)
        })
        .await?;

    let ns = &namespaces[0];
    let audit = || ns.sidecar_hpa(&["audit", "-A", "--fail-on", "never"]);
    let kubectl = async |arguments: &str| {
        let mut command = ns.kubectl_command().await?;
        command.args(arguments.split(' '));
        anyhow::Ok(command)
    };
    let (get, top) = ("get hpa,deploy,pods -A -o json", "top pod -A --containers");
    wait_for("a sample of every container", async || {
        let rows = kubectl(top).await?.run().await?.lines().skip(1).count();
        ensure!(rows == 2 * LIVE_WORKLOADS * PODS_PER_WORKLOAD as usize, "{rows} have one");
        ensure_complete(&audit()?.args(["-o", "json"]).run().await?, LIVE_WORKLOADS)
    })
    .await?;

    let [ours, listing, usage] =
        medians([audit()?, kubectl(get).await?, kubectl(top).await?]).await?;
    let speedup = (listing + usage).div_duration_f64(ours);
    println!(
        "\n{LIVE_WORKLOADS} workloads of {PODS_PER_WORKLOAD} pods; medians of {ROUNDS}; at least {LEAST_SPEEDUP}x"
    );
    for (command, time) in [
        ("sidecar-hpa audit -A".into(), ours),
        (format!("kubectl {get}"), listing),
        (format!("kubectl {top}"), usage),
    ] {
        println!("{command:40}{:>8.2}s", time.as_secs_f64());
    }
    println!("audit is {speedup:.1}x as fast as both kubectl commands");
    Ok(speedup >= LEAST_SPEEDUP)
}
