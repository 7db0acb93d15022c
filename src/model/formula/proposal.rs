//! From one metric's reading to the replicas it asks for.

use std::sync::Arc;

use serde::Deserialize;

use super::{Rules, Tolerance};
use crate::api::{Metric, Quantity, Resource, ResourceMetric, Target};
use crate::model::{Hpa, Phase, Pod, Usage};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proposal {
    pub replicas: u32,
    /// The reading per pod, or the whole of a `Value` metric, in thousandths of its unit.
    pub value: u64,
    /// The reading in percent of the request, for a `Utilization` target.
    pub utilization: Option<u32>,
    /// Reading ÷ target.
    pub ratio: f64,
    /// The ratio once pods without a usable sample are counted against the change.
    pub damped_ratio: Option<f64>,
    /// The pods that the last ratio is multiplied by.
    pub pods: u32,
    pub basis: Basis,
}

/// Why a proposal is what it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// ⌈ratio × pods⌉.
    Ratio,
    /// Replicas hold: the ratio is within the tolerance.
    WithinTolerance,
    /// Replicas hold: pods without a usable sample could turn the change around.
    Uncertain,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("the target's selector matches no pod")]
    NoPods,
    #[error("no ready pod has a sample")]
    NoSamples,
    #[error("container {container} of pod {pod} has no request")]
    MissingRequest { pod: String, container: String },
    #[error("the requests add up to zero")]
    ZeroRequest,
    #[error("pod {pod} has no container {container}")]
    UnknownContainer { pod: String, container: String },
    #[error("the sample of pod {pod} lacks container {container}")]
    ContainerNotSampled { pod: String, container: String },
    #[error("the HPA's status has no reading")]
    NoReading,
}

/// Sums over pods, in thousandths of the resource's unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub pods: u32,
    /// For pods without a sample, what the controller assumes on the way down.
    pub usage: u128,
    pub request: u128,
}

impl Group {
    fn plus(self, other: Self) -> Self {
        Self {
            pods: self.pods.saturating_add(other.pods),
            usage: self.usage + other.usage,
            request: self.request + other.request,
        }
    }
}

/// A workload's pods as one metric sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub ready: Group,
    pub unready: Group,
    pub unsampled: Group,
}

/// What a `Resource` or `ContainerResource` metric asks for. `pods` are all that the target selects.
///
/// A running pod that is not ready counts as starting. The controller counts its usage instead if
/// it has been ready before and is older than five minutes, which [`Pod`] does not record.
pub fn propose(
    metric: &ResourceMetric,
    pods: &[Arc<Pod>],
    usage: &Usage,
    current_replicas: u32,
    tolerance: Tolerance,
    rules: Rules,
) -> Result<Proposal, Invalid> {
    if pods.is_empty() {
        return Err(Invalid::NoPods);
    }
    let mut tally = Tally::default();
    for pod in pods {
        // Both are read even from pods that are then ignored, so those can fail the metric too.
        let request = request_of(pod, metric, rules)?;
        let sample = usage_of(pod, metric, usage, rules)?;
        let (group, usage) = match sample {
            _ if pod.deleted.is_some() || pod.phase == Phase::Failed => continue,
            _ if pod.phase == Phase::Pending => (&mut tally.unready, 0),
            None => (&mut tally.unsampled, assumed_usage(&metric.target, request)),
            Some(_) if !pod.ready && metric.resource == Resource::Cpu => (&mut tally.unready, 0),
            Some(usage) => (&mut tally.ready, usage),
        };
        *group = group.plus(Group { pods: 1, usage, request });
    }
    tally.propose(&metric.target, current_replicas, tolerance, rules)
}

fn request_of(pod: &Pod, metric: &ResourceMetric, rules: Rules) -> Result<u128, Invalid> {
    if !metric.target.is_utilization() {
        return Ok(0);
    }
    let missing = |container: &str| Invalid::MissingRequest {
        pod: pod.id.name.clone(),
        container: container.to_owned(),
    };
    let request = match &metric.container {
        None => match pod.shape.without_request(metric.resource).next() {
            Some(container) => return Err(missing(&container.name)),
            None => pod.shape.total_request(metric.resource).unwrap_or(0),
        },
        Some(name) => match pod.shape.container(name) {
            Some(container) => container.request(metric.resource).ok_or_else(|| missing(name))?,
            None if rules == Rules::V1_35 => {
                let (pod, container) = (pod.id.name.clone(), name.clone());
                return Err(Invalid::UnknownContainer { pod, container });
            }
            None => 0,
        },
    };
    Ok(request.into())
}

