//! What sidecars do to a pod-wide CPU metric that works.

use crate::analysis::{DILUTED, MetricChange};
use crate::api::{Metric, Resource, Target, Verdict};
use crate::audit::{Case, Code, Evidence, Finding, Fix, Severity};
use crate::plan::{Advice, Problem};
use crate::words::{as_sentence, list, percent};

/// A worst case is only possible, so it is a warning only from this many times the target.
const WORST_CASE_WARNING: f64 = 2.0;
/// One sample of an app under this share of its request says little about it under load.
const RESTING_SHARE: f64 = 0.1;

pub fn distortion(case: &Case) -> Option<Finding> {
    let (position, metric) = case.pod_cpu_metric()?;
    let advice = match &case.advice {
        Ok(advice) => advice,
        Err(problem) => return Some(unjudged(problem)),
    };
    // With a metric of its own the app cannot be hidden, and `mixed` reports the rest.
    let on_app =
        |metric: &Metric| metric.cpu().is_some() && metric.container() == Some(&advice.app);
    if case.hpa.generated || case.hpa.metrics.iter().any(on_app) {
        return None;
    }
    let mut finding =
        measured(case, advice).or_else(|| worst_case(case, advice, &metric.target))?;
    if case.is_from_files() && case.migrating_object().is_some() {
        finding.severity = Severity::Info;
    }
    let fix = case.offer_best_fix().or_else(|| case.migration());
    Some(
        finding
            .fix(fix.unwrap_or_else(|| without_paste(case, advice)))
            .at(case.metric_location(position)),
    )
}

/// For when no list of metrics is known to be safe without the operator.
fn without_paste(case: &Case, advice: &Advice) -> Fix {
    let (app, assessment) = (&advice.app, &advice.assessment);
    if case.shape.container(app).is_some_and(|app| app.nonzero_request(Resource::Cpu).is_none()) {
        return format!("Give {app} a CPU request.").into();
    }
    if let (MetricChange::None, true) = (assessment.calls_for, assessment.verdict.is_harmful())
        && let Some(reason) = &assessment.message.next_step
    {
        return format!("Do not scale on {app} yet: {reason}.").into();
    }
    let unsure = assessment.sidecars.iter().filter(|s| s.may_need_guard || s.saturated);
    let unsure = Some(list(unsure.map(|sidecar| &sidecar.name))).filter(|names| !names.is_empty());
    let measure = match case.evidence {
        Evidence::Prometheus(_) => "Let the operator find out",
        _ if case.is_from_files() => {
            "Audit the cluster with --prometheus-url, or let the operator find out"
        }
        _ => "Audit with --prometheus-url, or let the operator find out",
    };
    let advice = case.who_changes_metrics(None).unwrap_or_else(|| {
        format!(
            "Scaling on {app} alone is not known to be safe, as more replicas may or may not relieve {}. {measure}: `sidecar-hpa generate` prints its object.",
            unsure.as_deref().unwrap_or("the other containers"),
        )
    });
    advice.into()
}

fn unjudged(problem: &Problem) -> Finding {
    let (message, fix) = match problem {
        Problem::AmbiguousAppContainer { candidates } => (
            format!("Any of {} could be the app, so dilution was not checked.", list(candidates)),
            "Name the app in the pod template's annotation kubectl.kubernetes.io/default-container.".to_owned(),
        ),
        problem => ("Dilution was not checked.".into(), format!("{problem}.")),
    };
    Finding::new(Code::NotChecked, Severity::Info, message).fix(fix)
}

fn measured(case: &Case, advice: &Advice) -> Option<Finding> {
    let assessment = &advice.assessment;
    let code = match assessment.verdict {
        Verdict::Diluted => Code::Diluted,
        Verdict::Inflated => Code::Inflated,
        _ => return None,
    };
    let is_harmless =
        code == Code::Diluted && assessment.calls_for == MetricChange::None && !case.is_starved();
    let severity = if is_harmless { Severity::Info } else { Severity::Warning };
    let finding = Finding::new(code, severity, as_sentence(&cause(case, advice)));
    Some(finding.about(assessment.culprit.as_ref().unwrap_or(&advice.app)).because(reading(case)))
}

