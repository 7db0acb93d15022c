//! What a change to manifests does to their HPAs.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use super::{Case, Code, Finding, Severity};
use crate::api::{Metric, Resource};
use crate::model::Container;
use crate::plan::Policy;
use crate::words::{list, percent};

/// For each HPA, the same one before the change. Where several environments have one for the same
/// workload, those whose paths end alike belong together.
pub(super) fn counterparts<'a, 'b>(
    cases: &[Case],
    base: &'a [Case<'b>],
) -> Vec<Option<&'a Case<'b>>> {
    let mut by_target: HashMap<_, Vec<usize>> = HashMap::new();
    for (position, case) in base.iter().enumerate() {
        by_target.entry((&case.hpa.id.namespace, &case.hpa.target)).or_default().push(position);
    }
    let mut pairs = Vec::new();
    for (after, case) in cases.iter().enumerate() {
        let earlier = by_target.get(&(&case.hpa.id.namespace, &case.hpa.target));
        pairs.extend(earlier.into_iter().flatten().map(|&before| (after, before)));
    }
    pairs.sort_by_cached_key(|&(after, before)| Reverse(likeness(&cases[after], &base[before])));

    let (mut found, mut unpaired) =
        (vec![None; cases.len()], Vec::from_iter(base.iter().map(Some)));
    for (after, before) in pairs {
        if found[after].is_none() {
            found[after] = unpaired[before].take();
        }
    }
    found
}

fn likeness(a: &Case, b: &Case) -> (usize, bool) {
    fn place<'a>(case: &'a Case) -> impl Iterator<Item = &'a std::ffi::OsStr> {
        let file = case.hpa_source().map(|source| &source.file);
        Path::new(case.view.environment.as_ref().or(file).map_or("", |path| path)).iter().rev()
    }
    let shared = place(a).zip(place(b)).take_while(|(a, b)| a == b).count();
    (shared, a.hpa.id.name == b.hpa.id.name)
}

/// One HPA and its workload, before and after.
pub(super) struct HpaChange<'a> {
    pub before: &'a Case<'a>,
    pub after: &'a Case<'a>,
}

