//! Runs a suite of shapes and loads, and prints its tables.

use std::thread;

use sidecar_hpa::analysis::replay::Score;
use sidecar_hpa::api::Verdict;

use crate::rules::{CHECKPOINTS, Observation, RULES, Rule, migrates};
use crate::shapes::Shape;
use crate::traces::Trace;
use crate::world::World;

/// Of the starved minutes that "app alone" has over the ideal, and of the replica-hours that
/// "every container" has over it, the shares that we may have.
const STARVED_GOAL: f64 = 0.01;
const COST_GOAL: f64 = 0.25;

struct Run {
    scores: [Score; RULES.len()],
    verdicts: [Verdict; CHECKPOINTS.len()],
    truths: Vec<Verdict>,
    reversals: u32,
    detail: String,
}

/// Returns whether both goals were met.
pub fn suite(
    title: &str,
    shapes: &[Shape],
    loads: &[Trace],
    bursts: &Trace,
    verbose: bool,
) -> bool {
    let worlds = World::all(shapes, loads, bursts);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let runs: Vec<Run> = thread::scope(|scope| {
        let shares = worlds.chunks(worlds.len().div_ceil(threads));
        let workers = Vec::from_iter(
            shares.map(|share| scope.spawn(move || Vec::from_iter(share.iter().map(run)))),
        );
        workers.into_iter().flat_map(|worker| worker.join().expect("a run panicked")).collect()
    });

    println!("\n## {title} ({} weeks)\n", runs.len());
    if verbose {
        runs.iter().for_each(|run| println!("{}\n", run.detail));
    }
    let met = print_scores(&runs);
    print_verdicts(&runs);
    met
}

fn run(world: &World) -> Run {
    let observation = Observation::new(world);
    let scores = RULES.map(|(rule, _)| observation.score(rule));
    let Observation { verdicts, reversals, .. } = observation;
    let (truths, assessment) = (observation.true_verdicts(), &observation.observer.assessment);
    let mut detail = format!(
        "{} on {}: {verdicts:?}, truly {truths:?}, {reversals} reversals\n  {}\n ",
        world.shape.name, world.load.name, assessment.message,
    );
    for Score { starved_minutes, replica_hours, .. } in scores {
        detail += &format!(" {starved_minutes:.0}/{replica_hours:.0}");
    }
    for (truth, found) in world.shape.sidecars.iter().zip(&assessment.sidecars) {
        detail += &format!("\n  {}, share {:.2?}: {truth:.2?}", found.pattern, found.load_share);
    }
    Run { scores, verdicts, truths, reversals, detail }
}

fn print_scores(runs: &[Run]) -> bool {
    let total = |rule: Rule| {
        let mut sum = Score::default();
        runs.iter().for_each(|run| sum += run.scores[rule as usize]);
        sum
    };
    println!("| {:<42} | Starved minutes | Replica-hours |\n|---|--:|--:|", "Rule");
    for (rule, name) in RULES {
        let Score { starved_minutes: starved, replica_hours: hours, .. } = total(rule);
        println!("| {name:<42} | {starved:>15.0} | {hours:>13.0} |");
    }
    let excess = |rival: Rule, measure: fn(Score) -> f64| {
        let over_ideal = |rule| measure(total(rule)) - measure(total(Rule::Ideal));
        over_ideal(Rule::Ours) / over_ideal(rival)
    };
    let starved = excess(Rule::AppAlone, |score| score.starved_minutes);
    let cost = excess(Rule::EveryContainer, |score| score.replica_hours);
    println!();
    let goal = |what: &str, share: f64, goal: f64| {
        let text = format!("{what}: {:.2}%, at most {:.0}%", share * 100.0, goal * 100.0);
        check(&text, share <= goal)
    };
    goal("Starved minutes over the ideal, against the app alone", starved, STARVED_GOAL)
        & goal("Replica-hours over the ideal, against every container", cost, COST_GOAL)
}

pub fn check(goal: &str, met: bool) -> bool {
    println!("{} {goal}", if met { "met:   " } else { "MISSED:" });
    met
}

fn print_verdicts(runs: &[Run]) {
    use Verdict::{Diluted, Inflated, MissingRequest, Observing, Proportional};
    println!(
        "\n| Wrong / given | MissingRequest | Diluted | Inflated | Proportional | Observing | \
         Needless migrations |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for (index, (after, _)) in CHECKPOINTS.iter().enumerate() {
        let given = |verdict| runs.iter().filter(move |run| run.verdicts[index] == verdict);
        let cells = [MissingRequest, Diluted, Inflated, Proportional].map(|verdict| {
            let wrong = given(verdict).filter(|run| !run.truths.contains(&verdict));
            format!("{} / {}", wrong.count(), given(verdict).count())
        });
        let is_needless = |run: &&Run| migrates(run.verdicts[index]) && !migrates(run.truths[0]);
        let (observing, needless) = (given(Observing).count(), runs.iter().filter(is_needless));
        println!("| after {after} | {} | {observing} | {} |", cells.join(" | "), needless.count());
    }
    let reversals = runs.iter().map(|run| run.reversals);
    println!(
        "\nA call to migrate was withdrawn {} times, at most {} in one week.",
        reversals.clone().sum::<u32>(),
        reversals.max().unwrap_or(0),
    );
}
