//! Whether the HPA reads the pods that it is meant to, and is alone in that.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::consequence;
use crate::audit::{Case, Code, Finding, Severity};
use crate::model::formula::{self, Invalid, Tolerance};
use crate::model::{ObjectKind, Pod, Ref, Usage, WorkloadKind};
use crate::words::{count, list};

/// The pods that the HPA reads but that are not its target's, by owner.
type Foreign<'a> = BTreeMap<Ref, Vec<&'a Pod>>;

/// Without a workload there is no more to check. No finding means that a gap tells why.
pub fn readable(case: &Case) -> Result<(), Option<Box<Finding>>> {
    let (target, api_version) = (&case.hpa.target, &case.hpa.target_api_version);
    let group = api_version.split_once('/').map(|(group, _)| group);
    let is_ours = |kind: &WorkloadKind| {
        group.is_none_or(|group| {
            kind.api_version().starts_with(&format!("{group}/")) || group == "extensions"
        })
    };
    let kind = WorkloadKind::named(&target.kind).filter(is_ours);
    let finding = match (kind, case.workload()) {
        (None, _) if case.snapshot.lookalike.is_none() || !is_misspelt(case) => {
            let message = format!(
                "The pods of {api_version} {target} cannot be read, so they were not checked."
            );
            Finding::new(Code::NotChecked, Severity::Info, message)
                .fix("Check by hand that each of its containers has a request.")
        }
        (Some(kind), None) if case.survey.could_not_read(ObjectKind::Workload(kind)) => {
            return Err(None);
        }
        (_, Some(_)) if !case.shape.containers.is_empty() => return Ok(()),
        (_, workload) => not_found(case, workload.is_some()),
    };
    Err(Some(finding.into()))
}

/// `deployment` for `Deployment`: kinds are case-sensitive.
fn is_misspelt(case: &Case) -> bool {
    let written = &case.hpa.target.kind;
    WorkloadKind::ALL
        .iter()
        .any(|kind| kind.name() != written && kind.name().eq_ignore_ascii_case(written))
}

fn not_found(case: &Case, lacks_template: bool) -> Finding {
    let missing = case.template_holder();
    let absence = match case.is_from_files() {
        _ if lacks_template && case.objects.workload(missing).is_some() => "has no containers",
        true => "is not in the input",
        false => "does not exist",
    };
    if let Some(cause) = case.surroundings.unread.get(missing) {
        return Finding::new(
            Code::NotChecked,
            Severity::Info,
            format!("{missing} was not checked: {cause}."),
        )
        .fix("Audit its manifest together with the HPA, or audit the cluster.");
    }
    let message = format!("{missing} {absence}, so the HPA has nothing to scale.");
    let lookalike =
        case.snapshot.lookalike.as_ref().and_then(|other| WorkloadKind::named(&other.kind));
    Finding::new(Code::TargetNotFound, Severity::Error, message).fix(match lookalike {
        Some(kind) => {
            let name = &missing.name;
            let reference =
                json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": name});
            case.patch_hpa(
                &format!("Point it at {}/{name}", kind.name()),
                json!({"scaleTargetRef": reference}),
            )
        }
        None if case.is_from_files() => {
            "Correct the reference, or add the workload's manifest with -f.".into()
        }
        None => "Correct the reference, or delete the HPA.".into(),
    })
}

pub fn rival_hpas(case: &Case, foreign: &Foreign) -> Option<Finding> {
    let targets = [&case.hpa.target].into_iter().chain(foreign.keys());
    let hpas = targets.flat_map(|target| case.objects.hpas_of(target));
    let rivals = list(hpas.map(|hpa| &hpa.id.name).filter(|name| **name != case.hpa.id.name));
    let message = if !rivals.is_empty() {
        format!("It reads the same pods as HPA {rivals}, so Kubernetes stops them all.")
    } else {
        // Another HPA's selector may catch our pods without ours catching any of its own.
        let condition =
            case.hpa.inactive().filter(|condition| condition.reason == "AmbiguousSelector")?;
        format!("Kubernetes has stopped it: {}.", condition.message)
    };
    Some(Finding::new(Code::MultipleHPAs, Severity::Error, message).fix(
        match case.objects.hpas_of(&case.hpa.target).nth(1) {
            Some(_) => "Move all the metrics into one HPA and delete the others.",
            None => "Give each workload a selector that matches its own pods alone.",
        },
    ))
}

pub fn foreign_pods(case: &Case, foreign: &Foreign) -> Option<Finding> {
    let pods = || foreign.values().flatten().copied();
    let (owners, target) = (list(foreign.keys()), &case.hpa.target);
    pods().next()?;
    let caught = match case.is_from_files() {
        true => "the pods".into(),
        false => count(pods().count(), "pod"),
    };
    let broken = broken_metrics(case, pods());
    let (severity, effect) = match broken.first() {
        Some(Invalid::MissingRequest { container, .. }) => {
            let consequence = consequence(case, broken.len());
            (
                Severity::Error,
                format!("Container {container} there has no request, so {consequence}"),
            )
        }
        Some(_) => {
            let consequence = consequence(case, broken.len());
            (
                Severity::Error,
                format!("They lack the container that a metric names, so {consequence}"),
            )
        }
        None if pods().any(Pod::is_active) => {
            (Severity::Warning, "The HPA averages them in with its own".into())
        }
        None => (Severity::Info, "They have ended, but the HPA still reads their requests".into()),
    };
    let message = format!("The selector of {target} also matches {caught} of {owners}. {effect}.");
    let selector = &case.workload()?.selector;
    let ended = if pods().all(Pod::is_active) { "" } else { ", and delete those that have ended" };
    let fix = format!("Label the pods of {owners} so that they do not match {selector}{ended}.");
    Some(Finding::new(Code::ForeignPods, severity, message).fix(fix))
}

/// For each metric that one of these pods makes invalid, the reason.
fn broken_metrics<'a>(case: &Case, pods: impl Iterator<Item = &'a Pod>) -> Vec<Invalid> {
    let mut shapes = HashSet::new();
    let pods: Vec<_> =
        pods.filter(|pod| shapes.insert(Arc::as_ptr(&pod.shape))).cloned().map(Arc::new).collect();
    let invalid = |metric| {
        let (usage, tolerance) = (Usage::default(), Tolerance::default());
        formula::propose(metric, &pods, &usage, 1, tolerance, case.survey.rules).err()
    };
    (case.hpa.metrics.iter().filter_map(|metric| invalid(metric.resource()?)))
        .filter(|why| {
            matches!(why, Invalid::MissingRequest { .. } | Invalid::UnknownContainer { .. })
        })
        .collect()
}
