//! From the pods' samples to the workload's history.

use std::sync::Arc;

use chrono::TimeDelta;

use super::containers::Containers;
use super::snapshot::Subject;
use super::{Memory, Policy};
use crate::analysis::Sample;
use crate::model::{Pod, PodUsage, Usage};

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
    let request = containers.shape().container(containers.app()).and_then(|app| app.cpu_request);
    if containers.groups.cpu_requests(&identities.app).any(|old| Some(old) != request) {
        history.note_app_resized();
    }
    Some(sample)
}

/// The pods' samples. That of a pod which has just started, or one that lacks a container, counts
/// only when there is no better one.
pub(super) fn best_samples<'a>(
    pods: impl Iterator<Item = &'a Arc<Pod>>,
    usage: &'a Usage,
) -> Vec<(&'a Arc<Pod>, &'a PodUsage)> {
    let mut samples: Vec<_> = pods.filter_map(|pod| Some((pod, usage.of(&pod.id.name)?))).collect();
    for is_good in [is_warm, is_whole] {
        if samples.iter().any(|(pod, sample)| is_good(pod, sample)) {
            samples.retain(|(pod, sample)| is_good(pod, sample));
        }
    }
    samples
}

fn is_warm(pod: &Pod, sample: &PodUsage) -> bool {
    pod.ready_changed.is_none_or(|at| sample.at.signed_duration_since(at) >= WARM_UP)
}

/// A StatefulSet's new pod takes the name of the old one, and for a while its last sample too.
fn is_whole(pod: &Pod, sample: &PodUsage) -> bool {
    pod.shape.containers.iter().all(|container| sample.container(&container.name).is_some())
}

/// Old pods count under today's names. A container without a sample is left out, not zero.
fn sample<'a>(subject: &Subject<'a>, containers: &Containers) -> Option<Sample> {
    let (usage, live) = (subject.usage?, &containers.shape().containers);
    let position = |id: &str| containers.groups.live.position(id);
    let app = position(&containers.identities.app)?;

    let mut samples = best_samples(subject.serving_pods(), usage);
    let readings = |&(pod, sample): &(&'a Arc<Pod>, &'a PodUsage)| {
        let ids = containers.groups.identities(pod).unwrap_or_default();
        (pod.shape.containers.iter().zip(ids)).filter_map(move |(container, id)| {
            Some((position(id)?, sample.container(&container.name)?.cpu))
        })
    };
    samples.retain(|sample| readings(sample).any(|(position, _)| position == app));
    let newest = samples.iter().map(|(_, sample)| sample.at).max()?;
    let pods = subject.serving_pods().count() as u32;

    let mut totals = vec![(0.0, 0u32); live.len()];
    for (position, cpu) in samples.iter().flat_map(readings) {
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
