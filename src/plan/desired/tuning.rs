//! The value of a bridge.
//!
//! We see each container's use under either name, and so can set the bridge to the value at which
//! the HPA asks for just what the container metrics would.

use super::bursts::{self, Gauge};
use super::foreign;
use super::metrics::{Names, Served};
use super::need::{ContainerLoad, Needs, ROUNDING, reacts_at, request_over_target};
use crate::analysis::Assessment;
use crate::api::Millicores;
use crate::model::formula::Rules;
use crate::plan::Known;
use crate::plan::measure::best_samples;

/// The value is set as if the load were at least this share of the target: the first for the app, and
/// the second for others. If the operator dies while the pods idle, the value that it leaves still
/// lets the HPA react.
const LEAST_LOAD: [f64; 2] = [0.5, 0.25];
/// With the app at its ceiling, the pod must be this far over the bridge.
const HEADROOM: f64 = 1.2;
/// While replicas have to go, the value may be as high as it takes to leave this share of them.
const STEP_DOWN: f64 = 0.7;
/// The HPA rounds up, so it takes a little more than one replica's worth to remove one.
const ONE_REPLICA: f64 = 1.2;
/// With the load under this share of the target, many replicas are to spare.
const FAR_UNDER_TARGET: f64 = 0.6;
/// A bridge lags behind the load. Where the declared metrics would have held the replicas anyway,
/// it makes up for that by asking for this many times the need.
const LEAD: f64 = 1.08;

/// The value at which a bridge on `gauge`, or else on the whole pod, asks for as many replicas as
/// the neediest container does. `None` without a sample.
pub(super) fn true_value(
    known: &Known,
    served: &[Served],
    needs: &Needs,
    assessment: &Assessment,
    gauge: Option<Gauge>,
    basis: Millicores,
) -> Option<f64> {
    let (subject, name) = (known.subject, gauge.map(|gauge| gauge.name));
    let samples = best_samples(subject.serving_pods(), subject.usage?);
    let readings = Vec::from_iter(samples.iter().filter_map(|(_, sample)| sample.cpu(name)));
    let reading = readings.iter().map(|&cpu| cpu as f64).reduce(|sum, cpu| sum + cpu)?
        / readings.len() as f64;
    let pods = subject.serving_pods().count() as f64;

    let needy = || served.iter().filter(|served| served.needs_bridge());
    let ratio_of = |served: &Served| Some(served.load?.ratio());
    let ratio = needy().filter_map(ratio_of).reduce(f64::max)?;
    let fewer = needs.scale_down_to(served.iter().filter_map(ratio_of).fold(ratio, f64::max));
    // Beside busy sidecars, a value within the app's reach would never let a replica go.
    let one_fewer = (f64::from(subject.workload.desired_replicas()) - ONE_REPLICA) / pods;
    let lets_some_go = if fewer.is_some() { reading / one_fewer.min(STEP_DOWN) } else { 0.0 };
    let names_hold = needy().all(|served| served.names == Names::FallShort);
    let in_a_burst =
        bursts::room(assessment).filter(|_| gauge.is_none()).map(|room| reading + room);
    let over_bursts = in_a_burst.filter(|_| names_hold && ratio <= reacts_at(known)).unwrap_or(0.0);
    let beside_surge = fewer.filter(|&replicas| replicas < ratio * pods);
    let for_surge = beside_surge.map_or(1.0, |replicas| ratio * pods / (replicas - ROUNDING));
    // Should the operator die, the HPA has to add replicas no later than the declared metrics would.
    // From 1.33 the names see to that.
    let latest = (known.declared.pod_target(known.containers.shape()))
        .filter(|_| subject.snapshot.rules == Rules::V1_32)
        .map_or(f64::MAX, |declared| declared as f64);
    let value_for = |id: &str, load: ContainerLoad| {
        let others = (reading - load.used).max(0.0);
        let is_app = id == known.containers.identities.app;
        let least = LEAST_LOAD[usize::from(!is_app)];
        let value = match gauge {
            _ if load.ratio() >= least => reading / load.ratio(),
            Some(gauge) => {
                (reading / load.ratio()).min((reading / least).max(gauge.beside(basis as f64)))
            }
            None => load.target + others / least,
        };
        let value = value * for_surge;
        let container = known.containers.groups.live.container(id);
        let within_reach = match container.and_then(|container| container.cpu_ceiling()) {
            Some(ceiling) if is_app && name.is_none_or(|name| name == known.containers.app()) => {
                (load.target + others).max((ceiling as f64 + others) / HEADROOM).max(lets_some_go)
            }
            _ => f64::MAX,
        };
        value.min(within_reach).max(over_bursts.min(within_reach.max(latest)))
    };
    let values = needy().filter_map(|served| Some(value_for(served.demand.id, served.load?)));
    let mut value = values.reduce(f64::min)?;
    if needs.stuck_replicas().is_some_and(|stuck| ratio * LEAD * pods <= stuck) {
        value /= LEAD;
    }
    // Each burst would multiply a surplus, so the bridge gives way while the app's request allows.
    if let Some(in_a_burst) = in_a_burst.filter(|_| !names_hold && ratio < FAR_UNDER_TARGET) {
        value = value.max(in_a_burst.min(value * request_over_target(known).unwrap_or(1.0)));
    }
    if grows_by_surge_alone(known, reading / value, ratio) {
        value = reading;
    }
    let for_use = foreign::factor_for_use(known, name, reading);
    Some(value * for_use * foreign::factor_for_count(known, name, reading / value, fewer))
}

/// The HPA multiplies its ratio by all pods, a rollout's surge included. So a ratio that is a little
/// under the tolerance adds replicas, and again at each step if the bridge overstates the need.
fn grows_by_surge_alone(known: &Known, read: f64, needed: f64) -> bool {
    let pods = known.subject.serving_pods().count() as f64;
    let replicas = f64::from(known.subject.workload.desired_replicas());
    read < 1.0 && read * pods > replicas && needed * pods <= replicas
}
