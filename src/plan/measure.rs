//! From the pods' samples to the workload's history.

use chrono::TimeDelta;

use super::containers::Containers;
use super::snapshot::Subject;
use super::{Memory, Policy};
use crate::analysis::Sample;

/// A sample averages over up to a minute, so a younger pod's holds the CPU of its start.
const WARM_UP: TimeDelta = TimeDelta::minutes(1);

/// Brings the history up to today's names, adds the present sample to it, and returns that.
pub(super) fn record(
    subject: &Subject,
    policy: &Policy,
    containers: &Containers,
    memory: &mut Memory,
) -> Option<Sample> {
    let (identities, history) = (&containers.identities, &mut memory.history);
    let former_app = match &memory.state {
        Some(older) => {
            history.rename(&identities.renames_since(&older.identities));
            identities.former_app(&older.identities)
        }
        // A history that comes without a state has every container but its app as a sidecar.
        None if history.level(Some(containers.app())).is_some() => {
            let mut names = containers.shape().containers.iter().map(|c| c.name.as_str());
            names.find(|name| history.level(Some(name)).is_none())
        }
        None => None,
    };
    if let Some(former_app) = former_app {
        history.change_app(former_app, containers.app());
        memory.assessment = None;
    }
    let sample = sample(subject, containers)?;
    history.record(&sample, containers.shape(), policy.analysis.window.0);
    Some(sample)
}

/// Old pods count under today's names. A container without a sample is left out, not zero.
fn sample(subject: &Subject, containers: &Containers) -> Option<Sample> {
    let (usage, live) = (subject.usage?, &containers.shape().containers);
    let position = |id: &str| containers.groups.live.position(id);
    let app = position(&containers.identities.app)?;

    let (mut pods, mut sampled) = (0u32, Vec::new());
    for pod in subject.serving_pods() {
        pods += 1;
        let Some((sample, ids)) = usage.of(&pod.id.name).zip(containers.groups.identities(pod))
        else {
            continue;
        };
        let readings = (pod.shape.containers.iter().zip(ids)).filter_map(|(container, id)| {
            Some((position(id)?, sample.container(&container.name)?.cpu))
        });
        let is_warm =
            pod.ready_changed.is_none_or(|at| sample.at.signed_duration_since(at) >= WARM_UP);
        if readings.clone().any(|(position, _)| position == app) {
            sampled.push((sample.at, is_warm, readings));
        }
    }
    let newest = sampled.iter().map(|(at, ..)| *at).max()?;
    // Pods that have just started are all there is to go by when none is older.
    if sampled.iter().any(|(_, is_warm, _)| *is_warm) {
        sampled.retain(|(_, is_warm, _)| *is_warm);
    }
    let mut totals = vec![(0.0, 0u32); live.len()];
    for (position, cpu) in sampled.into_iter().flat_map(|(.., readings)| readings) {
        totals[position] = (totals[position].0 + cpu as f64, totals[position].1 + 1);
    }
    let mean = |position: usize| totals[position].0 / f64::from(totals[position].1);
    let sidecars = (0..live.len()).filter(|&position| position != app && totals[position].1 > 0);
    Some(Sample {
        at: newest,
        pods,
        app: mean(app),
        sidecars: sidecars.map(|position| (live[position].name.clone(), mean(position))).collect(),
    })
}