/// An assessment's message without the operator's next step. Its readings are smoothed, so they
/// give way to the present ones, which `kubectl get hpa` and our arithmetic show.
pub fn cause(case: &Case, advice: &Advice) -> String {
    let Advice { app, assessment, .. } = advice;
    let at_present = || {
        let (reads, (_, metric)) = case.pod_reading().zip(case.pod_cpu_metric())?;
        let request = case.shape.container(app)?.cpu_request?;
        let feels = percent(case.usage_of(app, Resource::Cpu)?, request)?;
        let level = assessment.effective_target? * 100.0 / request as f64;
        Some(format!(
            "The HPA reads {reads}% while {app} is at {feels}% of its request. It reaches its target of {} only with {app} at {level:.0}%",
            metric.target,
        ))
    };
    let hides_app = assessment.verdict == Verdict::Diluted && assessment.culprit.is_none();
    hides_app.then(at_present).flatten().unwrap_or_else(|| assessment.message.cause.clone())
}

/// `(950m + 60m) ÷ (1000m + 300m) = 77%`, where that is the sum that the HPA does.
fn reading(case: &Case) -> Option<String> {
    let (reads, containers) = (case.pod_reading()?, case.shape.containers.iter());
    let used: Vec<_> =
        containers.clone().map(|c| case.usage_of(&c.name, Resource::Cpu)).collect::<Option<_>>()?;
    let requested: Vec<_> = match case.shape.pod_cpu_request {
        Some(request) => vec![request as f64],
        None => containers.filter_map(|c| Some(c.cpu_request? as f64)).collect(),
    };
    // Other pods that the HPA reads, old ones for instance, may have other containers.
    let own = percent(used.iter().sum(), case.shape.total_request(Resource::Cpu)?)?;
    let sum =
        |terms: &[f64]| Vec::from_iter(terms.iter().map(|term| format!("{term:.0}m"))).join(" + ");
    (own == u64::from(reads))
        .then(|| format!("({}) ÷ ({}) = {reads}%", sum(&used), sum(&requested)))
}

fn worst_case(case: &Case, advice: &Advice, target: &Target) -> Option<Finding> {
    if case.shape.containers.len() < 2 || !target.is_utilization() {
        return None;
    }
    let app = case.shape.container(&advice.app)?;
    let (request, total) = (app.cpu_request?, case.shape.total_request(Resource::Cpu)?);
    let most_severe = match case.evidence {
        Evidence::Requests => Severity::Warning,
        Evidence::CurrentUsage if advice.assessment.app_mean? < request as f64 * RESTING_SHARE => {
            Severity::Info
        }
        _ => return None,
    };
    let severity = match total as f64 / request as f64 {
        WORST_CASE_WARNING.. => most_severe,
        DILUTED.. => Severity::Info,
        _ => return None,
    };
    let reacts_at = target.value(Some(total))?;
    let (name, level) = (&app.name, percent(reacts_at as f64, request)?);
    let beyond = match app.cpu_limit.filter(|&limit| limit < reacts_at) {
        Some(limit) => format!(", which its {limit}m limit does not allow"),
        None => String::new(),
    };
    let message = format!(
        "Sidecars hold {:.0}% of the CPU requests. If they idle, the HPA reaches {target} only with {name} at {level}% of its request{beyond}.",
        (1.0 - request as f64 / total as f64) * 100.0,
    );
    let arithmetic = format!("{target} × {total}m ÷ {request}m = {level}%");
    Some(Finding::new(Code::Diluted, severity, message).about(name).because(Some(arithmetic)))
}

pub fn unseen(case: &Case) -> Vec<Finding> {
    let reads = |name: &str| {
        let mut metrics = case.hpa.metrics.iter().filter_map(Metric::cpu);
        metrics
            .any(|m| m.target.is_utilization() && m.container.as_deref().is_none_or(|c| c == name))
    };
    let sidecars = case.surroundings.unseen.get(&case.hpa.target).into_iter().flatten();
    let findings = sidecars.filter(|sidecar| reads(&sidecar.name) && !case.hpa.generated).map(|sidecar| {
        let (name, injector) = (&sidecar.name, sidecar.injector);
        let message = format!(
            "{injector} will inject {name}, with a CPU request that these files do not show. Without one, the HPA cannot compute its metric."
        );
        Finding::new(Code::NotChecked, Severity::Info, message)
            .about(name)
            .fix(format!("Pass --assume-sidecar {name}=REQUEST, or audit the cluster."))
            .at(case.container_location(name))
    });
    findings.collect()
}
