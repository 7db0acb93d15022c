//! Whether to write the HPA now.

use chrono::TimeDelta;

use super::admission::rewrite_annotation;
use super::declared::{Edit, MetricRoles};
use super::desired::Desired;
use super::{Hold, Known, Reason, State};
use crate::api::{Metric, Time};
use crate::model::{Hpa, Progress};

const TWO_HPA_SYNCS: TimeDelta = TimeDelta::seconds(30);

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// The HPA is as it should be.
    Nothing,
    /// It should have these metrics, but may not be written.
    Hold(Hold, Vec<Metric>),
    Wait(Wait),
    Write(Box<Write>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A migration waits for its turn.
    Turn,
    /// Another writer undid the last repair at once.
    BackOff { until: Time },
}

/// One request to the API server, which sets the metrics and the annotation together.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub reason: Reason,
    pub metrics: Vec<Metric>,
    /// The state annotation, or `None` to remove it.
    pub annotation: Option<String>,
    /// The annotation for the admission policy, or `None` to remove it.
    pub rewrite: Option<String>,
    /// The state once this is written.
    pub state: State,
}

impl Action {
    pub fn write(&self) -> Option<&Write> {
        match self {
            Self::Write(write) => Some(write),
            _ => None,
        }
    }
}

/// Also returns the state to remember for as long as nothing is written.
pub(super) fn action(known: &Known, desired: &Desired) -> (Action, State) {
    let (subject, now) = (known.subject, known.subject.now);
    let (previous, live) = (subject.previous(), subject.live_metrics());
    let mut kept = present_state(known);
    let metrics =
        MetricRoles { declared: kept.metrics.declared.clone(), written: desired.written.clone() };
    let differs = !metrics.describes(live) || known.declared.template_differs;

    let live_rewrite = subject.hpa.and_then(|hpa| hpa.rewrite.as_ref());
    let cannot_generate = subject.hpa.is_none() && desired.problem.is_some();
    if known.policy.hold.is_some() || cannot_generate {
        let kept = kept.revised(previous);
        let action = match known.policy.hold {
            // The admission policy would go on holding metrics that we no longer look after.
            Some(_) if known.policy.may_write_annotations && live_rewrite.is_some() => {
                Action::Write(Box::new(Write {
                    reason: Reason::StateSaved,
                    metrics: live.to_vec(),
                    annotation: subject.hpa.and_then(|hpa| hpa.state.clone()),
                    rewrite: None,
                    state: kept.clone(),
                }))
            }
            Some(hold) if desired.is_queued => Action::Hold(hold, desired.recommended.clone()),
            Some(hold) if differs => Action::Hold(hold, metrics.written_metrics()),
            _ => Action::Nothing,
        };
        return (action, kept);
    }

    if differs && known.declared.edit == Edit::Reverted {
        let manager = subject.hpa.and_then(|hpa| hpa.metrics_manager.as_deref());
        let is_rolling_out = subject.workload.progress() == Progress::Rolling;
        kept.backoff.reverted(manager, is_rolling_out, now);
    }
    // A back-off must not hold up a rename, or what the user has just asked for.
    if known.declared.edit == Edit::Redeclared || known.containers.have_changed {
        kept.backoff.repaired(now);
    }
    let waiting = kept.backoff.waiting_until(subject.hpa.is_none_or(Hpa::is_dead), now);
    if let (Some(until), true) = (waiting, differs) {
        return (Action::Wait(Wait::BackOff { until }), kept.revised(previous));
    }

    let mut next = State {
        generation: known.policy.generation.unwrap_or(kept.generation),
        metrics,
        scaling: desired.scaling.clone(),
        bridge: desired.bridge.clone(),
        transitional: desired.transitional,
        ..kept.clone()
    };
    next.backoff.repaired(now);
    if differs && desired.cause != Reason::BridgeRetuned {
        let is_failing = subject.hpa.is_some_and(|hpa| hpa.status.readings.contains(&None));
        next.read_by = is_failing.then(|| now + TWO_HPA_SYNCS);
    }
    let next = next.revised(previous);
    let rewrite = rewrite(known, &next);
    if !differs && is_annotated_with(known, &next) && live_rewrite == rewrite.as_ref() {
        return (if desired.is_queued { Action::Wait(Wait::Turn) } else { Action::Nothing }, next);
    }
    let kept = kept.revised(previous);
    let state = next.revised(Some(&kept));
    // Order means nothing to the HPA controller, so the user's is never written over.
    let is_same = state.metrics.describes(live);
    let write = Write {
        reason: if differs { desired.cause } else { Reason::StateSaved },
        metrics: if is_same { live.to_vec() } else { state.metrics.written_metrics() },
        annotation: state.needs_annotation().then(|| state.encode()),
        rewrite,
        state,
    };
    (Action::Write(write.into()), kept)
}

/// The stored state, with the template and the user's edits taken in.
fn present_state(known: &Known) -> State {
    let previous = known.subject.previous();
    State {
        revision: 0,
        target: known.subject.snapshot.target.to_string(),
        generation: previous.map_or(0, |previous| previous.generation),
        identities: known.containers.identities.clone(),
        metrics: known.declared.metrics.clone(),
        scaling: known.standing_scaling(),
        bridge: known.declared.bridge.clone(),
        transitional: previous.is_some_and(|previous| previous.transitional),
        read_by: previous.and_then(|previous| previous.read_by),
        backoff: previous.map(|previous| previous.backoff.clone()).unwrap_or_default(),
    }
}

/// Nobody re-applies a generated HPA, and without our object nothing is held.
fn rewrite(known: &Known, state: &State) -> Option<String> {
    let is_held = known.policy.generation.is_some()
        && known.policy.generated.is_none()
        && known.subject.snapshot.scaled_object.is_none();
    if !is_held || state.metrics.describes(state.metrics.declarations()) {
        return None;
    }
    rewrite_annotation(&state.declared_metrics(), &state.metrics.written_metrics())
}

fn is_annotated_with(known: &Known, state: &State) -> bool {
    if state.needs_annotation() {
        known.subject.annotation.as_ref() == Some(state)
    } else {
        known.subject.hpa.is_none_or(|hpa| hpa.state.is_none())
    }
}