fn usage_of(
    pod: &Pod,
    metric: &ResourceMetric,
    usage: &Usage,
    rules: Rules,
) -> Result<Option<u128>, Invalid> {
    let Some(sample) = usage.of(&pod.id.name) else { return Ok(None) };
    let Some(name) = &metric.container else {
        let amounts = sample.containers.iter().map(|c| u128::from(c.amount(metric.resource)));
        return Ok(amounts.reduce(|sum, amount| sum + amount));
    };
    match sample.container(name) {
        None if rules == Rules::V1_32 => {
            Err(Invalid::ContainerNotSampled { pod: pod.id.name.clone(), container: name.clone() })
        }
        container => Ok(container.map(|c| c.amount(metric.resource).into())),
    }
}

fn assumed_usage(target: &Target, request: u128) -> u128 {
    match target {
        Target::Utilization(percent) => request * u128::from(*percent.max(&100)) / 100,
        Target::AverageValue(value) => value.millis().into(),
    }
}

impl Tally {
    pub fn propose(
        &self,
        target: &Target,
        current_replicas: u32,
        tolerance: Tolerance,
        rules: Rules,
    ) -> Result<Proposal, Invalid> {
        if self.ready.pods == 0 {
            return Err(Invalid::NoSamples);
        }
        if target.is_utilization() && self.ready.request == 0 {
            return Err(Invalid::ZeroRequest);
        }
        // The controller truncates the reading before it divides by the target.
        let average = |group: Group| u64::try_from(group.usage / u128::from(group.pods));
        let percent = |group: Group| u32::try_from(group.usage * 100 / group.request);
        let ratio_of = |group: Group| match target {
            Target::Utilization(target) => {
                f64::from(percent(group).unwrap_or(u32::MAX)) / f64::from(*target)
            }
            Target::AverageValue(target) => {
                average(group).unwrap_or(u64::MAX) as f64 / target.millis() as f64
            }
        };

        let ratio = ratio_of(self.ready);
        let counted = if ratio > 1.0 {
            self.ready.plus(self.unready).plus(Group { usage: 0, ..self.unsampled })
        } else if ratio < 1.0 {
            self.ready.plus(self.unsampled)
        } else {
            self.ready
        };
        let damped_ratio = (counted.pods > self.ready.pods).then(|| ratio_of(counted));
        let last_ratio = damped_ratio.unwrap_or(ratio);
        let wanted = scaled(last_ratio, counted.pods);
        let turns_around = damped_ratio.is_some_and(|damped| match ratio > 1.0 {
            true => damped < 1.0 || wanted < current_replicas,
            false => damped > 1.0 || wanted > current_replicas,
        });
        let (basis, replicas) = if tolerance.covers(last_ratio, rules) {
            (Basis::WithinTolerance, current_replicas)
        } else if turns_around {
            (Basis::Uncertain, current_replicas)
        } else {
            (Basis::Ratio, wanted)
        };
        Ok(Proposal {
            replicas,
            value: average(self.ready).unwrap_or(u64::MAX),
            utilization: target.is_utilization().then(|| percent(self.ready).unwrap_or(u32::MAX)),
            ratio,
            damped_ratio,
            pods: counted.pods,
            basis,
        })
    }
}

fn scaled(ratio: f64, pods: u32) -> u32 {
    (ratio * f64::from(pods)).ceil() as u32
}

/// What one of the HPA's other metrics asks for, going by the controller's last reading of it.
pub(super) fn from_status(
    metric: &Metric,
    hpa: &Hpa,
    pods: &[Arc<Pod>],
    current_replicas: u32,
    tolerance: Tolerance,
    rules: Rules,
) -> Result<Proposal, Invalid> {
    let read = || {
        let Metric::Other(spec) = metric else { return None };
        let readings = &hpa.status.readings;
        let position = hpa.metrics.iter().position(|own| own == metric)?;
        if readings.len() != hpa.metrics.len() {
            return None;
        }
        let reading = readings[position].as_ref().filter(|reading| reading.resource.is_none())?;
        let target = &spec.as_object()?.values().find_map(|source| source.get("target"))?;
        let stated = |field| Quantity::deserialize(&target[field]).ok();
        let ready = pods.iter().filter(|pod| pod.is_serving()).count().try_into().ok()?;
        Some(match (stated("averageValue"), &reading.average_value) {
            (Some(target), Some(value)) if spec["type"] == "Pods" => (value, target, ready),
            // A total, which the controller has divided by its own replica count.
            (Some(target), Some(value)) => (value, target, hpa.status.current_replicas),
            _ => (reading.value.as_ref()?, stated("value")?, ready),
        })
    };
    let (value, target, pods) = read().ok_or(Invalid::NoReading)?;
    let ratio = value.millis() as f64 / target.millis() as f64;
    let (basis, replicas) = match tolerance.covers(ratio, rules) {
        true => (Basis::WithinTolerance, current_replicas),
        false => (Basis::Ratio, scaled(ratio, pods)),
    };
    let value = value.millis();
    Ok(Proposal { replicas, value, utilization: None, ratio, damped_ratio: None, pods, basis })
}
