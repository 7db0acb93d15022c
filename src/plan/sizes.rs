//! The sidecar sizes that go with a pass's advice.

use super::Advice;
use crate::analysis::replay::MeasuredPod;
use crate::analysis::{MetricChange, Sample};
use crate::api::{Quantity, SidecarStatus};
use crate::model::Hpa;
use crate::sizing::{self, FixAdvice, Migration};

/// In each, `samples` are those behind the history, or none if only their sums were kept.
impl Advice {
    pub fn measured_pod<'a>(&'a self, samples: &'a [Sample]) -> MeasuredPod<'a> {
        let Self { shape, app, further_apps, failed_trials, assessment, .. } = self;
        let analysis = self.analysis;
        MeasuredPod { shape, app, further_apps, failed_trials, assessment, analysis, samples }
    }

    /// The ways to change sizes and metrics, and the best of them.
    pub fn remedies(&self, hpa: &Hpa, samples: &[Sample]) -> FixAdvice {
        let assessment = &self.assessment;
        let migration = match (assessment.calls_for, &self.on_apps, &self.on_apps_once_resized) {
            (MetricChange::Guards, ..) => Migration::Safe(&self.recommended.metrics),
            // The verdict has found that a migration would not help, or would do more harm.
            (MetricChange::None, ..) if assessment.verdict.is_harmful() => Migration::None,
            (_, Some(on_apps), _) => Migration::Safe(&on_apps.metrics),
            (_, None, Some(metrics)) => Migration::OnceResized(metrics),
            (_, None, None) => Migration::None,
        };
        sizing::advise(&self.measured_pod(samples), hpa, migration)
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
