//! What the HPA controller computes, step by step.
//!
//! Each metric makes a [`Proposal`], a [`Round`] picks the largest, and a [`Scaler`] applies
//! stabilization, rate limits and bounds. A differential test holds all three to the real
//! controller.

mod proposal;
mod scaler;

use std::sync::Arc;

use k8s_openapi::api::autoscaling::v2::HPAScalingRules;

pub use proposal::{Basis, Group, Invalid, Proposal, Tally, propose};
pub use scaler::{Limit, ScaleStep, Scaler};

use super::{Behavior, Hpa, Pod, Usage};
use crate::api::{Metric, Quantity};

/// The controller's versions, where they differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rules {
    /// Up to 1.32: a container metric fails if one pod's sample lacks the container.
    V1_32,
    /// 1.33 and 1.34: such a pod counts as having no sample.
    #[default]
    V1_34,
    /// From 1.35: as 1.34, but `Utilization` fails if one pod's spec lacks the container.
    V1_35,
}

impl Rules {
    /// The rules of Kubernetes 1.`minor`.
    pub fn of_minor(minor: u32) -> Self {
        match minor {
            ..=32 => Self::V1_32,
            33 | 34 => Self::V1_34,
            _ => Self::V1_35,
        }
    }
}

/// How far a reading may stray from its target, as a fraction, before replicas change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    pub up: f64,
    pub down: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { up: 0.1, down: 0.1 }
    }
}

impl Tolerance {
    pub fn of(behavior: Option<&Behavior>) -> Self {
        let stated = |rules: &Option<HPAScalingRules>| {
            let millis = Quantity::parse_millis(&rules.as_ref()?.tolerance.as_ref()?.0).ok()?;
            Some(millis as f64 / 1000.0)
        };
        let default = Self::default();
        Self {
            up: behavior.and_then(|b| stated(&b.scale_up)).unwrap_or(default.up),
            down: behavior.and_then(|b| stated(&b.scale_down)).unwrap_or(default.down),
        }
    }

    /// The two forms round differently: 88% against 80% scales up to 1.32 and holds after it.
    fn covers(self, ratio: f64, rules: Rules) -> bool {
        match rules {
            Rules::V1_32 => (1.0 - ratio).abs() <= if ratio > 1.0 { self.up } else { self.down },
            _ => (1.0 - self.down..=1.0 + self.up).contains(&ratio),
        }
    }
}

/// One pass of the controller over a list of metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    /// One for each metric, in order.
    pub proposals: Vec<Result<Proposal, Invalid>>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The metric at this position asks for the most replicas.
    Recommends { metric: usize, replicas: u32 },
    /// The valid metrics ask for fewer replicas, which an invalid one forbids.
    ScaleDownBlocked { replicas: u32 },
    /// No metric is valid.
    Dead,
}

impl Outcome {
    /// Picks among proposals, where `None` is an invalid metric.
    pub fn of(proposals: impl IntoIterator<Item = Option<u32>>, current_replicas: u32) -> Self {
        let (mut largest, mut some_invalid) = (None, false);
        for (metric, proposal) in proposals.into_iter().enumerate() {
            match proposal {
                None => some_invalid = true,
                Some(replicas) if largest.is_some_and(|(_, most)| most >= replicas) => {}
                Some(replicas) => largest = Some((metric, replicas)),
            }
        }
        match largest {
            None => Self::Dead,
            Some((_, replicas)) if some_invalid && replicas < current_replicas => {
                Self::ScaleDownBlocked { replicas }
            }
            Some((metric, replicas)) => Self::Recommends { metric, replicas },
        }
    }

    /// What goes on to the [`Scaler`]. With `None`, replicas stay as they are.
    pub fn recommendation(self) -> Option<u32> {
        match self {
            Self::Recommends { replicas, .. } => Some(replicas),
            Self::ScaleDownBlocked { .. } | Self::Dead => None,
        }
    }
}

/// Evaluates `metrics` in place of the HPA's own. Only the controller can query Pods, Object and
/// External metrics, so their readings come from the HPA's status.
pub fn evaluate(
    metrics: &[Metric],
    hpa: &Hpa,
    pods: &[Arc<Pod>],
    usage: &Usage,
    current_replicas: u32,
    rules: Rules,
) -> Round {
    let tolerance = Tolerance::of(hpa.behavior.as_deref());
    let propose = |metric: &Metric| match metric {
        Metric::Resource(metric) => {
            propose(metric, pods, usage, current_replicas, tolerance, rules)
        }
        Metric::Other(_) => {
            proposal::from_status(metric, hpa, pods, current_replicas, tolerance, rules)
        }
    };
    let proposals: Vec<_> = metrics.iter().map(propose).collect();
    let replicas = proposals.iter().map(|proposal| Some(proposal.as_ref().ok()?.replicas));
    Round { outcome: Outcome::of(replicas, current_replicas), proposals }
}

/// The replicas that `metrics` lead to at the present load, once rate limits have run their course.
pub fn project(
    metrics: &[Metric],
    hpa: &Hpa,
    pods: &[Arc<Pod>],
    usage: &Usage,
    current_replicas: u32,
    rules: Rules,
) -> Option<u32> {
    let round = evaluate(metrics, hpa, pods, usage, current_replicas, rules);
    let replicas = match round.outcome {
        Outcome::Recommends { replicas, .. } => replicas,
        Outcome::ScaleDownBlocked { .. } => current_replicas,
        Outcome::Dead => return None,
    };
    Some(replicas.min(hpa.max_replicas).max(hpa.min_replicas))
}

#[cfg(test)]
mod tests;
