//! Means, variances and a covariance that can be merged without the samples behind them.

use serde::{Deserialize, Serialize};

/// Of the pairs (app CPU, this container's CPU), per pod and in millicores. Single precision is
/// ample for central moments, and halves the stored history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Moments {
    pub count: u32,
    app_mean: f32,
    mean: f32,
    app_variance: f32,
    variance: f32,
    covariance: f32,
}

type Stored = (u32, f32, f32, f32, f32, f32);

impl From<Stored> for Moments {
    fn from((count, app_mean, mean, app_variance, variance, covariance): Stored) -> Self {
        Self { count, app_mean, mean, app_variance, variance, covariance }
    }
}

impl From<Moments> for Stored {
    fn from(m: Moments) -> Self {
        (m.count, m.app_mean, m.mean, m.app_variance, m.variance, m.covariance)
    }
}

impl Moments {
    /// `count` times the same pair.
    pub fn repeated(count: u32, app: f32, cpu: f32) -> Self {
        Self { count, app_mean: app, mean: cpu, ..Self::default() }
    }

    pub fn merge(self, other: Self) -> Self {
        if self.count == 0 || other.count == 0 {
            return if self.count == 0 { other } else { self };
        }
        let weight = f64::from(other.count) / (f64::from(self.count) + f64::from(other.count));
        let mix = |ours: f32, theirs: f32, between: f64| {
            let within = f64::from(ours) + weight * (f64::from(theirs) - f64::from(ours));
            (within + weight * (1.0 - weight) * between) as f32
        };
        let (app_gap, gap) = (other.app_mean() - self.app_mean(), other.mean() - self.mean());
        Self {
            count: self.count.saturating_add(other.count),
            app_mean: mix(self.app_mean, other.app_mean, 0.0),
            mean: mix(self.mean, other.mean, 0.0),
            app_variance: mix(self.app_variance, other.app_variance, app_gap * app_gap),
            variance: mix(self.variance, other.variance, gap * gap),
            covariance: mix(self.covariance, other.covariance, app_gap * gap),
        }
    }

    /// With the two containers' places exchanged.
    pub fn transposed(self) -> Self {
        let Self { app_mean, mean, app_variance, variance, .. } = self;
        Self {
            app_mean: mean,
            mean: app_mean,
            app_variance: variance,
            variance: app_variance,
            ..self
        }
    }

    /// Of this container paired with itself.
    pub fn as_the_app(self) -> Self {
        Self { app_mean: self.mean, app_variance: self.variance, covariance: self.variance, ..self }
    }

    pub fn app_mean(&self) -> f64 {
        self.app_mean.into()
    }

    pub fn mean(&self) -> f64 {
        self.mean.into()
    }

    pub fn app_deviation(&self) -> f64 {
        f64::from(self.app_variance).sqrt()
    }

    pub fn deviation(&self) -> f64 {
        f64::from(self.variance).sqrt()
    }

    /// Pearson's r, once both have varied.
    pub fn correlation(&self) -> Option<f64> {
        let r = f64::from(self.covariance) / (self.app_deviation() * self.deviation());
        r.is_finite().then(|| r.clamp(-1.0, 1.0))
    }

    /// Whether samples of at most `largest` could have led to these values.
    pub fn is_plausible(&self, largest: f32) -> bool {
        let square = largest * largest;
        [self.app_mean, self.mean].iter().all(|mean| (0.0..=largest).contains(mean))
            && [self.app_variance, self.variance, self.covariance.abs()]
                .iter()
                .all(|moment| (0.0..=square).contains(moment))
    }
}
