//! The best mix of sizes and metrics for a case, and the fixes that findings offer from it.

use serde_json::json;

use super::{Case, Evidence, Fix, rules};
use crate::api::Metric;
use crate::plan::{self, Advice, Recommendation};
use crate::sizing::{BestFix, FixAdvice, SidecarSize};
use crate::words::{count, list};

impl Case<'_> {
    /// The cheapest safe change of sizes and metrics. `None` if nothing should change.
    pub fn best_fix(&self) -> Option<BestFix> {
        self.remedies()?.best_fix()
    }

    /// `None` for a pod without sidecars, or without any usage to size them by.
    pub(super) fn remedies(&self) -> Option<&FixAdvice> {
        let advise = || {
            let advice = self.advice.as_ref().ok()?;
            if self.shape.containers.len() < 2 || self.evidence == Evidence::Requests {
                return None;
            }
            Some(advice.remedies(self.hpa, self.samples()))
        };
        self.remedies.get_or_init(advise).as_ref()
    }

    /// Points the HPA at the app. `None` if that is not known to be safe without the operator.
    pub(super) fn migration(&self) -> Option<Fix> {
        let advice = self.advice.as_ref().ok()?;
        let new = advice.new_metrics()?;
        Some(self.adopt_metrics(&self.metrics_step(advice, &new.metrics), new))
    }

    pub(super) fn adopt_metrics(&self, step: &str, new: &Recommendation) -> Fix {
        let added = new.metrics.iter().filter(|metric| !self.hpa.metrics.contains(metric));
        let capped =
            added.filter_map(Metric::resource).find(|m| rules::above_limit(self, m).is_some());
        if let Some(who) = self.who_changes_metrics(Some(&new.metrics)) {
            let can_patch = capped.is_none() && self.editable_triggers().is_some();
            return Fix {
                change: can_patch.then(|| BestFix::of_metrics(&new.metrics)),
                ..who.into()
            };
        }
        match capped {
            Some(capped) => {
                format!("{step}, with a lower target: the limits do not allow {}.", capped.target)
                    .into()
            }
            None => self.set_metrics(&format!("{step}{}", self.forecast(new)), &new.metrics),
        }
    }

    /// [`Self::best_fix`] as a fix to paste. Its sizes and metrics are safe only together.
    pub(super) fn offer_best_fix(&self) -> Option<Fix> {
        let (advice, best) = (self.advice.as_ref().ok()?, self.best_fix()?);
        if best.sidecars.is_empty() {
            return self.migration();
        }
        let qos_change = self.remedies()?.best.sizes.qos_change.as_ref();
        let remarks = qos_change.map(|sentence| format!("{sentence} ")).unwrap_or_default();
        let sizes = list(best.sidecars.iter().map(size_in_words));
        let mut edits = match self.resized_template(&best.sidecars) {
            Ok(template) => vec![self.template_edit(template)],
            // The new metrics may count on the new sizes, and a migration alone does not.
            Err(obstacle) => {
                let by_hand = format!("{remarks}Give {sizes}. {obstacle}");
                return Some(match best.metrics.and_then(|_| self.migration()) {
                    Some(fix) => {
                        Fix { advice: format!("{by_hand} Before that: {}", fix.advice), ..fix }
                    }
                    None => by_hand.into(),
                });
            }
        };
        let (step, is_safe_now) =
            match (&best.metrics, self.who_changes_metrics(best.metrics.as_deref())) {
                (None, _) => (format!("{remarks}Give {sizes}"), true),
                (Some(_), Some(who)) => (
                    format!("{who} {remarks}After that, give {sizes}"),
                    self.editable_triggers().is_some(),
                ),
                (Some(metrics), None) => {
                    edits.insert(0, self.hpa_edit(json!({"metrics": metrics})));
                    let step = self.in_todays_version(&self.metrics_step(advice, metrics));
                    let forecast = advice.new_metrics().filter(|new| new.metrics == *metrics);
                    let forecast = forecast.map(|new| self.forecast(new)).unwrap_or_default();
                    (format!("{step}{forecast}. {remarks}Give {sizes}"), true)
                }
            };
        Some(Fix { change: is_safe_now.then_some(best), ..self.offer(&step, &edits) })
    }

    /// A sentence, if the HPA's metrics are not its user's to patch.
    pub(super) fn who_changes_metrics(&self, to: Option<&[Metric]>) -> Option<String> {
        match self.migrating_object() {
            Some(ours) => {
                Some(format!("The operator will fix this (SidecarAwareAutoscaling/{ours})."))
            }
            None => {
                plan::owner_advice(self.hpa, to?).map(|at_the_source| format!("{at_the_source}."))
            }
        }
    }

    fn metrics_step(&self, advice: &Advice, metrics: &[Metric]) -> String {
        let is_app =
            |name: &&str| *name == advice.app || advice.further_apps.iter().any(|app| app == name);
        let added = metrics.iter().filter(|metric| !self.hpa.metrics.contains(metric));
        let (apps, guarded): (Vec<_>, Vec<_>) =
            added.filter_map(Metric::container).partition(is_app);
        match (list(apps), list(guarded)) {
            (apps, guarded) if apps.is_empty() && guarded.is_empty() => "Change the metrics".into(),
            (apps, guarded) if guarded.is_empty() => format!("Scale on {apps}"),
            (apps, guarded) if apps.is_empty() => {
                format!("Add a metric that keeps {guarded} under its CPU limit")
            }
            (apps, guarded) => format!("Scale on {apps} and keep {guarded} under its CPU limit"),
        }
    }

    fn forecast(&self, new: &Recommendation) -> String {
        let (now, at_least) = (self.replicas(), if new.is_lower_bound { "at least " } else { "" });
        match new.projected {
            Some(then) if then == now => {
                format!(", which keeps {at_least}{} now", count(now, "replica"))
            }
            Some(then) => {
                format!(", which takes {} to {at_least}{then} now", count(now, "replica"))
            }
            None => String::new(),
        }
    }
}

/// `envoy a CPU request of 50m and a limit of 200m`
fn size_in_words(SidecarSize { name, request, limit }: &SidecarSize) -> String {
    match (request, limit) {
        (Some(request), Some(limit)) => {
            format!("{name} a CPU request of {request} with a limit of {limit}")
        }
        (Some(request), None) => format!("{name} a CPU request of {request}"),
        (None, Some(limit)) => format!("{name} a CPU limit of {limit}"),
        (None, None) => format!("{name} the size that it has"),
    }
}
