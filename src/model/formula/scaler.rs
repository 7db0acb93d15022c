//! From a recommendation to a replica count: stabilization, rate limits and bounds.

use std::collections::VecDeque;

use chrono::TimeDelta;
use k8s_openapi::api::autoscaling::v2::HPAScalingRules;

use crate::api::Time;
use crate::model::{Hpa, with_default_rules};

/// The default of the controller's `--horizontal-pod-autoscaler-downscale-stabilization`.
const DOWNSCALE_WINDOW: TimeDelta = TimeDelta::minutes(5);
/// The API server allows no longer policy period.
const LONGEST_PERIOD_MS: i64 = 1_800_000;

/// The controller's memory of one HPA. Times are in milliseconds.
#[derive(Clone, Debug)]
pub struct Scaler {
    min_replicas: u32,
    max_replicas: u32,
    /// The rules for scaling up and down, if the HPA has a `behavior`.
    rules: Option<(HPAScalingRules, HPAScalingRules)>,
    downscale_window: i64,
    recommendations: VecDeque<(i64, u32)>,
    changes: VecDeque<(i64, i64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScaleStep {
    /// The recommendation after looking back over the stabilization windows.
    pub stabilized: u32,
    pub replicas: u32,
    /// What keeps `replicas` from `stabilized`.
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    MinReplicas,
    MaxReplicas,
    ScaleUpRate,
    ScaleDownRate,
    /// The controller leaves a workload at zero replicas alone.
    ScaledToZero,
}

impl Scaler {
    /// A scaler with no past, so its first step shows rate limits and bounds alone.
    pub fn new(hpa: &Hpa) -> Self {
        let behavior = hpa.behavior.as_deref().map(with_default_rules);
        Self {
            min_replicas: hpa.min_replicas,
            max_replicas: hpa.max_replicas,
            rules: behavior.and_then(|behavior| behavior.scale_up.zip(behavior.scale_down)),
            downscale_window: DOWNSCALE_WINDOW.num_milliseconds(),
            recommendations: VecDeque::new(),
            changes: VecDeque::new(),
        }
    }

    /// For a controller that runs with another window than the default.
    pub fn with_downscale_window(self, window: TimeDelta) -> Self {
        Self { downscale_window: window.num_milliseconds(), ..self }
    }

    /// The controller takes the replicas that it first finds as a recommendation.
    pub fn starting_from(mut self, replicas: u32, now: Time) -> Self {
        self.recommendations.push_back((now.timestamp_millis(), replicas));
        self
    }

    pub fn step(&mut self, recommendation: Option<u32>, current: u32, now: Time) -> ScaleStep {
        let now = now.timestamp_millis();
        if current == 0 && self.min_replicas > 0 {
            return ScaleStep { stabilized: 0, replicas: 0, limit: Some(Limit::ScaledToZero) };
        }
        // Out of bounds, the controller does not look at the metrics.
        let in_bounds = (self.min_replicas..=self.max_replicas).contains(&current);
        let stabilized = match recommendation {
            Some(recommendation) if in_bounds => self.stabilize(recommendation, current, now),
            _ => current,
        };
        let (paced, rate) = if stabilized > current {
            (stabilized.min(self.most(current, now).max(current)), Limit::ScaleUpRate)
        } else if stabilized < current {
            (stabilized.max(self.fewest(current, now).min(current)), Limit::ScaleDownRate)
        } else {
            (current, Limit::ScaleUpRate)
        };
        let replicas = paced.max(self.min_replicas).min(self.max_replicas);
        let limit = (replicas != stabilized).then_some(match replicas {
            _ if replicas == self.max_replicas && stabilized > replicas => Limit::MaxReplicas,
            _ if replicas == self.min_replicas && stabilized < replicas => Limit::MinReplicas,
            _ => rate,
        });
        if replicas != current && self.rules.is_some() {
            self.changes.retain(|(at, _)| now - at < LONGEST_PERIOD_MS);
            self.changes.push_back((now, i64::from(replicas) - i64::from(current)));
        }
        ScaleStep { stabilized, replicas, limit }
    }

    fn stabilize(&mut self, recommendation: u32, current: u32, now: i64) -> u32 {
        let window = |rules: &HPAScalingRules| {
            rules.stabilization_window_seconds.map(|seconds| i64::from(seconds) * 1000)
        };
        let (up, down) = self.rules.as_ref().map_or((None, None), |(u, d)| (window(u), window(d)));
        let (up, down) = (up.unwrap_or(0), down.unwrap_or(self.downscale_window));
        while self.recommendations.pop_front_if(|(at, _)| now - *at >= up.max(down)).is_some() {}

        let within = |window: i64| {
            let recent = self.recommendations.iter().filter(move |(at, _)| now - at < window);
            recent.map(|(_, replicas)| *replicas)
        };
        let highest = within(down).fold(recommendation, u32::max);
        let stabilized = match self.rules {
            Some(_) => current.max(within(up).fold(recommendation, u32::min)).min(highest),
            None => highest,
        };
        self.recommendations.push_back((now, recommendation));
        stabilized
    }

    fn most(&self, current: u32, now: i64) -> u32 {
        match &self.rules {
            Some((up, _)) => self.furthest(up, 1.0, current, now),
            None => current.saturating_mul(2).max(4),
        }
    }

    fn fewest(&self, current: u32, now: i64) -> u32 {
        self.rules.as_ref().map_or(0, |(_, down)| self.furthest(down, -1.0, current, now))
    }

    /// How far the policies let replicas go in a direction, which is 1 or -1.
    fn furthest(&self, rules: &HPAScalingRules, direction: f64, current: u32, now: i64) -> u32 {
        let allowed = rules.policies.iter().flatten().map(|policy| {
            let period = i64::from(policy.period_seconds) * 1000;
            let recent = self.changes.iter().filter(|(at, _)| now - at < period);
            let start = (i64::from(current) - recent.map(|(_, by)| by).sum::<i64>()) as f64;
            let step = direction * f64::from(policy.value);
            match policy.type_.as_str() {
                "Pods" => (start + step) as u32,
                _ if direction > 0.0 => (start * (1.0 + step / 100.0)).ceil() as u32,
                _ => (start * (1.0 + step / 100.0)) as u32,
            }
        });
        let chosen = match (rules.select_policy.as_deref(), direction > 0.0) {
            (Some("Disabled"), _) => None,
            (Some("Min"), true) => allowed.min(),
            (Some("Min"), false) | (_, true) => allowed.max(),
            (_, false) => allowed.min(),
        };
        chosen.unwrap_or(current)
    }
}
