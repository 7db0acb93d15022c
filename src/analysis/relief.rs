//! Whether more replicas relieve a container.
//!
//! Relief is -Δlog(CPU per pod) ÷ Δlog(pods) across a change of replicas: 1 for work that the pods
//! share, 0 for work that each pod does anyway. Scale-downs are the clean experiment, as they come
//! minutes after their cause. A scale-up comes together with the load or the burst behind it, and so
//! counts only against a container that gets busier while the app gets lighter.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// The relief that parts containers that replicas help from those that they do not.
pub const RELIEVED: f64 = 0.3;
/// Outside this range, something other than the replicas has changed, as when a burst begins.
const PLAUSIBLE: RangeInclusive<f64> = -1.5..=1.6;
/// Usage is rounded up to a millicore, which hides any change below this level.
const MEASURABLE_MILLICORES: f32 = 3.0;
/// The noise to expect in Δlog(CPU), and how many scale-downs that expectation is worth.
const USUAL_NOISE: f64 = 0.08;
const USUAL_NOISE_WEIGHT: f64 = 2.0;
/// Each scale-down leaves this much weight to those before it, as a release may change a container.
const MEMORY: f32 = 0.92;
/// The replicas must change by this factor to show a resting level.
pub const TELLING_CHANGE: f64 = 1.4;
/// A resting level under this share of a target leaves room for work.
pub const ROOM_FOR_WORK: f64 = 0.85;
/// How far off one sample may be.
const SAMPLE_NOISE: f64 = 0.07;

/// The CPU that a container uses with no load, from the pods and its CPU per pod at two times. If
/// the load is the same at both, each added replica adds that level to its total, and nothing else.
pub fn resting_level(before: (u32, f64), after: (u32, f64)) -> Option<RangeInclusive<f64>> {
    let (pods_before, pods) = (f64::from(before.0), f64::from(after.0));
    if pods_before.max(pods) < pods_before.min(pods) * TELLING_CHANGE {
        return None;
    }
    let (total_before, total) = (before.1 * pods_before, after.1 * pods);
    let level = (total - total_before) / (pods - pods_before);
    let error = SAMPLE_NOISE * (total + total_before) / (pods - pods_before).abs();
    Some(level - error..=level + error)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Relief {
    /// Not measured, as at `minReplicas`, or too noisy to tell.
    #[default]
    Unknown,
    Relieved,
    Unrelieved,
}

/// A least-squares line through the origin, of y = Δlog(CPU) on x = -Δlog(pods).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ReliefFit {
    weight: f32,
    xx: f32,
    xy: f32,
    yy: f32,
    /// The sum of the container's CPU before each scale-down.
    levels: f32,
}

impl ReliefFit {
    /// `shrinkage` is the pods before ÷ the pods after.
    pub fn add(&mut self, shrinkage: f32, cpu_before: f32, cpu_after: f32) {
        let (x, y) = (shrinkage.ln(), (cpu_after / cpu_before).ln());
        // A small step's noise is large beside it, and cutting that off on one side would bias the fit.
        let slack = 2.0 * USUAL_NOISE / f64::from(x.abs());
        let plausible = PLAUSIBLE.start() - slack..=PLAUSIBLE.end() + slack;
        if cpu_before < MEASURABLE_MILLICORES || !plausible.contains(&f64::from(y / x)) {
            return;
        }
        *self = Self {
            weight: self.weight * MEMORY + 1.0,
            xx: self.xx * MEMORY + x * x,
            xy: self.xy * MEMORY + x * y,
            yy: self.yy * MEMORY + y * y,
            levels: self.levels * MEMORY + cpu_before,
        };
    }

    /// The relief, and two standard errors of it.
    fn estimate(&self) -> Option<(f64, f64)> {
        let [weight, xx, xy, yy] = [self.weight, self.xx, self.xy, self.yy].map(f64::from);
        let slope = xy / xx;
        let squares = (yy - slope * xy).max(0.0) + USUAL_NOISE_WEIGHT * USUAL_NOISE.powi(2);
        let error = 2.0 * (squares / (weight - 1.0 + USUAL_NOISE_WEIGHT) / xx).sqrt();
        (slope.is_finite() && error.is_finite()).then_some((slope, error))
    }

    pub fn relief(&self) -> Relief {
        match self.estimate() {
            Some((slope, error)) if slope - error > RELIEVED => Relief::Relieved,
            Some((slope, error)) if slope < RELIEVED && slope + error < 2.0 * RELIEVED => {
                Relief::Unrelieved
            }
            _ => Relief::Unknown,
        }
    }

    /// Whether each added replica gives the container more to do.
    pub fn grows_with_replicas(&self) -> bool {
        self.estimate().is_some_and(|(slope, error)| slope + error < 0.0)
    }

    /// The CPU per pod at which the scale-downs found the container.
    pub fn level(&self) -> f64 {
        f64::from(self.levels / self.weight.max(1.0))
    }

    pub fn is_plausible(&self) -> bool {
        [self.weight, self.xx, self.xy.abs(), self.yy, self.levels]
            .iter()
            .all(|sum| (0.0..1e12).contains(sum))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noisy_scale_downs_tell_the_truth_or_nothing() {
        let (mut rng, mut wrong, mut told) = (fastrand::Rng::with_seed(1), 0, 0);
        for round in 0..3000 {
            let (exponent, truth) =
                [(1.0, Relief::Relieved), (0.0, Relief::Unrelieved), (-0.6, Relief::Unrelieved)]
                    [round % 3];
            let mut fit = ReliefFit::default();
            for _ in 0..rng.usize(1..12) {
                let (shrinkage, noise) = (1.1 + 0.5 * rng.f32(), 0.88 + 0.24 * rng.f32());
                fit.add(shrinkage, 200.0, 200.0 * shrinkage.powf(exponent) * noise);
            }
            told += usize::from(fit.relief() == truth);
            wrong += usize::from(![truth, Relief::Unknown].contains(&fit.relief()));
        }
        assert!(wrong == 0 && told > 2700, "{wrong} wrong, {told} right");
    }

    #[test]
    fn a_burst_that_begins_at_a_scale_down_is_no_relief() {
        let mut fit = ReliefFit::default();
        fit.add(2.0, 20.0, 450.0);
        assert_eq!(fit.relief(), Relief::Unknown);
    }
}
