//! The three runs of one scenario, side by side.

use super::autoscaler::Autoscaler;
use super::cluster::{Cluster, SimulatedPod};
use super::ideal::IdealHpa;
use super::process::OperatorProcess;
use super::scenario::{Action, END, MINUTE, START, Scenario, Tick};
use super::score::{Comparison, RunScore};
use super::timeline::Timeline;

/// The default `minDuration`, and a quarter of an hour for a rollout and for replicas to follow.
const TIME_FOR_A_VERDICT: Tick = 75 * MINUTE;

#[derive(Clone)]
pub struct Run<'a> {
    pub cluster: Cluster<'a>,
    pub autoscaler: Autoscaler,
    /// The share of the serving pods that starved in the last tick.
    pub starved: f64,
    pub score: RunScore,
}

impl<'a> Run<'a> {
    /// The workload as it stands at [`START`], under its user's HPA.
    pub fn settled(scenario: &'a Scenario) -> Self {
        let mut cluster = Cluster::new(scenario);
        let mut autoscaler = Autoscaler::new(&cluster);
        for now in 0..START {
            cluster.now = now;
            cluster.advance();
            // The first pods all start at once, and their first samples would mislead.
            if now >= START / 4 {
                autoscaler.sync(&mut cluster);
            }
            cluster.serve();
        }
        Self { cluster, autoscaler, starved: 0.0, score: RunScore::default() }
    }

    /// Everything that comes before the HPA controller's sync.
    pub fn begin_tick(&mut self, now: Tick) {
        self.cluster.now = now;
        for action in actions(self.cluster.scenario, now) {
            self.cluster.apply(action);
            self.autoscaler.apply(action);
        }
        self.cluster.advance();
    }

    fn end_tick(&mut self, has_had_time: bool) {
        self.starved = self.cluster.serve();
        let minutes = self.starved / MINUTE as f64;
        let replicas = self.cluster.count(SimulatedPod::is_replica);
        self.score.starved_minutes += minutes;
        self.score.late_starved_minutes += if has_had_time { minutes } else { 0.0 };
        self.score.replica_hours += f64::from(replicas) / (60 * MINUTE) as f64;
        if self.autoscaler.last_sync.is_at_max {
            self.score.capped_minutes += minutes;
        }
    }
}

fn actions(scenario: &Scenario, now: Tick) -> impl Iterator<Item = &Action> {
    scenario.events.iter().filter(move |event| event.at == now).map(|event| &event.action)
}

pub fn compare(scenario: &Scenario, mut timeline: Option<&mut Timeline>) -> Comparison {
    let settled = Run::settled(scenario);
    let mut runs = [settled.clone(), settled.clone(), settled];
    let mut operator = OperatorProcess::new(scenario);
    let mut ideal_hpa = IdealHpa::new(&scenario.manifest);
    let mut measuring_since = scenario.timing.operator_installed;
    for now in START..END {
        for action in actions(scenario, now) {
            operator.apply(action);
            ideal_hpa.apply(action);
        }
        if scenario.events.iter().any(|event| event.at == now && event.needs_new_verdict) {
            measuring_since = measuring_since.max(now);
        }
        runs.iter_mut().for_each(|run| run.begin_tick(now));

        let [ours, untouched, ideal] = &mut runs;
        operator.step(&ours.cluster, &mut ours.autoscaler);
        ours.autoscaler.sync(&mut ours.cluster);
        untouched.autoscaler.sync(&mut untouched.cluster);
        ideal.autoscaler.scale(ideal_hpa.proposals(&ideal.cluster), &mut ideal.cluster);

        runs.iter_mut().for_each(|run| run.end_tick(now >= measuring_since + TIME_FOR_A_VERDICT));
        if let Some(timeline) = &mut timeline {
            timeline.record(&runs, &operator);
        }
    }
    let [ours, untouched, ideal] = runs.map(|run| run.score);
    Comparison {
        seed: scenario.seed,
        rules: scenario.rules,
        description: scenario.to_string(),
        writes: operator.writes.len(),
        ours,
        untouched,
        ideal,
    }
}
