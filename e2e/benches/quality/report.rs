//! Runs a suite of shapes and loads, and prints its tables.

use anyhow::Result;
use e2e::quality::shapes::Shape;
use e2e::quality::traces::Traffic;
use e2e::quality::world::World;
use sidecar_hpa::analysis::replay::Score;
use sidecar_hpa::api::Verdict;
use sidecar_hpa::threads;

use crate::rules::{CHECKPOINTS, Observation, RULES, Rule};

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
pub fn suite(title: &str, shapes: &[Shape], loads: &[Traffic], verbose: bool) -> Result<bool> {
    let runs = threads::map(&World::all(shapes, loads), run);
    let mut runs = runs.into_iter().collect::<Result<Vec<_>>>()?;
    println!("\n## {title} ({} weeks)\n", runs.len());
    if verbose {
        runs.iter().for_each(|run| println!("{}\n", run.detail));
    }
    let met = print_scores(&runs);
    runs.retain(|run| !run.truths.is_empty());
    print_verdicts(&runs);
    Ok(met)
}

fn run(world: &World) -> Result<Run> {
    let observation = Observation::new(world)?;
    let scores = RULES.map(|(rule, _)| observation.score(rule));
    let Observation { verdicts, reversals, .. } = observation;
    let (truths, decider) = (observation.true_verdicts(), &observation.operator.decider);
    let mut detail = format!(
        "{} on {}: {verdicts:?}, truly {truths:?}, {reversals} reversals\n  {}\n ",
        world.shape.name,
        world.traffic.app.name,
        decider.explanation(),
    );
    for Score { starved_minutes, replica_hours, .. } in scores {
        detail += &format!(" {starved_minutes:.0}/{replica_hours:.0}");
    }
    for (truth, found) in world.shape.sidecars.iter().zip(decider.sidecars()) {
        detail += &format!("\n  {}: {truth:.2?}", found.pattern);
    }
    Ok(Run { scores, verdicts, truths, reversals, detail })
}

fn print_scores(runs: &[Run]) -> bool {
    let total = |rule: Rule| {
        let mut sum = Score::default();
        runs.iter().for_each(|run| sum += run.scores[rule as usize]);
        sum
    };
    println!(
        "| {:<42} | Starved minutes | Replica-hours | Reserved core-hours | Above requests |",
        "Rule"
    );
    println!("|---|--:|--:|--:|--:|");
    for (rule, name) in RULES {
        let score = total(rule);
        println!(
            "| {name:<42} | {:>15.0} | {:>13.0} | {:>19.0} | {:>14.0} |",
            score.starved_minutes,
            score.replica_hours,
            score.core_hours,
            score.core_hours_above_requests,
        );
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
         Harmless, but called harmful |\n|---|--:|--:|--:|--:|--:|--:|"
    );
    for (index, (after, _)) in CHECKPOINTS.iter().enumerate() {
        let given = |verdict| runs.iter().filter(move |run| run.verdicts[index] == verdict);
        let cells = [MissingRequest, Diluted, Inflated, Proportional].map(|verdict| {
            let wrong = given(verdict).filter(|run| !run.truths.contains(&verdict));
            format!("{} / {}", wrong.count(), given(verdict).count())
        });
        let is_needless =
            |run: &&Run| run.verdicts[index].is_harmful() && !run.truths[0].is_harmful();
        let (observing, needless) = (given(Observing).count(), runs.iter().filter(is_needless));
        println!("| after {after} | {} | {observing} | {} |", cells.join(" | "), needless.count());
    }
    let reversals = runs.iter().map(|run| run.reversals);
    println!(
        "\nIn these {} weeks a harmful verdict was withdrawn {} times, at most {} in one week.",
        runs.len(),
        reversals.clone().sum::<u32>(),
        reversals.max().unwrap_or(0),
    );
}
