//! What sizing needs to know about one sidecar's CPU. All of it is per pod, in millicores.

use chrono::TimeDelta;

use super::MeasuredPod;
use crate::api::{Pattern, Period};
use crate::model::Container;

const FEWEST_SAMPLES: u32 = 20;
/// In multiples of `minDuration`. By default that is 20 hours, which hold a day's busy time.
const SHORTEST_HISTORY: i32 = 20;
/// A normal distribution has its 90th percentile this many deviations above its mean.
const DEVIATIONS_TO_P90: f64 = 1.28;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Behavior {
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
    pub behavior: Behavior,
    pub mean: f64,
    pub deviation: f64,
    pub p90: f64,
    pub peak: f64,
}

impl SidecarUsage {
    /// Its usual CPU with the app at this level, and no burst of its own.
    pub fn quiet(&self, app: f64) -> f64 {
        match self.behavior {
            Behavior::FollowsApp { base, slope } => base + slope * app,
            _ => (self.mean - self.deviation).max(0.0),
        }
    }
}

impl<'a> MeasuredPod<'a> {
    /// The containers that are no app.
    pub(super) fn sidecars(&self) -> impl Iterator<Item = &'a Container> {
        self.shape.containers.iter().filter(|container| container.name != self.app)
    }

    /// Without enough history, a sentence that says what is needed.
    pub(super) fn usage_of(&self, container: &Container) -> Result<SidecarUsage, String> {
        let name = &container.name;
        let of_sidecar = |sample: &'a crate::analysis::Sample| {
            Some((sample, sample.sidecars.iter().find(|(sidecar, _)| sidecar == name)?.1))
        };
        let seen = Vec::from_iter(self.samples.iter().filter_map(of_sidecar));
        let observed = seen.first().zip(seen.last()).map(|((a, _), (b, _))| b.at - a.at);
        let (count, observed) = (seen.len() as u32, observed.unwrap_or_default());

        let needed = self.shortest_history();
        let sidecar = self.assessment.sidecar(name);
        let (Some(sidecar), true) = (sidecar, count >= FEWEST_SAMPLES && observed >= needed) else {
            return Err(format!(
                "A size for {name} needs {FEWEST_SAMPLES} samples over {}, from Prometheus or the \
                 operator.",
                Period(needed),
            ));
        };

        let average = |values: &mut dyn Iterator<Item = f64>| {
            let (sum, count) = values.fold((0.0, 0.0), |(sum, n), value| (sum + value, n + 1.0));
            sum / f64::max(count, 1.0)
        };
        let mean = average(&mut seen.iter().map(|(_, cpu)| *cpu));
        let deviation = average(&mut seen.iter().map(|(_, cpu)| (cpu - mean).powi(2))).sqrt();
        let peak = seen.iter().map(|(_, cpu)| *cpu).fold(0.0, f64::max);
        let ceiling = container.cpu_ceiling().map_or(f64::MAX, |ceiling| ceiling as f64 * 0.9);
        let free = seen.iter().filter(|(_, cpu)| *cpu < ceiling);
        let slope = sidecar.slope;
        let base = average(&mut free.map(|(sample, cpu)| cpu - slope * sample.app)).max(0.0);

        let behavior = match sidecar.pattern {
            Pattern::FollowsLoad => Behavior::FollowsApp { base, slope },
            Pattern::Independent if sidecar.slope > 0.0 => Behavior::OwnTraffic,
            Pattern::Independent | Pattern::Idle => Behavior::Unrelieved,
            Pattern::Saturated => Behavior::Throttled,
            Pattern::Unknown => Behavior::Unknown,
        };
        let estimate = (mean + DEVIATIONS_TO_P90 * deviation).min(peak);
        let p90 = self.recorded_p90(name).unwrap_or(estimate);
        Ok(SidecarUsage { behavior, mean, deviation, p90, peak })
    }

    /// A history never quite spans its window, so a wait for all of it would not end.
    pub(super) fn shortest_history(&self) -> TimeDelta {
        (self.analysis.min_duration.0 * SHORTEST_HISTORY).min(self.analysis.window.0 * 8 / 10)
    }

    fn recorded_p90(&self, name: &str) -> Option<f64> {
        let all = self.samples.iter().flat_map(|sample| &sample.sidecars);
        let mut cpu = Vec::from_iter(all.filter(|(of, _)| of == name).map(|(_, cpu)| *cpu));
        let position = cpu.len().checked_sub(1)? * 9 / 10;
        Some(*cpu.select_nth_unstable_by(position, f64::total_cmp).1)
    }
}
