//! What the operator remembers about one HPA.
//!
//! It is stored twice: in an annotation, written in the same request as the metrics, and in our
//! object's status. `kubectl replace` or a server-side apply wipes the one, and a restore from
//! backup the other. `stored` has the format.

use super::backoff::RevertBackoff;
use super::containers::Identities;
use super::declared::MetricRoles;
use super::desired::{Bridge, Scaling};
use crate::api::{Metric, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// Counts changes, so that the later of the two copies can be told.
    pub(super) revision: u64,
    /// The scale target, so that an annotation copied to another HPA is not believed.
    pub(super) target: String,
    /// The generation of our object that this was decided for.
    pub(super) generation: i64,
    pub(super) identities: Identities,
    pub(super) metrics: MetricRoles,
    pub(super) scaling: Scaling,
    pub(super) bridge: Option<Bridge>,
    /// The written metrics serve a mix of pods, and will change again when it ends.
    pub(super) transitional: bool,
    /// The HPA's status showed failures when we last wrote. It has no generation, so only from this
    /// time on are they surely about the new metrics.
    pub(super) read_by: Option<Time>,
    pub(super) backoff: RevertBackoff,
}

impl State {
    /// Whether this copy from status counts in place of the annotation. The later one does, unless
    /// only the annotation describes the metrics that are there, as after `kubectl replace` with a
    /// saved copy of the HPA.
    pub(super) fn supersedes(&self, annotation: Option<&Self>, live: &[Metric]) -> bool {
        annotation.is_none_or(|annotation| {
            let only_it_fits = annotation.metrics.describes(live) && !self.metrics.describes(live);
            self.revision > annotation.revision && !only_it_fits
        })
    }

    /// This state as the successor of `previous`.
    pub(super) fn revised(mut self, previous: Option<&Self>) -> Self {
        self.revision = previous.map_or(0, |previous| previous.revision);
        if previous != Some(&self) {
            self.revision = self.revision.saturating_add(1);
        }
        self
    }

    /// An HPA carries the annotation only if it cannot be taken at face value: it differs from what
    /// its user wrote, or it names containers and some have been renamed.
    pub(super) fn needs_annotation(&self) -> bool {
        let names_containers = self.metrics.declared.iter().any(|d| d.container.is_some());
        !self.metrics.describes(self.metrics.declarations())
            || names_containers && self.identities.has_renames()
    }

    pub fn is_transitional(&self) -> bool {
        self.transitional
    }

    pub fn declared_metrics(&self) -> Vec<Metric> {
        self.metrics.declarations().cloned().collect()
    }

    /// Whether we put this metric on the HPA, as opposed to its user.
    pub fn is_ours(&self, metric: &Metric) -> bool {
        self.metrics.is_ours(metric)
    }
}
