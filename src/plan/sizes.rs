//! The sidecar sizes that go with a pass's advice.

use super::{Advice, Recommendation};
use crate::analysis::replay::MeasuredPod;
use crate::analysis::{MetricChange, Sample};
use crate::api::{Quantity, SidecarStatus};
use crate::model::Hpa;
use crate::sizing::{self, FixAdvice, NewMetrics};

/// In each, `samples` are those behind the history, or none if only their sums were kept.
impl Advice {
    pub fn measured_pod<'a>(&'a self, samples: &'a [Sample]) -> MeasuredPod<'a> {
        let Self { shape, app, further_apps, failed_trials, assessment, .. } = self;
        let analysis = self.analysis;
        MeasuredPod { shape, app, further_apps, failed_trials, assessment, analysis, samples }
    }

    /// The metrics to offer in place of the HPA's own.
    pub fn new_metrics(&self) -> Option<&Recommendation> {
        match self.assessment.calls_for {
            MetricChange::Guards => Some(&self.recommended),
            _ if self.measured_pod(&[]).is_migration_ruled_out() => None,
            _ => self.on_apps.as_ref(),
        }
    }

    /// The ways to change sizes and metrics, and the best of them.
    pub fn remedies(&self, hpa: &Hpa, samples: &[Sample]) -> FixAdvice {
        let new_metrics = match (self.new_metrics(), &self.on_apps_once_resized) {
            (Some(new), _) => NewMetrics::Safe(&new.metrics),
            (None, Some(metrics)) if !self.measured_pod(&[]).is_migration_ruled_out() => {
                NewMetrics::OnceResized(metrics)
            }
            (None, _) => NewMetrics::None,
        };
        sizing::advise(&self.measured_pod(samples), hpa, new_metrics)
    }

    /// Each sidecar's pattern, and the size that it should have under the recommended metrics.
    pub fn sidecar_statuses(&self, samples: &[Sample]) -> Vec<SidecarStatus> {
        let sizes = sizing::sizes(&self.measured_pod(samples), &self.recommended.metrics);
        let text = |millicores| Quantity::from_millis(millicores).to_string();
        let mut statuses = self.assessment.sidecar_statuses();
        for status in &mut statuses {
            if let Some(change) = sizes.of(&status.name) {
                status.recommended_request = change.request.map(text);
                status.recommended_limit = change.limit.map(text);
            }
        }
        statuses
    }
}
