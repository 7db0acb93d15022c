//! One scenario's three runs as text.

use std::collections::BTreeMap;
use std::fmt;

use sidecar_hpa::api::describe_metrics;

use super::cluster::{Cluster, SimulatedPod};
use super::process::OperatorProcess;
use super::program::{Program, Revision};
use super::runs::Run;
use super::scenario::{Action, START, Scenario, TICK_SECONDS, Tick, metrics_of};

const LEGEND: &str = "A row has the pods of ours, untouched and ideal (* while starved, ! while the \
    HPA is inactive), then the load in pods' worth of requests/jobs/front traffic (B in a burst), then \
    our containers' mean samples in millicores.";

pub struct Timeline {
    lines: Vec<String>,
    row_interval: Tick,
    writes: usize,
    standing: String,
    replicas: u32,
}

impl Timeline {
    pub fn new(scenario: &Scenario, row_seconds: usize) -> Self {
        let Scenario { seed, rules, workload, hpa, timing, .. } = scenario;
        let mut lines =
            vec![format!("Seed {seed}: Deployment {workload} under the rules {rules:?}")];
        lines.extend(describe_revision(&scenario.revision));
        lines.extend(describe_injected(&scenario.injected));
        lines.push(format!(
            "The HPA has {} to {} replicas{} and scales on {}.",
            hpa.min_replicas,
            hpa.max_replicas,
            if hpa.behavior.is_some() { ", a behavior," } else { "" },
            describe_metrics(&metrics_of(&scenario.manifest)),
        ));
        lines.push(format!(
            "Pods start in {} s, samples come every {} s with {:.0}% noise, and writes take {} s. The \
             operator is installed at {}.\n\n{LEGEND}\n",
            timing.pod_start * TICK_SECONDS,
            timing.scrape_interval * TICK_SECONDS,
            scenario.noise * 100.0,
            timing.write_lag * TICK_SECONDS,
            clock(timing.operator_installed),
        ));
        let row_interval = (row_seconds / TICK_SECONDS).max(1);
        Self { lines, row_interval, writes: 0, standing: String::new(), replicas: 0 }
    }

    pub fn record(&mut self, runs: &[Run; 3], operator: &OperatorProcess) {
        let Run { cluster, autoscaler, .. } = &runs[0];
        let (at, lines_before) = (clock(cluster.now), self.lines.len());
        for event in cluster.scenario.events.iter().filter(|event| event.at == cluster.now) {
            self.lines.push(format!("{at} EVENT  {}", event.text));
            match &event.action {
                Action::Deploy(revision, _) => self.lines.extend(describe_revision(revision)),
                Action::Inject(programs) => self.lines.extend(describe_injected(programs)),
                Action::RunJob { program, .. } => self.lines.push(format!("    {program}")),
                _ => {}
            }
        }
        let standing = operator.decider.standing();
        if standing != self.standing {
            self.lines.push(format!("{at} STATUS {standing}. {}", operator.decider.explanation()));
            self.standing = standing;
        }
        if operator.writes.len() > self.writes {
            let reasons = operator.writes[self.writes..].join(", then ");
            let metrics = describe_metrics(&autoscaler.metrics);
            self.lines.push(format!("{at} WRITE  {reasons}: {metrics}"));
            self.writes = operator.writes.len();
        }
        let replicas = cluster.count(SimulatedPod::is_replica);
        if self.lines.len() > lines_before
            || replicas.abs_diff(self.replicas) * 4 > self.replicas
            || (cluster.now - START).is_multiple_of(self.row_interval)
        {
            let load = cluster.scenario.load[cluster.now];
            let [requests, jobs, front] = load.streams;
            let burst = if load.is_bursting { 'B' } else { ' ' };
            let pods = runs.each_ref().map(describe_pods).concat();
            let samples = describe_samples(cluster);
            let load = format!("{requests:.1}/{jobs:.1}/{front:.1}");
            self.lines.push(format!("{at} {pods} | {load:>14}{burst} | {samples}"));
            self.replicas = replicas;
        }
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

fn clock(tick: Tick) -> String {
    let seconds = (tick - START) * TICK_SECONDS;
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn describe_revision(revision: &Revision) -> impl Iterator<Item = String> {
    let pod_level = revision.pod_request.map(|request| format!("    pod-level request {request}"));
    revision.programs.iter().map(|program| format!("    {program}")).chain(pod_level)
}

fn describe_injected(programs: &[Program]) -> impl Iterator<Item = String> {
    programs.iter().map(|program| format!("    injected {program}"))
}

fn describe_pods(run: &Run) -> String {
    let starved = if run.starved > 0.0 { '*' } else { ' ' };
    let inactive = if run.autoscaler.last_sync.is_active { ' ' } else { '!' };
    format!("{:>4}{starved}{inactive}", run.cluster.count(SimulatedPod::is_replica))
}

/// A container that not all of the sampled pods have comes with its number of pods.
fn describe_samples(cluster: &Cluster) -> String {
    let (mut totals, mut sampled) = (BTreeMap::<&str, (u32, u32)>::new(), 0);
    for pod in cluster.pods.iter().filter(|pod| pod.is_serving()) {
        let Some(sample) = pod.sample.filter(|sample| sample.was_ready) else { continue };
        sampled += 1;
        for (program, cpu) in pod.model.programs.iter().zip(sample.cpu) {
            let (sum, pods) = totals.entry(&program.container.name).or_default();
            (*sum, *pods) = (*sum + cpu, *pods + 1);
        }
    }
    let describe = |(name, (sum, pods)): (&str, (u32, u32))| {
        let share = if pods < sampled { format!(" in {pods}") } else { String::new() };
        format!("{name} {}{share}", sum / pods)
    };
    totals.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}