impl HpaChange<'_> {
    /// From the findings after the change: those that it brings, and those that were there before.
    pub fn new_and_old(&self, findings: Vec<Finding>) -> (Vec<Finding>, Vec<Finding>) {
        let renames = self.renames();
        let mut old = self.before.findings();
        let (mut findings, unchanged): (Vec<_>, _) = findings.into_iter().partition(|finding| {
            let is_the_same = |earlier: &Finding| {
                let containers = earlier.container.as_deref().zip(finding.container.as_deref());
                (earlier.container == finding.container
                    || containers.is_some_and(|pair| renames.contains(&pair)))
                    && earlier.code == finding.code
                    && earlier.severity >= finding.severity
            };
            old.iter().position(is_the_same).map(|position| old.swap_remove(position)).is_none()
        });

        if let Some(ours) = self.follower_of_renames() {
            for finding in findings.iter_mut().filter(|f| f.code == Code::UnknownContainer) {
                let renamed =
                    renames.iter().find(|(old, _)| finding.container.as_deref() == Some(old));
                if let Some((old, new)) = renamed {
                    finding.severity = Severity::Info;
                    finding.message = format!(
                        "A metric names {old}, which this change renames to {new}. The operator will follow the rename (SidecarAwareAutoscaling/{ours})."
                    );
                }
            }
        } else {
            findings.extend(renames.iter().filter_map(|&(old, new)| self.unsafe_rename(old, new)));
        }
        if self.after.migrating_object().is_none()
            && let Some(dilution) = self.dilution_by_new_sidecars()
        {
            findings.retain(|finding| finding.code != Code::Diluted);
            findings.push(dilution);
        }
        (findings, unchanged)
    }

    /// The name of our object, if it lets the operator write this HPA.
    fn follower_of_renames(&self) -> Option<&str> {
        let snapshot = &self.after.snapshot;
        let name = snapshot.autoscaling.as_ref()?.metadata.name.as_deref()?;
        Policy::of(snapshot).hold.is_none().then_some(name)
    }

    /// The old and the new name of each container of the template that has changed its name.
    fn renames(&self) -> Vec<(&str, &str)> {
        let Some((before, after)) = self.before.workload().zip(self.after.workload()) else {
            return Vec::new();
        };
        let (before, after) = (&before.template.shape, &after.template.shape);
        let gone =
            Vec::from_iter(before.containers.iter().filter(|c| !self.after.shape.has(&c.name)));
        let mut new =
            Vec::from_iter(after.containers.iter().filter(|c| !self.before.shape.has(&c.name)));
        let is_only_one = gone.len() == 1 && new.len() == 1;
        let mut renames = Vec::new();
        for old in gone {
            let was_named = names(self.before, &old.name);
            let evidence = |new: &Container| {
                [
                    was_named && names(self.after, &new.name),
                    new.repository == old.repository,
                    !new.ports.is_empty() && new.ports == old.ports,
                    is_only_one && names(self.after, &old.name),
                ]
            };
            let best = (0..new.len()).max_by_key(|&position| evidence(new[position]));
            if let Some(position) = best.filter(|&at| evidence(new[at]).contains(&true)) {
                renames.push((old.name.as_str(), new.remove(position).name.as_str()));
            }
        }
        renames
    }

    fn unsafe_rename(&self, old: &str, new: &str) -> Option<Finding> {
        if !names(self.after, old) && !names(self.after, new) {
            return None;
        }
        let message = format!(
            "This change renames container {old} to {new}, and the HPA scales on it. During the rollout some pods lack either name, so on most Kubernetes versions the metric fails until the last old pod is gone."
        );
        let fix = "Add a SidecarAwareAutoscaling in Apply mode, which `sidecar-hpa generate --mode Apply` prints. Without the operator, take three releases: scale on the whole pod, then rename the container, then scale on its new name.";
        let finding = Finding::new(Code::UnsafeRename, Severity::Error, message);
        Some(
            self.after.complete(finding.about(new).fix(fix).at(self.after.container_location(new))),
        )
    }

    /// However small its share of the requests, a sidecar that makes the app starve before the
    /// HPA reacts is best stopped while it is under review.
    fn dilution_by_new_sidecars(&self) -> Option<Finding> {
        let (app, level) = app_level_at_target(self.after)?;
        let earlier = app_level_at_target(self.before).map(|(_, level)| level);
        let renames = self.renames();
        let is_added = |name: &&String| {
            !self.before.shape.has(name) && renames.iter().all(|(_, new)| new != name)
        };
        let added =
            Vec::from_iter(self.after.shape.containers.iter().map(|c| &c.name).filter(is_added));
        let first = added.iter().find(|name| **name != app)?;
        if level <= 100 || earlier >= Some(level) {
            return None;
        }
        let was =
            earlier.map(|level| format!(" Before, it did so at {level}%.")).unwrap_or_default();
        let message = format!(
            "This change adds {}. If the sidecars idle, the HPA now reaches its target only with {app} at {level}% of its request.{was}",
            list(&added)
        );
        let fix =
            self.after.migration().unwrap_or_else(|| "Lower the sidecars' CPU requests.".into());
        let finding = Finding::new(Code::Diluted, Severity::Warning, message).about(app).fix(fix);
        Some(self.after.complete(finding.at(self.after.container_location(first))))
    }
}

fn names(case: &Case, container: &str) -> bool {
    case.hpa.metrics.iter().any(|metric| metric.container() == Some(container))
}

/// The app, and the percentage of its request that it uses when it alone brings a pod-wide
/// utilization metric to its target. `None` if the app has a metric of its own.
fn app_level_at_target<'a>(case: &'a Case) -> Option<(&'a str, u64)> {
    let (app, mut cpu) = (case.app()?, case.hpa.metrics.iter().filter_map(Metric::cpu));
    if cpu.clone().any(|metric| metric.container.as_deref() == Some(app)) {
        return None;
    }
    let metric = cpu.find(|metric| metric.container.is_none() && metric.target.is_utilization())?;
    let reacts_at = metric.target.value(Some(case.shape.total_request(Resource::Cpu)?))?;
    Some((app, percent(reacts_at as f64, case.shape.container(app)?.cpu_request?)?))
}
