//! How a pass shows in the gauges that alerts and the dashboard read.

use super::telemetry::{GaugeValues, ProblemLabels};
use crate::api::{Metric, Mode, Resource, Status};
use crate::model::Container;
use crate::plan::RolloutPhase;
use crate::plan::status::{CONTESTED, Pass, ROLLED_BACK, SIDECAR_SATURATED, STALLED};

pub fn gauge_values(pass: &Pass, status: &Status, mode: Mode) -> GaugeValues {
    let mut values = GaugeValues {
        mode,
        verdict: status.verdict,
        problems: problems(pass, status),
        ..GaugeValues::default()
    };
    let (Some(advice), Some(workload)) = (pass.advice(), &pass.snapshot.workload) else {
        return values;
    };

    let replicas = u64::from(workload.desired_replicas());
    for Container { name, cpu_request, .. } in &advice.shape.containers {
        let is_app = *name == advice.app || advice.further_apps.contains(name);
        let total =
            if is_app { &mut values.app_millicores } else { &mut values.sidecar_millicores };
        *total = total.saturating_add(cpu_request.unwrap_or(0).saturating_mul(replicas));
    }
    let request =
        advice.shape.container(&advice.app).and_then(|app| app.nonzero_request(Resource::Cpu));
    values.is_starving = advice
        .sample
        .as_ref()
        .zip(request)
        .is_some_and(|(sample, request)| sample.app > request as f64);
    values
}

fn problems(pass: &Pass, status: &Status) -> Vec<ProblemLabels> {
    let mut problems = Vec::new();
    let mut add = |problem, cause: &str, container: Option<&str>| {
        let container = container.unwrap_or_default().to_owned();
        problems.push(ProblemLabels { problem, cause: cause.to_owned(), container });
    };
    let app = status.app_container.as_deref();
    if pass.is_dead() {
        let (cause, container) = cause_of_death(pass);
        add("DeadHPA", cause, container);
    }
    if pass.bridging().is_some_and(|phase| phase != RolloutPhase::Moving) {
        add("RenameStuck", "Bridging", app);
    }
    let mut sidecars = pass.advice().into_iter().flat_map(|advice| &advice.assessment.sidecars);
    let saturated = sidecars.find(|sidecar| sidecar.saturated).map(|sidecar| sidecar.name.as_str());
    for (type_, container) in
        [(ROLLED_BACK, app), (SIDECAR_SATURATED, saturated), (CONTESTED, None), (STALLED, None)]
    {
        if let Some(condition) = status.conditions.iter().find(|condition| condition.type_ == type_)
        {
            add(type_, &condition.reason, container);
        }
    }
    problems
}

/// One word, and the container at fault. An outage of the metrics API has a word of its own, so
/// that it raises one alert and not one for each workload.
fn cause_of_death<'a>(pass: &Pass<'a>) -> (&'a str, Option<&'a str>) {
    if pass.metrics_error.is_some() {
        return ("MetricsUnavailable", None);
    }
    let hpa = pass.snapshot.hpas.first();
    for metric in hpa.iter().flat_map(|hpa| &hpa.metrics).filter_map(Metric::resource) {
        for shape in pass.snapshot.pods.iter().map(|pod| &pod.shape) {
            let without_request = match &metric.container {
                Some(name) if !shape.has(name) => return ("ContainerNotFound", Some(name)),
                Some(name) => {
                    shape.container(name).filter(|c| c.request(metric.resource).is_none())
                }
                None => shape.without_request(metric.resource).next(),
            };
            if let Some(container) = without_request
                && metric.target.is_utilization()
            {
                return ("MissingRequest", Some(&container.name));
            }
        }
    }
    (hpa.and_then(|hpa| hpa.inactive()).map_or("NoReading", |condition| &condition.reason), None)
}
