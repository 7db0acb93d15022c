//! From CPU samples to a verdict: what the sidecars do to a pod-wide metric, and which need a guard.
//!
//! [`History`] sums the samples. [`assess`] finds each sidecar's pattern and relief, then the
//! verdict. [`Guards`] turns those into metrics. `docs/decision.md` gives the reasons.

mod assessment;
mod guards;
mod history;
mod message;
mod moments;
mod next_step;
mod pattern;
mod purpose;
mod reach;
mod relief;
pub mod replay;
mod series;
mod trial;
mod verdict;

pub use assessment::{Assessment, Load, MetricChange, Question, SidecarAssessment};
pub use guards::{Guard, GuardInput, GuardPhase, Guards, guard_target};
pub use history::{History, Level, Sample, UnreadableHistory, is_throttled};
pub use message::Message;
pub use pattern::WITHIN_REQUEST_PERCENT;
pub use purpose::{Purpose, image_name, is_known_sidecar, is_web_server};
pub use reach::{NEGLIGIBLE_MILLICORES, TOKEN_TARGET, TargetOf};
pub use relief::{RELIEVED, ROOM_FOR_WORK, Relief, TELLING_CHANGE, resting_level};
pub use trial::{LONG_SPIKE, Trial};
pub use verdict::{DILUTED, assess};

/// Applies old → new names all at once. An entry that is renamed onto another replaces it.
fn rename_keys<T>(entries: &mut Vec<(String, T)>, pairs: &[(String, String)]) {
    let new_name = |name: &String| pairs.iter().find(|(old, _)| old == name).map(|(_, new)| new);
    let taken: Vec<_> = entries.iter().filter_map(|(name, _)| new_name(name)).collect();
    entries.retain(|(name, _)| new_name(name).is_some() || !taken.contains(&name));
    for (name, _) in entries {
        if let Some(new) = new_name(name) {
            name.clone_from(new);
        }
    }
}

#[cfg(test)]
mod tests;
