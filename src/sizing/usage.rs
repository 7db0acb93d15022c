//! What sizing needs to know about one sidecar's CPU. All of it is per pod, in millicores.

use chrono::TimeDelta;

use super::MeasuredPod;
use crate::analysis::Sample;
use crate::api::{Pattern, Period};
use crate::model::Container;

const FEWEST_SAMPLES: u32 = 20;
/// In multiples of `minDuration`. By default that is 20 hours, which hold a day's busy time.
const SHORTEST_HISTORY: i32 = 20;
/// With this share of its samples at the ceiling, they no longer show what a sidecar needs.
const MOSTLY_SATURATED: f64 = 0.1;
/// A normal distribution has its 90th percentile this many deviations above its mean.
const DEVIATIONS_TO_P90: f64 = 1.28;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UsageKind {
    /// It uses `base + slope × the app's CPU` while it is not throttled.
    FollowsApp { base: f64, slope: f64 },
    /// Replicas relieve it, but its work is not the app's.
    OwnTraffic,
    /// It is idle, keeps its own schedule, or spins.
    Unrelieved,
    /// It is held at its ceiling, and nothing tells what it would use.
    Throttled,
    /// The app's load has not varied enough to tell.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SidecarUsage {
    pub kind: UsageKind,
    pub mean: f64,
    pub deviation: f64,
    pub p90: f64,
    pub peak: f64,
}

impl SidecarUsage {
    /// Its usual CPU with the app at this level, and no burst of its own.
    pub fn quiet(&self, app: f64) -> f64 {
        match self.kind {
            UsageKind::FollowsApp { base, slope } => base + slope * app,
            _ => (self.mean - self.deviation).max(0.0),
        }
    }
}

impl<'a> MeasuredPod<'a> {
    /// The containers that are no app.
    pub(super) fn sidecars(&self) -> impl Iterator<Item = &'a Container> {
        self.shape.containers.iter().filter(|container| !self.is_app(&container.name))
    }

    /// Without enough history, a sentence that says what is needed.
    pub(super) fn usage_of(&self, container: &Container) -> Result<SidecarUsage, String> {
        let name = &container.name;
        let needed = self.shortest_history();
        let sidecar = self.assessment.sidecar(name);
        let Some(sidecar) = sidecar.filter(|s| s.samples >= FEWEST_SAMPLES && s.duration >= needed)
        else {
            return Err(format!(
                "A size for {name} needs {FEWEST_SAMPLES} samples over {}, from Prometheus or the \
                 operator.",
                Period(needed),
            ));
        };

        let (mean, deviation, peak) = (sidecar.usual, sidecar.deviation, sidecar.peak);
        let is_unexplained = self.is_saturation_unexplained(sidecar);
        let kind = match sidecar.pattern {
            Pattern::FollowsLoad => {
                UsageKind::FollowsApp { base: sidecar.base, slope: sidecar.slope }
            }
            _ if sidecar.serves_load() => UsageKind::OwnTraffic,
            _ if is_unexplained && sidecar.saturated_share >= MOSTLY_SATURATED => {
                UsageKind::Throttled
            }
            Pattern::Unknown if !sidecar.is_known_not_to_serve() => UsageKind::Unknown,
            _ if is_unexplained => UsageKind::Unknown,
            _ => UsageKind::Unrelieved,
        };
        let estimate = (mean + DEVIATIONS_TO_P90 * deviation).min(peak);
        let p90 = self
            .percentile(90, |sample| {
                sample.sidecars.iter().find(|(of, _)| of == name).map(|(_, cpu)| *cpu)
            })
            .unwrap_or(estimate);
        Ok(SidecarUsage { kind, mean, deviation, p90, peak })
    }

    /// A history never quite spans its window, so a wait for all of it would not end.
    pub(super) fn shortest_history(&self) -> TimeDelta {
        (self.analysis.min_duration.0 * SHORTEST_HISTORY).min(self.analysis.window.0 * 8 / 10)
    }

    /// `None` without samples.
    pub(super) fn percentile(
        &self,
        percent: usize,
        cpu: impl Fn(&Sample) -> Option<f64>,
    ) -> Option<f64> {
        let mut cpu = Vec::from_iter(self.samples.iter().filter_map(cpu));
        let position = cpu.len().checked_sub(1)? * percent / 100;
        Some(*cpu.select_nth_unstable_by(position, f64::total_cmp).1)
    }
}
