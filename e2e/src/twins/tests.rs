use std::sync::Arc;

use sidecar_hpa::api::{Metric, Target};
use sidecar_hpa::model::formula::{self, Tolerance};

use super::cluster::SimulatedPod;
use super::runs::Run;
use super::scenario::{END, START};
use super::{autoscaler, generator, objects};

#[test]
fn sums_over_groups_propose_what_the_formula_does_pod_by_pod() {
    let (mut valid, mut invalid) = (0, 0);
    for seed in 0..40 {
        let scenario = generator::scenario(seed);
        let app = &scenario.revision.programs[0].container.name;
        let mut run = Run::settled(&scenario);
        let mut metrics = run.autoscaler.metrics.to_vec();
        metrics.push(Metric::container_cpu(app, Target::Utilization(60)));
        metrics.push(Metric::container_cpu(app, Target::millicores(300)));
        for now in START..END {
            run.begin_tick(now);
            let cluster = &run.cluster;
            // The formula does not know since when a pod has been ready.
            let as_counted = |pod: &SimulatedPod| {
                let mut object = objects::pod_object(pod).clone();
                Arc::make_mut(&mut object).ready &= pod.sample.is_none_or(|s| s.was_ready);
                object
            };
            if now % 7 == 0 {
                let pods: Vec<_> = cluster.pods.iter().map(as_counted).collect();
                let (usage, replicas) = (objects::usage(cluster), cluster.deployment.replicas);
                for metric in &metrics {
                    let (source, tolerance) = (metric.resource().unwrap(), Tolerance::default());
                    let expected = formula::propose(
                        source,
                        &pods,
                        &usage,
                        replicas,
                        tolerance,
                        scenario.rules,
                    );
                    *if expected.is_ok() { &mut valid } else { &mut invalid } += 1;
                    let proposal = autoscaler::propose(metric, cluster);
                    assert_eq!(proposal, expected.ok(), "seed {seed}, tick {now}, {metric}");
                }
            }
            run.autoscaler.sync(&mut run.cluster);
            run.cluster.serve();
        }
    }
    assert!(valid > 1000 && invalid > 1000, "{valid} valid and {invalid} invalid");
}

#[test]
fn the_runs_are_the_same_until_the_operator_writes() {
    let summary = super::compare(0..30);
    let unwritten: Vec<_> = summary.0.iter().filter(|comparison| comparison.writes == 0).collect();
    assert!(!unwritten.is_empty());
    for comparison in unwritten {
        assert_eq!(comparison.ours, comparison.untouched, "{comparison}");
    }
}

#[test]
fn a_replay_ends_with_the_figures_of_the_same_seed() {
    let summary = super::compare(7..8);
    assert!(super::replay(7, 300).ends_with(&summary.0[0].to_string()));
}
