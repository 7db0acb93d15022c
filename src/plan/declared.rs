//! Reading what a user meant from the metrics that they left on the HPA.
//!
//! They may have put their own list back, edited ours, or got a blend of the two from an
//! `autoscaling/v1` manifest. Each comes down to: take out what is ours, and keep the rest.

use super::containers::{Containers, Id, Identities};
use super::desired::Bridge;
use super::snapshot::Subject;
use super::{Policy, State, generated};
use crate::api::{Metric, Millicores, Resource, ResourceMetric, Target, same_metrics};
use crate::model::PodShape;

pub(super) struct Declared {
    pub metrics: MetricRoles,
    /// The bridge that is on the HPA, with the user's number if they have changed it.
    pub bridge: Option<Bridge>,
    pub edit: Edit,
    /// A generated HPA is missing, or differs from its template in more than its metrics.
    pub template_differs: bool,
    /// `spec.targetCPUUtilization`, or what it was when our object was deleted.
    pub app_percent: Option<u32>,
    /// The declared CPU target that a verdict is about: the pod's, else the app's, else any.
    pub cpu_target: Option<Target>,
    /// The app's target, were the HPA to scale on it.
    pub app_target: Option<Target>,
}

/// What has happened to the HPA and our object since we last wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    None,
    /// Someone undid our work without declaring anything new.
    Reverted,
    Redeclared,
}

/// The metrics as their user last wrote them, and what each of those on the HPA is there for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MetricRoles {
    pub declared: Vec<DeclaredMetric>,
    pub written: Vec<WrittenMetric>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct DeclaredMetric {
    pub metric: Metric,
    /// The container that the metric's name meant when it was declared.
    pub container: Option<Id>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct WrittenMetric {
    pub metric: Metric,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Serves the declared metric at this position.
    Serves(usize),
    /// Watches a sidecar or a further app.
    Guard,
    Bridge,
    /// Served a metric that has since been declared anew, and goes with the next write.
    Superseded,
}

impl MetricRoles {
    pub fn declarations(&self) -> impl Iterator<Item = &Metric> + Clone {
        self.declared.iter().map(|declared| &declared.metric)
    }

    pub fn written_metrics(&self) -> Vec<Metric> {
        self.written.iter().map(|entry| entry.metric.clone()).collect()
    }

    /// Whether these are the written metrics.
    pub fn describes<'a>(
        &'a self,
        live: impl IntoIterator<Item = &'a Metric, IntoIter: Clone>,
    ) -> bool {
        same_metrics(self.written.iter().map(|entry| &entry.metric), live)
    }

    pub fn is_ours(&self, metric: &Metric) -> bool {
        self.written.iter().any(|written| written.metric == *metric)
            && self.declarations().all(|declared| declared != metric)
    }
}

impl Declared {
    pub fn has_pod_cpu(&self) -> bool {
        self.metrics.declarations().any(Metric::is_pod_cpu)
    }

    /// The CPU of such a pod at which a declared pod-wide metric is at its target, if one can be computed.
    pub fn pod_target(&self, shape: &PodShape) -> Option<Millicores> {
        let whole_pod = self.metrics.declarations().filter(|metric| metric.is_pod_cpu());
        let request = shape.total_request(Resource::Cpu);
        whole_pod.filter_map(|metric| metric.cpu()?.target.value(request)).min()
    }

    /// The containers that the declared CPU metrics name.
    pub fn cpu_containers(&self) -> impl Iterator<Item = &str> {
        let cpu = self.metrics.declared.iter().filter(|declared| declared.metric.cpu().is_some());
        cpu.filter_map(|declared| declared.container.as_deref())
    }
}

