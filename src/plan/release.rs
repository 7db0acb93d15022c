//! The metrics to leave on an HPA that the operator will no longer look after.

use std::sync::Arc;

use super::snapshot::Subject;
use super::{
    Controls, Known, Memory, Problem, Snapshot, State, containers, declared, desired, policy,
};
use crate::api::{Metric, Time};
use crate::model::Hpa;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseTo {
    /// What it scales on now, with no bridge, no old name and no guard on trial.
    Ours,
    /// What its user last wrote, under today's container names.
    Declared,
}

#[derive(Debug, PartialEq)]
pub struct Release {
    pub metrics: Vec<Metric>,
    /// Some running pods lack a container that the metrics name.
    pub mid_rename: bool,
    /// Why one of the metrics cannot be computed, even once the pods are up to date.
    pub flaw: Option<String>,
}

/// `None` if nothing is stored about this HPA.
pub fn release(
    snapshot: &Snapshot,
    hpa: &Arc<Hpa>,
    to: ReleaseTo,
    now: Time,
) -> Result<Option<Release>, Problem> {
    let Memory { state, history, .. } = snapshot.stored_memory();
    let mirror = state.filter(State::needs_annotation);
    let Some(stored) = State::read(hpa)?.or(mirror.clone()) else { return Ok(None) };
    // Without our object the HPA is read as it stands, even a generated one.
    let snapshot = Snapshot { autoscaling: None, hpas: vec![hpa.clone()], ..snapshot.clone() };
    let for_workload = Subject::read(&snapshot, None, mirror.as_ref(), now).and_then(|subject| {
        let policy = policy::policy(&subject, Controls::default());
        let containers = containers::containers(&subject, &policy, &Memory::default())?;
        let declared = declared::declared(&subject, &policy, &containers);
        let history = &history;
        let known = Known { subject: &subject, policy: &policy, containers, declared, history };
        let metrics = match to {
            ReleaseTo::Ours => desired::as_it_stands(&known),
            ReleaseTo::Declared => desired::as_declared(&known),
        };
        let (groups, mut names) =
            (&known.containers.groups, metrics.iter().filter_map(Metric::container));
        let at_rest = groups.at_rest(true);
        Ok(Release {
            mid_rename: names.any(|name| groups.some_running_lack(name, true)),
            flaw: metrics.iter().find_map(|metric| at_rest.flaw(metric)),
            metrics,
        })
    });
    Ok(Some(for_workload.unwrap_or_else(|_| {
        // With no workload to say which names are current, the user's own are the best guess.
        let undo = (to == ReleaseTo::Declared || stored.transitional)
            && stored.metrics.describes(&hpa.metrics);
        let metrics = if undo { stored.declared_metrics() } else { hpa.metrics.clone() };
        Release { metrics, mid_rename: false, flaw: None }
    })))
}
