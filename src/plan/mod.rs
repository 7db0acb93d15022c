//! The decision: from what the cluster shows and what we remember, to the metrics to write.
//!
//! It is a pipeline. Each stage is a function that returns one value, and reads only those before it:
//!
//! | Stage        | Answers                                                    |
//! |--------------|------------------------------------------------------------|
//! | `policy`     | What has the user asked for, and may the HPA be written?   |
//! | `containers` | Which container is which, across renames, and is the app?  |
//! | `declared`   | Which metrics did the user last write?                     |
//! | `verdict`    | What do the sidecars do to a pod-wide metric?              |
//! | `desired`    | Which metrics should the HPA have, now and at rest?        |
//! | `action`     | Is that to be written now?                                 |
//! | `status`     | What is there to report, once the write has been tried?    |
//!
//! [`decide`] runs them for the operator. [`advise`] and [`release()`] stop at `desired`. All that
//! carries over from one pass to the next is in [`Memory`], and all of that is stored, so a restart
//! at any instant gives the same next write.

mod action;
mod admission;
mod advice;
mod backoff;
mod containers;
mod declared;
mod desired;
pub mod flagger;
mod generated;
mod measure;
mod memory;
mod policy;
mod problem;
mod release;
mod sizes;
mod snapshot;
mod state;
pub mod status;
mod stored;
#[cfg(test)]
mod tests;
mod verdict;

pub use self::action::{Action, Wait, Write};
pub use self::advice::{Advice, Recommendation};
use self::containers::Containers;
pub use self::containers::RolloutPhase;
use self::declared::Declared;
pub use self::desired::Reason;
pub use self::generated::metrics as generated_metrics;
pub use self::memory::Memory;
pub use self::policy::{Controls, Hold, Policy};
pub use self::problem::{Problem, owner_advice};
pub use self::release::{Release, ReleaseTo, release};
use self::snapshot::Subject;
pub use self::snapshot::{Snapshot, foreign_pods};
pub use self::state::State;
use crate::analysis::History;
use crate::api::Time;
use crate::model::Usage;

/// A history with fewer samples says no more than the present does.
pub const USEFUL_SAMPLES: u32 = 20;

pub struct Decision {
    /// What to remember if nothing is written. [`Memory::note_write`] takes in a write that is made.
    pub memory: Memory,
    pub plan: Result<Plan, Problem>,
}

#[derive(Clone)]
pub struct Plan {
    pub advice: Advice,
    pub hold: Option<Hold>,
    pub action: Action,
    pub phase: RolloutPhase,
}

/// `usage` is `None` while the metrics API does not answer.
pub fn decide(
    snapshot: &Snapshot,
    usage: Option<&Usage>,
    mut memory: Memory,
    controls: Controls,
    now: Time,
) -> Decision {
    let plan = Subject::read(snapshot, usage, memory.state.as_ref(), now).and_then(|subject| {
        let policy = policy::policy(&subject, controls);
        let containers = containers::containers(&subject, &policy, &memory)?;
        let declared = declared::declared(&subject, &policy, &containers);
        let sample = measure::record(&subject, &policy, &containers, &mut memory);
        let history = &memory.history;
        let known = Known { subject: &subject, policy: &policy, containers, declared, history };
        let assessment = verdict::verdict(&known, &memory, false);
        let desired = desired::desired(&known, &assessment);
        let (action, state) = action::action(&known, &desired);

        let phase = known.containers.groups.phase;
        let advice = Advice::new(&known, assessment, desired, sample);
        memory.note_pass(state, &advice.assessment, subject.workload.desired_replicas(), now);
        Ok(Plan { advice, hold: policy.hold, action, phase })
    });
    Decision { memory, plan }
}

/// What the operator would report, with or without an object of ours on the target. Unless `history`
/// has [`USEFUL_SAMPLES`], the verdict goes by the present usage alone.
pub fn advise(
    snapshot: &Snapshot,
    usage: Option<&Usage>,
    history: History,
    now: Time,
) -> Result<Advice, Problem> {
    let is_useful = history.samples() >= USEFUL_SAMPLES;
    let history = if is_useful { history } else { History::default() };
    let mut memory = Memory { history, ..snapshot.stored_memory() };

    let subject = Subject::read(snapshot, usage, memory.state.as_ref(), now)?;
    let policy = policy::policy(&subject, Controls::default());
    let containers = containers::containers(&subject, &policy, &memory)?;
    let declared = declared::declared(&subject, &policy, &containers);
    let sample = measure::record(&subject, &policy, &containers, &mut memory);
    let history = &memory.history;
    let known = Known { subject: &subject, policy: &policy, containers, declared, history };
    let assessment = verdict::verdict(&known, &memory, !is_useful);
    let desired = desired::desired(&known, &assessment);

    let on_apps = desired::on_apps(&known, &assessment);
    let on_apps = on_apps.map(|metrics| Recommendation::new(&known, &assessment, metrics));
    let on_apps_once_resized = desired::on_apps_once_resized(&known, &assessment);
    Ok(Advice { on_apps, on_apps_once_resized, ..Advice::new(&known, assessment, desired, sample) })
}

/// The answers of the first three stages and the samples so far, which every later one reads.
struct Known<'a> {
    subject: &'a Subject<'a>,
    policy: &'a Policy<'a>,
    containers: Containers,
    declared: Declared,
    history: &'a History,
}