pub(super) fn declared(subject: &Subject, policy: &Policy, containers: &Containers) -> Declared {
    let (previous, live, identities) =
        (subject.previous(), subject.live_metrics(), &containers.identities);
    let none = MetricRoles::default();
    let before = previous.map_or(&none, |previous| &previous.metrics);
    let is_untouched = before.describes(live);
    let rebound = |metrics: &[Metric]| bind(metrics, &before.declared, identities);
    let as_they_stand = |roles: &MetricRoles| MetricRoles {
        declared: rebound(&Vec::from_iter(roles.declarations().cloned())),
        written: roles.written.clone(),
    };
    let mut metrics = match &policy.generated {
        Some(generated) => {
            let declared = rebound(generated);
            let written =
                if declared == before.declared { before.written.clone() } else { Vec::new() };
            MetricRoles { declared, written }
        }
        None if is_untouched => as_they_stand(before),
        None => match copied_roles(subject) {
            Some(copied) => as_they_stand(&copied),
            None => absorb(before, live, identities),
        },
    };
    let bridge = previous.and_then(|previous| previous.bridge.clone());
    let bridge = bridge.map(|bridge| take_in_edit(bridge, &mut metrics, &identities.app));

    let is_new_generation = (policy.generation)
        .is_some_and(|generation| generation != previous.map_or(0, |previous| previous.generation));
    let template_differs = generated::template_differs(subject, is_new_generation);
    let edit = match previous {
        None => Edit::None,
        Some(_)
            if is_new_generation
                || !same_metrics(before.declarations(), metrics.declarations()) =>
        {
            Edit::Redeclared
        }
        Some(previous) if previous.backoff.unrepaired => Edit::Reverted,
        Some(_) if !before.written.is_empty() && (!is_untouched || template_differs) => {
            Edit::Reverted
        }
        Some(_) => Edit::None,
    };

    let app_percent = match policy.generation {
        Some(_) => policy.app_percent,
        None => previous.and_then(|previous| previous.scaling.app_percent),
    };
    let cpu = metrics.declared.iter().filter_map(|d| Some((d.container.as_ref(), d.metric.cpu()?)));
    let cpu_target = cpu
        .min_by_key(|(container, _)| (container.is_some(), *container != Some(&identities.app)))
        .map(|(_, metric)| metric.target.clone());
    Declared {
        bridge,
        edit,
        template_differs,
        app_percent,
        app_target: cpu_target.clone().map(|own| app_percent.map_or(own, Target::Utilization)),
        cpu_target,
        metrics,
    }
}

/// The roles that the list has on the source's HPA, if Flagger has copied it from there.
fn copied_roles(subject: &Subject) -> Option<MetricRoles> {
    let mut roles = State::of(subject.snapshot.source_hpa.as_ref()?)?.metrics;
    // That bridge is for other pods, and its value is no edit of ours.
    for entry in roles.written.iter_mut().filter(|entry| entry.role == Role::Bridge) {
        entry.role = Role::Superseded;
    }
    roles.describes(subject.live_metrics()).then_some(roles)
}

/// Where the bridge is the only number that a user can edit for a container, the edit is meant for
/// that container's target. Any other value of theirs is left alone for as long as the bridge stands.
fn take_in_edit(bridge: Bridge, metrics: &mut MetricRoles, app: &Id) -> Bridge {
    let entry = metrics.written.iter().find(|entry| entry.role == Role::Bridge);
    let live = entry.and_then(|entry| entry.metric.cpu());
    let value =
        live.and_then(|live| live.target.value(None)).filter(|&value| value != bridge.value);
    let Some((live, value)) = live.zip(value) else { return bridge };
    let mut is_edited = true;
    for (at, DeclaredMetric { metric, container }) in metrics.declared.iter_mut().enumerate() {
        if let Metric::Resource(own @ ResourceMetric { resource: Resource::Cpu, .. }) = metric
            && bridge.replaces.contains(container.as_ref().unwrap_or(app))
            && metrics.written.iter().all(|entry| entry.role != Role::Serves(at))
        {
            // A manifest with a new amount looks like an edit of the bridge.
            own.target = match same_but_number(own, live) {
                true => live.target.clone(),
                false => scaled(&own.target, bridge.value, value),
            };
            is_edited = false;
        }
    }
    Bridge { value, is_edited, ..bridge }
}

/// A target that has changed as a value has from `was` to `now`.
fn scaled(target: &Target, was: Millicores, now: Millicores) -> Target {
    let scale = |amount: f64| (amount * now as f64 / was.max(1) as f64).round().max(1.0);
    match target {
        Target::Utilization(percent) => {
            Target::Utilization((scale(f64::from(*percent)) as u32).min(i32::MAX as u32))
        }
        Target::AverageValue(value) => {
            Target::millicores(scale(value.millis() as f64) as Millicores)
        }
    }
}

