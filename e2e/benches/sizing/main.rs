//! Does `bestFix` end the starvation at the bill that knowing each sidecar's true shape would give?
//!
//! Each pod shape is observed for a week under its untouched HPA, and each remedy is scored on the
//! next week. `docs/sizing.md` has the method and the figures.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use e2e::quality::operator::Operator;
use e2e::quality::shapes::{self, APP, APP_REQUEST, Shape, Sidecar};
use e2e::quality::traces::{Traffic, WEEK};
use e2e::quality::world::{TARGET, Week, World, untouched};
use sidecar_hpa::analysis::History;
use sidecar_hpa::analysis::replay::Score;
use sidecar_hpa::api::{Analysis, Metric};
use sidecar_hpa::model::PodShape;
use sidecar_hpa::plan;
use sidecar_hpa::sizing::{FixAdvice, RemedyKind};

const RANDOM_SHAPES: usize = 200;
/// Prometheus gives a sample every five minutes, and the world one every 30 s.
const SAMPLES_PER_STEP: usize = 10;
const MOST_STARVED_MINUTES: f64 = 200.0;
/// As a share of the core-hours that the pods use.
const MOST_ABOVE_REQUESTS: f64 = 0.015;
const ROWS: [&str; 7] = [
    "Untouched",
    "Sizes alone",
    "Migration alone",
    "Sizes and migration",
    "`bestFix`",
    "`bestFix` from the operator's history",
    "Sized from the true shape, scaling on the app",
];
const BEST: usize = 4;
const IDEAL: usize = 6;

