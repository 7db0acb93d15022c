//! Which container is which, across renames, and which of them is the app.

mod app;
mod groups;
mod identities;
mod pairing;

use std::sync::Arc;

pub(super) use self::app::{BUSIER, DWARFS, RESTING_MILLICORES};
pub use self::groups::RolloutPhase;
pub(super) use self::groups::{Alias, PodGroups, STALLED_AFTER};
use self::identities::Clues;
pub(super) use self::identities::{ContainerIdentity, Id, Identities};
use super::snapshot::Subject;
use super::{Memory, Policy, Problem};
use crate::api::Metric;
use crate::model::PodShape;

pub(super) struct Containers {
    pub identities: Identities,
    pub groups: PodGroups,
    /// `spec.appContainers` under today's names.
    pub listed_apps: Vec<String>,
    /// The user has named the app, in our object or in the HPA.
    pub is_app_named: bool,
    /// No container with a port would take the app's place, however busy it were.
    pub is_app_established: bool,
    /// The pod's first container, if only size has made another one the app.
    pub passed_over: Option<String>,
    /// The template has gained, lost or renamed a container since the last pass.
    pub have_changed: bool,
    /// A problem that holds back a migration, but not the upkeep of a working HPA.
    pub problem: Option<Problem>,
}

impl Containers {
    /// The containers of an up-to-date pod, injected ones included.
    pub fn shape(&self) -> &Arc<PodShape> {
        &self.groups.live.shape
    }

    pub fn app(&self) -> &str {
        self.identities.app_name()
    }
}

pub(super) fn containers(
    subject: &Subject,
    policy: &Policy,
    memory: &Memory,
) -> Result<Containers, Problem> {
    let (previous, now) = (subject.previous(), subject.now);
    let shapes = own_shapes(subject);
    let metrics = policy.generated.as_deref().unwrap_or(subject.live_metrics());
    let levels = app::Levels::new(subject, memory);
    let clues = Clues {
        workload: subject.workload,
        shapes: &shapes,
        spec_app: policy.app,
        metrics,
        levels: &levels,
    };
    let (mut identities, problem) = match previous {
        Some(previous) => {
            let mut identities = previous.identities.clone();
            let problem = identities.follow(&clues, now);
            (identities, problem)
        }
        None => (Identities::begin(&clues, now)?, None),
    };

    let is_named_in_hpa = match previous {
        Some(previous) => (previous.metrics.declared.iter()).any(|declared| {
            declared.metric.cpu().is_some() && declared.container.as_ref() == Some(&identities.app)
        }),
        None => (metrics.iter().filter_map(Metric::cpu)).any(|metric| {
            metric.container.as_deref().is_some_and(|name| identities.id(name) == identities.app)
        }),
    };
    let groups = PodGroups::of(subject.workload, &subject.snapshot.pods, &identities, now);
    let is_app_named = policy.app.is_some() || is_named_in_hpa;
    let is_migrated = previous.is_some_and(|previous| previous.scaling.migrated);
    let (shape, workload) = (&groups.live.shape, subject.workload);
    let mut is_app_established = app::is_established(&identities, shape, workload, &levels);
    if !is_app_named
        && let Some(busier) =
            app::busier_than_app(&identities, is_app_established, shape, workload, &levels)
        // Without a request it cannot be scaled on, and the HPA would be left with nothing.
        && (busier.cpu_request.is_some() || !is_migrated)
    {
        identities.app = identities.id(&busier.name).to_owned();
        is_app_established = app::is_established(&identities, shape, workload, &levels);
    }
    identities.note_requests(shape);

    let today = |name: &String| identities.name(identities.id(name)).to_owned();
    let listed_apps = policy.listed_apps.iter().map(today).collect();
    let have_changed = previous.is_none_or(|p| p.identities.changed_at != identities.changed_at);
    let passed_over = app::passed_over(&identities, workload).map(|c| c.name.clone());
    Ok(Containers {
        identities,
        groups,
        listed_apps,
        is_app_named,
        is_app_established,
        passed_over,
        have_changed,
        problem,
    })
}

fn own_shapes<'a>(subject: &Subject<'a>) -> Vec<&'a PodShape> {
    let mut shapes = Vec::new();
    // Replicas share their shape, so comparing the `Arc`s seldom looks inside.
    for pod in &subject.snapshot.pods {
        if !shapes.contains(&&pod.shape) && subject.workload.owns(pod) {
            shapes.push(&pod.shape);
        }
    }
    shapes.into_iter().map(Arc::as_ref).collect()
}