/// For each metric of the list, the role of our entry behind it. `None` is the user's, although it may
/// be just what we had written.
fn origins(state: &MetricRoles, live: &[Metric]) -> Vec<Option<Role>> {
    let mut origins: Vec<_> = live.iter().map(|metric| origin(state, metric, live)).collect();
    // A user who moves a CPU metric to a further app writes just what we had added for it.
    let cpu = || live.iter().zip(&origins).filter(|(metric, _)| metric.cpu().is_some());
    let has_gone = |entry: &WrittenMetric| {
        matches!(entry.role, Role::Serves(_))
            && entry.metric.cpu().is_some()
            && !origins.contains(&Some(entry.role))
    };
    let has_moved =
        cpu().all(|(_, origin)| *origin == Some(Role::Guard)) || state.written.iter().any(has_gone);
    let was_moved =
        |metric: &Metric| has_moved && metric.cpu().is_some_and(|cpu| cpu.target.is_utilization());
    // A manifest that has caught up with a rename has the same entry as we do, but none of our guards.
    let lacks_guards = state.written.iter().any(|entry| entry.role == Role::Guard)
        && (live.iter().zip(&origins)).all(|(metric, origin)| {
            was_moved(metric) || matches!(origin, None | Some(Role::Serves(_)))
        });
    for (metric, origin) in live.iter().zip(&mut origins) {
        let has_caught_up = |role| match role {
            Role::Serves(at) => is_renamed(&state.declared[at].metric, metric),
            _ => false,
        };
        origin.take_if(|role| was_moved(metric) || lacks_guards && has_caught_up(*role));
    }
    origins
}

/// The roles of the HPA's list, which someone else has changed since it was `state`.
fn absorb(state: &MetricRoles, live: &[Metric], identities: &Identities) -> MetricRoles {
    let origins = origins(state, live);
    let theirs: Vec<_> = live.iter().zip(&origins).filter(|(_, origin)| origin.is_none()).collect();
    // An `autoscaling/v1` manifest puts the pod-wide metric back beside the one that served it.
    let is_superseded = |old: &Metric| {
        let again =
            |new: &Metric| old.cpu().zip(new.cpu()).is_some_and(|(a, b)| same_but_number(a, b));
        old.is_pod_cpu() && theirs.iter().any(|(new, _)| again(new))
    };

    let mut declared: Vec<(Option<usize>, Metric)> = Vec::new();
    let mut written = Vec::new();
    for (metric, origin) in live.iter().zip(&origins) {
        let role = match *origin {
            Some(Role::Serves(at))
                if !metric.is_pod_cpu() && is_superseded(&state.declared[at].metric) =>
            {
                Role::Superseded
            }
            Some(Role::Serves(at)) => {
                let position = declared.iter().position(|(from, _)| *from == Some(at));
                let position = position.unwrap_or_else(|| {
                    declared.push((Some(at), state.declared[at].metric.clone()));
                    declared.len() - 1
                });
                carry_target(state, at, metric, &mut declared[position].1);
                Role::Serves(position)
            }
            Some(role) => role,
            None => {
                declared.push((None, metric.clone()));
                Role::Serves(declared.len() - 1)
            }
        };
        written.push(WrittenMetric { metric: metric.clone(), role });
    }

    // An edit of our list cannot have removed what we were holding back from it.
    if origins.contains(&Some(Role::Bridge)) || live.iter().any(|metric| state.is_ours(metric)) {
        for (at, held) in state.declared.iter().enumerate() {
            let is_served = state.written.iter().any(|entry| entry.role == Role::Serves(at));
            if !is_served
                && !is_superseded(&held.metric)
                && declared.iter().all(|(_, metric)| *metric != held.metric)
            {
                let position = at.min(declared.len());
                declared.insert(position, (Some(at), held.metric.clone()));
                for entry in &mut written {
                    if let Role::Serves(later) = &mut entry.role {
                        *later += usize::from(*later >= position);
                    }
                }
            }
        }
    }
    // Only guards are left, and an empty list would mean 80% of the pod: they are the user's now.
    if declared.is_empty() {
        let forgotten = MetricRoles { declared: state.declared.clone(), written: Vec::new() };
        return absorb(&forgotten, live, identities);
    }

    let metrics: Vec<_> = declared.iter().map(|(_, metric)| metric.clone()).collect();
    let mut bound = bind(&metrics, &state.declared, identities);
    for (entry, (from, _)) in bound.iter_mut().zip(&declared) {
        if let Some(at) = from {
            entry.container.clone_from(&state.declared[*at].container);
        }
    }
    MetricRoles { declared: bound, written }
}