#[derive(Parser)]
struct Arguments {
    /// The folder with nyc-taxi.csv, azure-cpu.csv and ec2-bursty.csv
    #[arg(long, env = "TRACES")]
    traces: PathBuf,
    /// Print each pod shape's own results
    #[arg(long)]
    verbose: bool,
    /// The seed of the random pod shapes
    #[arg(long, default_value_t = 13)]
    seed: u64,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

struct Run {
    scores: [Score; ROWS.len()],
    /// What the pods used in the scored week under `bestFix`.
    used_core_hours: f64,
    kind: RemedyKind,
    detail: String,
}

fn main() -> Result<()> {
    let Arguments { traces, verbose, seed, .. } = Arguments::parse();
    // Cargo runs a benchmark in its package's folder.
    let folder = e2e::repository_path("").join(traces);
    let suite = |title: &str, shapes: &[Shape], first_week| {
        let loads = Traffic::smooth(&folder, first_week)?;
        let runs = sidecar_hpa::threads::map(&World::all(shapes, &loads), run);
        anyhow::Ok(report(title, &runs.into_iter().collect::<Result<Vec<_>>>()?, verbose))
    };
    // Only for these does a true shape say what the sizes should be.
    let has_true_sizes =
        |shape: &Shape| shape.sidecars.iter().all(Sidecar::is_independent_of_replicas);
    let table = Vec::from_iter(shapes::table().into_iter().filter(has_true_sizes));
    let random = shapes::random(4 * RANDOM_SHAPES, seed).into_iter().filter(has_true_sizes);
    let random = Vec::from_iter(random.take(RANDOM_SHAPES));

    let (starved, extra_bill, above) = suite("The eight shapes, weeks 1 and 2", &table, 0)?;
    let (_, extra_random_bill, _) = suite("200 random shapes, weeks 3 and 4", &random, 2)?;
    ensure!(
        starved <= MOST_STARVED_MINUTES,
        "the eight shapes starve for over {MOST_STARVED_MINUTES} minutes"
    );
    ensure!(above <= MOST_ABOVE_REQUESTS, "the eight shapes use too much above their requests");
    ensure!(extra_bill.abs() <= 0.02, "the eight shapes' bill is not within 2%");
    ensure!(extra_random_bill.abs() <= 0.04, "the random shapes' bill is not within 4%");
    Ok(())
}

fn run(world: &World) -> Result<Run> {
    let [advice, from_history] = observe(world)?;
    let score = |pod: PodShape, metrics: &[Metric]| {
        let (world, mut used) = (World { pod, ..*world }, Vec::new());
        let score = world.run(Week::Scored, metrics.to_vec(), |sample, _, _| {
            let sidecars: f64 = sample.sidecars.iter().map(|(_, cpu)| cpu).sum();
            used.push((sample.app + sidecars) * f64::from(sample.pods) / 1000.0);
        });
        (score, used.iter().sum::<f64>() / used.len() as f64 * 7.0 * 24.0)
    };

    // A remedy that is not listed would change no more than one of the others.
    let option = |kinds: &[RemedyKind]| {
        let of_kind = |kind: &RemedyKind| advice.options.iter().find(|o| o.remedy.kind == *kind);
        &kinds.iter().find_map(of_kind).unwrap_or(&advice.options[0]).remedy
    };
    use RemedyKind::{Both, Migration, Sizes};
    let remedies = [
        option(&[]),
        option(&[Sizes]),
        option(&[Migration]),
        option(&[Both, Migration, Sizes]),
        &advice.best,
        &from_history.best,
    ];
    let results =
        remedies.map(|remedy| score(remedy.sizes.applied_to(&world.pod), &remedy.metrics));
    let (ideal, _) = score(true_sizes(world), &[Metric::container_cpu(APP, TARGET)]);
    let scores = std::array::from_fn(|row| results.get(row).map_or(ideal, |(score, _)| *score));

    let mut detail =
        format!("{} on {}: {}\n ", world.shape.name, world.traffic.app.name, advice.best.kind);
    for Score { starved_minutes, core_hours, core_hours_above_requests: above, .. } in scores {
        detail += &format!(" {starved_minutes:.0}/{core_hours:.0}/{above:.0}");
    }
    for (truth, container) in world.shape.sidecars.iter().zip(&world.pod.containers[1..]) {
        let change = advice.sizes.of(&container.name).map(|change| (change.request, change.limit));
        detail += &format!("\n  {change:?}: {truth:.2?}");
    }
    Ok(Run { scores, used_core_hours: results[BEST].1, kind: advice.best.kind, detail })
}

/// The advice after the untouched week: from Prometheus's samples, and from the operator's sums.
fn observe(world: &World) -> Result<[FixAdvice; 2]> {
    let mut live = Vec::new();
    world.run(Week::Observed, untouched(), |sample, _, _| live.push(sample.clone()));
    let stepped = Vec::from_iter(live.iter().step_by(SAMPLES_PER_STEP).cloned());
    let (mut operator, last) = (Operator::new(&world.pod)?, live.last().context("no samples")?);
    operator.pass(last, last.pods);

    let (snapshot, analysis) = (&operator.snapshot, Analysis::default());
    let advise = |recorded, samples| {
        let history = History::from_samples(recorded, &world.pod, analysis.window.0);
        let advice =
            plan::advise(snapshot, None, history, last.at).map_err(|why| anyhow!("{why}"))?;
        anyhow::Ok(advice.remedies(&snapshot.hpas[0], samples))
    };
    Ok([advise(&stepped, &stepped)?, advise(&live, &[])?])
}

/// The documented sizes, from the true shape and the observed week's bursts.
fn true_sizes(world: &World) -> PodShape {
    let target = TARGET.value(Some(APP_REQUEST as u64)).unwrap_or_default() as f64;
    let mut pod = world.pod.clone();
    for (container, truth) in pod.containers[1..].iter_mut().zip(&world.shape.sidecars) {
        let observed = (0..WEEK).map(|step| world.traffic.bursts.at(step + truth.burst_offset));
        let mut bursts = Vec::from_iter(observed);
        let burst = *bursts.select_nth_unstable_by(WEEK * 9 / 10, f64::total_cmp).1 / 100.0;
        let at = |app: f64| (truth.base + truth.slope * app + truth.burst * burst).round() as u64;
        if truth.slope > 0.0 {
            container.cpu_limit = truth.limit.map(|limit| limit.max(at(APP_REQUEST) * 5 / 4));
        }
        container.cpu_request =
            Some(at(target).max(10).min(container.cpu_limit.unwrap_or(u64::MAX)));
    }
    pod
}

/// Prints the table. Returns `bestFix`'s starved minutes, the share by which its bill is above the
/// ideal one, and the share of its use that is above requests.
fn report(title: &str, runs: &[Run], verbose: bool) -> (f64, f64, f64) {
    println!("\n## {title} ({} weeks)\n", runs.len());
    if verbose {
        runs.iter().for_each(|run| println!("{}\n", run.detail));
    }
    let mut totals = [Score::default(); ROWS.len()];
    for run in runs {
        totals.iter_mut().zip(run.scores).for_each(|(total, score)| *total += score);
    }
    println!(
        "| Remedy | Starved minutes | Reserved core-hours | Above requests |\n|---|--:|--:|--:|"
    );
    for (name, total) in ROWS.iter().zip(totals) {
        let Score { starved_minutes, core_hours, core_hours_above_requests: above, .. } = total;
        println!("| {name} | {starved_minutes:.0} | {core_hours:.0} | {above:.0} |");
    }

    let extra_bill = totals[BEST].core_hours / totals[IDEAL].core_hours - 1.0;
    let used: f64 = runs.iter().map(|run| run.used_core_hours).sum();
    let above = totals[BEST].core_hours_above_requests / used;
    println!(
        "\nbestFix reserves {:+.1}% against the true sizes, and {:.2}% of its use is above requests.",
        extra_bill * 100.0,
        above * 100.0,
    );
    let starves_more =
        |run: &&Run| run.scores[BEST].starved_minutes > run.scores[0].starved_minutes + 5.0;
    println!(
        "It starves over 5 minutes more than untouched in {} weeks.",
        runs.iter().filter(starves_more).count()
    );
    use RemedyKind::{Both, Migration, Sizes, Untouched};
    let chosen = [Untouched, Sizes, Migration, Both]
        .map(|kind| format!("{kind} {}", runs.iter().filter(|run| run.kind == kind).count()));
    println!("It chose: {}", chosen.join(", "));
    (totals[BEST].starved_minutes, extra_bill, above)
}
