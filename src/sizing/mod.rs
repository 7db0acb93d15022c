//! CPU requests and limits for sidecars, and the cheapest safe mix of those and the HPA's metrics.
//!
//! [`sizes`] says what each sidecar should have under one list of metrics. [`advise`] sets the
//! remedies side by side and picks one. `docs/sizing.md` gives the reasons.

mod remedy;
mod sizes;
mod usage;

pub use self::remedy::{
    BestFix, FixAdvice, NewMetrics, PricedRemedy, Remedy, RemedyKind, SidecarSize, advise,
};
pub use self::sizes::{Resize, Sizes, Withheld, sizes};
use crate::analysis::MetricChange;
use crate::analysis::replay::MeasuredPod;
use crate::api::{Metric, Millicores, Resource, Target};

impl MeasuredPod<'_> {
    /// Whether the verdict has found a harm that a migration would not help, or would add to.
    pub fn is_migration_ruled_out(&self) -> bool {
        self.assessment.verdict.is_harmful() && self.assessment.calls_for != MetricChange::Migration
    }

    fn app_request(&self) -> Option<Millicores> {
        self.shape.container(self.app)?.nonzero_request(Resource::Cpu)
    }

    /// The CPU at which these metrics mean to hold the app. A percentage of the whole pod is
    /// taken to be meant for the app too.
    fn app_target(&self, metrics: &[Metric]) -> Option<f64> {
        let cpu = metrics.iter().filter_map(Metric::cpu);
        let about_app = cpu.filter(|metric| match &metric.container {
            Some(container) => container == self.app,
            None => metric.target.is_utilization(),
        });
        let targets = about_app.filter_map(|metric| metric.target.value(self.app_request()));
        targets.min().map(|target| target as f64)
    }
}

/// The strictest `Utilization` target on a container's CPU or on the whole pod's, as a fraction.
fn utilization_target(metrics: &[Metric], container: Option<&str>) -> Option<f64> {
    let cpu = metrics.iter().filter_map(Metric::cpu);
    let targets = cpu.filter_map(|metric| match metric.target {
        Target::Utilization(percent) if metric.container.as_deref() == container => Some(percent),
        _ => None,
    });
    targets.min().map(|percent| f64::from(percent.max(1)) / 100.0)
}

#[cfg(test)]
mod tests;