/// Ties each container name to a container. A name keeps its old meaning, so that an unchanged
/// chart does not undo a swap, unless the list also uses that container's new name.
fn bind(
    metrics: &[Metric],
    before: &[DeclaredMetric],
    identities: &Identities,
) -> Vec<DeclaredMetric> {
    let meaning = |metric: &Metric| {
        let name = metric.container()?;
        let is_named =
            |id: &&String| metrics.iter().any(|m| m.container() == Some(identities.name(id)));
        let unchanged = before.iter().find(|old| old.metric == *metric);
        let same_name = before.iter().find(|old| old.metric.container() == Some(name));
        let kept = (unchanged.and_then(|old| old.container.as_ref()))
            .or_else(|| same_name?.container.as_ref().filter(|id| !is_named(id)));
        // A name that meant nothing yet may have been declared ahead of the template.
        Some(kept.filter(|id| identities.knows(id)).map_or(identities.id(name), |id| id).to_owned())
    };
    metrics
        .iter()
        .map(|metric| DeclaredMetric { metric: metric.clone(), container: meaning(metric) })
        .collect()
}

/// The role of the entry of ours that this metric is, or is an edit of. `None` if it is the user's.
fn origin(state: &MetricRoles, metric: &Metric, live: &[Metric]) -> Option<Role> {
    if let Some(entry) = state.written.iter().find(|entry| entry.metric == *metric) {
        return Some(entry.role);
    }
    if state.declared.iter().any(|declared| declared.metric == *metric) {
        return None;
    }
    let edited = metric.resource()?;
    let mut replaced = state.written.iter().filter(|entry| !live.contains(&entry.metric));
    let entry = replaced
        .find(|entry| entry.metric.resource().is_some_and(|m| same_but_number(m, edited)))?;
    let is_declared_again =
        |declared: &Metric| declared.container().is_some() && live.contains(declared);
    match entry.role {
        // A guard with the user's number is the user's metric.
        Role::Guard | Role::Superseded => None,
        // So is an entry beside the container's metric that it stood in for.
        Role::Serves(at) if is_declared_again(&state.declared[at].metric) => None,
        role => Some(role),
    }
}

fn is_renamed(declared: &Metric, metric: &Metric) -> bool {
    declared.resource().zip(metric.resource()).is_some_and(|(declared, metric)| {
        declared.container.as_ref().zip(metric.container.as_ref()).is_some_and(|(a, b)| a != b)
            && declared.target == metric.target
    })
}

fn same_but_number(a: &ResourceMetric, b: &ResourceMetric) -> bool {
    a.resource == b.resource
        && a.container == b.container
        && a.target.is_utilization() == b.target.is_utilization()
}

/// If the user changed the number of an entry that serves `declared`, changes `declared` to match.
fn carry_target(state: &MetricRoles, at: usize, edited: &Metric, declared: &mut Metric) {
    let (Metric::Resource(edited), Metric::Resource(declared)) = (edited, declared) else { return };
    let serving = state.written.iter().filter(|entry| entry.role == Role::Serves(at));
    let mut serving = serving.filter_map(|entry| entry.metric.resource());
    let Some(ours) =
        serving.find(|ours| same_but_number(ours, edited)).filter(|ours| *ours != edited)
    else {
        return;
    };
    let Some(before) = state.declared[at].metric.resource() else { return };
    declared.target = match (&before.target, &ours.target, &edited.target) {
        // We had turned their percentage into a value: turn their value back.
        (Target::Utilization(_), Target::AverageValue(was), Target::AverageValue(now)) => {
            scaled(&before.target, was.millis(), now.millis())
        }
        _ => edited.target.clone(),
    };
}
