//! The HPA controller's arithmetic, in words.

use serde::Serialize;
use serde_json::Value;

use super::Case;
use crate::api::{Metric, Quantity, Target};
use crate::model::formula::{Basis, Limit, Outcome, Proposal, Scaler, Tolerance};
use crate::words::{amount, count};

#[derive(Debug, Serialize)]
pub struct MetricArithmetic {
    pub metric: String,
    /// What it asks for. `None` if it is invalid, or if there is no usage to tell.
    pub replicas: Option<u32>,
    pub steps: Vec<String>,
}

pub(super) fn metric_arithmetic(case: &Case) -> Vec<MetricArithmetic> {
    let arithmetic = |(position, metric): (usize, &Metric)| {
        let proposal = case.round().and_then(|round| round.proposals.get(position));
        let ours = if case.is_ours(metric) { " (set by sidecar-hpa)" } else { "" };
        MetricArithmetic {
            metric: format!("{metric}{ours}"),
            replicas: proposal.and_then(|proposal| Some(proposal.as_ref().ok()?.replicas)),
            steps: match proposal {
                Some(Ok(proposal)) => steps(case, metric, proposal),
                Some(Err(invalid)) => vec![format!("invalid: {invalid}")],
                None => vec![last_reading(case, position)],
            },
        }
    };
    case.hpa.metrics.iter().enumerate().map(arithmetic).collect()
}

fn last_reading(case: &Case, position: usize) -> String {
    let reading = case.hpa.status.readings.get(position).and_then(Option::as_ref);
    let value = reading.and_then(|reading| {
        let value = reading.average_value.as_ref().or(reading.value.as_ref());
        reading.utilization.map(|percent| format!("{percent}%")).or(value.map(Quantity::to_string))
    });
    value.map_or("no reading".into(), |value| format!("the controller last read {value}"))
}

fn steps(case: &Case, metric: &Metric, proposal: &Proposal) -> Vec<String> {
    let (reading, target) = match metric {
        Metric::Resource(metric) => match &metric.target {
            Target::Utilization(_) => {
                (format!("{}%", proposal.utilization.unwrap_or(0)), metric.target.to_string())
            }
            Target::AverageValue(value) => {
                (amount(metric.resource, proposal.value), amount(metric.resource, value.millis()))
            }
        },
        Metric::Other(spec) => {
            (Quantity::from_millis(proposal.value).to_string(), other_target(spec))
        }
    };
    let mut steps =
        vec![format!("reads {reading}, and {reading} ÷ {target} = {:.2}", proposal.ratio)];
    steps.extend(proposal.damped_ratio.map(|damped| {
        format!("with unready and unsampled pods counted against the change, {damped:.2}")
    }));
    let Tolerance { up, down } = Tolerance::of(case.hpa.behavior.as_deref());
    let (ratio, replicas) = (proposal.damped_ratio.unwrap_or(proposal.ratio), proposal.replicas);
    let band = format!("the tolerance of {:.2} to {:.2}", 1.0 - down, 1.0 + up);
    steps.push(match proposal.basis {
        Basis::Ratio => {
            let (pods, exact) = (count(proposal.pods, "pod"), ratio * f64::from(proposal.pods));
            format!("outside {band}: {ratio:.2} × {pods} = {exact:.2}, so it asks for {replicas}")
        }
        Basis::WithinTolerance => format!("within {band}, so it asks to keep {replicas}"),
        Basis::Uncertain => {
            format!("those pods could turn the change around, so it asks to keep {replicas}")
        }
    });
    steps
}

fn other_target(spec: &Value) -> String {
    let sources = spec.as_object().into_iter().flat_map(|fields| fields.values());
    let target = sources.filter_map(|source| source.get("target")).next().unwrap_or(&Value::Null);
    let value = target.get("averageValue").unwrap_or(&target["value"]);
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn decision(case: &Case) -> Vec<String> {
    let (hpa, current) = (case.hpa, case.replicas());
    if current == 0 && hpa.min_replicas > 0 {
        return vec!["The controller leaves a workload at zero replicas alone.".into()];
    }
    let Some(round) = case.round() else {
        return vec![format!(
            "The controller last asked for {}.",
            count(hpa.status.desired_replicas, "replica")
        )];
    };
    let scaling = Scaler::new(hpa).step(round.outcome.recommendation(), current, case.now);
    let next = scaling.replicas;
    let mut steps = Vec::from_iter(match round.outcome {
        Outcome::Dead => Some("No metric is valid, so the load plays no part.".into()),
        Outcome::ScaleDownBlocked { replicas } => Some(format!(
            "The valid metrics ask for {replicas}, but an invalid one forbids scaling down."
        )),
        Outcome::Recommends { metric, replicas } => (hpa.metrics.len() > 1)
            .then(|| format!("The largest answer wins: {replicas}, from {}.", hpa.metrics[metric])),
    });
    steps.extend(scaling.limit.and_then(|limit| match limit {
        Limit::MinReplicas => Some(format!("minReplicas raises that to {next}.")),
        Limit::MaxReplicas => Some(format!("maxReplicas caps that at {next}.")),
        Limit::ScaleUpRate | Limit::ScaleDownRate => {
            let direction = if limit == Limit::ScaleUpRate { "up" } else { "down" };
            Some(format!("The scale-{direction} policy allows {next} in one step."))
        }
        Limit::ScaledToZero => None,
    }));
    let rules =
        hpa.behavior.as_ref().map(|b| if next > current { &b.scale_up } else { &b.scale_down });
    let window = rules.and_then(|rules| rules.as_ref()?.stabilization_window_seconds);
    let wait = match window {
        None if next < current => {
            ", once that has held for the scale-down window (300s by default)".into()
        }
        Some(seconds @ 1..) => format!(", once that has held for {seconds}s"),
        _ => String::new(),
    };
    steps.push(match next == current {
        true => format!("It stays at {}.", count(current, "replica")),
        false => format!("It goes from {current} to {}{wait}.", count(next, "replica")),
    });
    steps
}
