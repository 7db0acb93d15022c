//! Whether the HPA reads only the pods that it is meant to, and is alone in that.

use std::collections::HashSet;
use std::sync::Arc;

use super::consequence;
use super::target::scale_target;
use crate::audit::{Case, Code, Finding, Fix, Hook, Severity};
use crate::model::formula::{self, Invalid, Tolerance};
use crate::model::{Hpa, Pod, Ref, Usage, WorkloadKind};
use crate::plan;
use crate::words::{count, list};

pub fn rival_hpas(case: &Case) -> Option<Finding> {
    let (hpa, target) = (case.hpa, &case.hpa.target);
    let is_other = |other: &&Arc<Hpa>| other.id.name != hpa.id.name;
    let on_target = || case.objects.hpas_of(target);
    let finding = |message: String| Finding::new(Code::MultipleHPAs, Severity::Error, message);

    if !target.name.is_empty() && on_target().any(|other| is_other(&other)) {
        let others = list(on_target().filter(is_other).map(|other| &other.id.name));
        let fix = on_target().find_map(|hpa| repoint(case, hpa));
        if fix.is_none() && may_be_alternatives(case) {
            let message = format!(
                "HPA {others} also scales {target}, from another file. If they are applied together, Kubernetes stops them all."
            );
            let note = Finding::new(Code::MultipleHPAs, Severity::Info, message);
            return Some(note.fix("Apply only one of them, or move all the metrics into one HPA."));
        }
        let message = format!("HPA {others} also scales {target}, so Kubernetes stops them all.");
        let merge = || "Move all the metrics into one HPA and delete the others.".into();
        return Some(finding(message).fix(fix.unwrap_or_else(merge)));
    }
    let readers = &case.selection.hpas;
    let message = match readers.iter().find(is_other) {
        Some(rival) => {
            let is_listed = case.selection.has_pods_of(target);
            let more = match readers.len() - 1 - usize::from(is_listed) {
                0 => String::new(),
                more => format!(" and {}", count(more, "more HPA")),
            };
            format!(
                "The selector of {target} also matches the pods of {}. It shares pods with HPA {}{more}, so Kubernetes stops them all.",
                rival.target, rival.id.name,
            )
        }
        // Another HPA's selector may catch our pods without ours catching any of its own.
        None => {
            let condition = hpa.inactive().filter(|c| c.reason == "AmbiguousSelector")?;
            format!("Kubernetes has stopped it: {}.", condition.message)
        }
    };
    Some(finding(message).fix("Give each workload a selector that matches its own pods alone."))
}

/// Whether each HPA of the target has a plain file to itself. Nothing then says that they are
/// applied together, as a chart, a kustomization or a shared file would.
fn may_be_alternatives(case: &Case) -> bool {
    let mut files = HashSet::new();
    let has_own_file = |hpa: &Arc<Hpa>| {
        let source =
            case.surroundings.sources.get(&Ref::new("HorizontalPodAutoscaler", &hpa.id.name));
        source.is_some_and(|source| !source.is_rendered && files.insert(&source.file))
    };
    case.is_from_files()
        && case.view.environment.is_none()
        && case.objects.hpas_of(&case.hpa.target).all(has_own_file)
}

/// For an HPA that was copied from another, and is named after a workload that has none.
fn repoint(case: &Case, copy: &Hpa) -> Option<Fix> {
    let name = copy.id.name.as_str();
    let stems = ["-hpa", "-autoscaler"].map(|suffix| name.strip_suffix(suffix));
    let names = [Some(name), name.strip_prefix("hpa-")].into_iter().chain(stems).flatten();
    let has_no_hpa = |workload: &Ref| case.objects.hpas_of(workload).next().is_none();
    let meant = names.flat_map(|name| case.objects.workloads_named(name)).find(has_no_hpa)?;
    let step = format!("Point HPA {name} at {meant}, which has no HPA");
    Some(match name == case.hpa.id.name {
        true => case.patch_hpa(&step, scale_target(WorkloadKind::named(&meant.kind)?, &meant.name)),
        false => format!("{step}.").into(),
    })
}

pub fn foreign_pods(case: &Case) -> Option<Finding> {
    let foreign = plan::foreign_pods(case.workload()?, &case.snapshot.pods);
    let pods = || foreign.values().flatten().copied();
    pods().next()?;
    let (owners, target) = (list(foreign.keys()), &case.hpa.target);
    let caught = match case.is_from_files() {
        true => "the pods".into(),
        false => count(pods().count(), "pod"),
    };
    let (severity, effect) = match breakage(case, pods()) {
        Some(breakage) => (Severity::Error, breakage),
        None if pods().any(Pod::is_active) => {
            (Severity::Warning, "The HPA averages them in with its own".into())
        }
        None => (Severity::Info, "They have ended, but the HPA still reads their requests".into()),
    };
    let message = format!("The selector of {target} also matches {caught} of {owners}. {effect}.");
    let ended = if pods().all(Pod::is_active) { "" } else { ", and delete those that have ended" };
    let fix = format!("{}{ended}.", relabel(case, &owners)?);
    Some(Finding::new(Code::ForeignPods, severity, message).fix(fix))
}

/// These pods exist only now and then, so they are worth a note and no more.
pub fn hooks(case: &Case) -> Vec<Finding> {
    let findings = case.selection.hooks.iter().filter_map(|(owner, (hook, pods))| {
        let breakage = breakage(case, pods.iter().map(Arc::as_ref))?;
        let when = match hook {
            Hook::HelmTest => "once helm test has run, and until that pod is deleted",
            Hook::Lifecycle => "while that hook runs, and until its pod is deleted",
        };
        let target = &case.hpa.target;
        let message = format!("The selector of {target} also matches {owner} {when}. {breakage}.");
        let location = case.surroundings.sources.get(owner).map(|source| source.location());
        let finding = Finding::new(Code::ForeignPods, Severity::Info, message).at(location);
        Some(finding.fix(format!("{}.", relabel(case, &owner.to_string())?)))
    });
    findings.collect()
}

fn relabel(case: &Case, owners: &str) -> Option<String> {
    let selector = &case.workload()?.selector;
    Some(format!("Label the pods of {owners} so that they do not match {selector}"))
}

/// How these pods make a metric invalid, as a sentence without its full stop.
fn breakage<'a>(case: &Case, pods: impl Iterator<Item = &'a Pod>) -> Option<String> {
    let mut shapes = HashSet::new();
    let pods: Vec<_> =
        pods.filter(|pod| shapes.insert(Arc::as_ptr(&pod.shape))).cloned().map(Arc::new).collect();
    let cause = |metric| {
        let (usage, tolerance) = (Usage::default(), Tolerance::default());
        match formula::propose(metric, &pods, &usage, 1, tolerance, case.view.rules).err()? {
            Invalid::MissingRequest { container, .. } => {
                Some(format!("Container {container} there has no request"))
            }
            Invalid::UnknownContainer { container, .. } => {
                Some(format!("There is no container {container} there"))
            }
            _ => None,
        }
    };
    let causes: Vec<_> = case.hpa.metrics.iter().filter_map(|m| cause(m.resource()?)).collect();
    Some(format!("{}, so {}", causes.first()?, consequence(case, causes.len())))
}
