//! The identity of each container across renames, and which of them is the app.

use super::app::{self, Levels};
use super::pairing::{Marks, pair, share_a_port};
use crate::analysis::is_known_sidecar;
use crate::api::{Metric, Millicores, Resource, Time};
use crate::model::{Container, PodShape, Workload};
use crate::plan::Problem;

/// Former names and removed containers are remembered up to these counts, to bound the state.
const MAX_FORMER_NAMES: usize = 8;
const MAX_REMOVED: usize = 8;

/// A container's identity: the name that it was first seen under. A container that was never in
/// the template, such as an injected one, goes by its name.
pub type Id = String;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identities {
    /// The main app container.
    pub app: Id,
    /// The value of `spec.appContainer` that chose the app. The spec counts again once it differs.
    pub chosen_by: Option<String>,
    /// The app before the spec chose another, in case the spec ran ahead of a swap of names.
    pub displaced: Option<Id>,
    /// The containers of the template, and those that it has had.
    pub containers: Vec<ContainerIdentity>,
    pub removed: Vec<ContainerIdentity>,
    /// Names seen in pods beside the template's. One that goes away was never the app's.
    pub injected: Vec<String>,
    /// When the template's containers last changed.
    pub changed_at: Time,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerIdentity {
    pub id: Id,
    pub name: String,
    pub former_names: Vec<String>,
    pub repository: String,
    pub former_repository: Option<String>,
    pub ports: Vec<u16>,
    /// The last CPU request that it was seen with, for when no metric could work without one.
    pub request: Option<Millicores>,
    /// It was the app when it was removed, and this container took its place.
    pub heir: Option<Id>,
}

impl ContainerIdentity {
    fn marks(&self) -> Marks<'_> {
        let Self { name, former_names, repository, ports, .. } = self;
        let former_repository = self.former_repository.as_deref();
        Marks { name, former_names, repository, former_repository, ports, has_app_image: false }
    }

    fn continued_as(mut self, container: &Container) -> Self {
        let old_name = std::mem::replace(&mut self.name, container.name.clone());
        self.former_names.retain(|name| *name != container.name);
        self.was_called(&old_name);
        if self.repository != container.repository && !self.repository.is_empty() {
            self.former_repository = Some(self.repository.clone());
        }
        Self {
            repository: container.repository.clone(),
            ports: container.ports.clone(),
            heir: None,
            ..self
        }
    }

    fn was_called(&mut self, name: &str) {
        if name != self.name && !self.former_names.iter().any(|former| former == name) {
            self.former_names.insert(0, name.to_owned());
            self.former_names.truncate(MAX_FORMER_NAMES);
        }
    }
}

/// What there is to go by in finding and following the app.
pub(super) struct Clues<'a> {
    pub workload: &'a Workload,
    /// The shapes of the workload's own pods.
    pub shapes: &'a [&'a PodShape],
    pub spec_app: Option<&'a str>,
    pub metrics: &'a [Metric],
    pub levels: &'a Levels<'a>,
}

impl Identities {
    /// Starts from nothing, perhaps in the middle of a rename.
    pub(super) fn begin(clues: &Clues, now: Time) -> Result<Self, Problem> {
        let mut identities = Self { changed_at: now, ..Self::default() };
        identities.follow_template(clues, now);
        identities.app = identities.find_app(clues)?;
        identities.chosen_by = clues.spec_app.map(str::to_owned);
        identities.learn_old_names(clues);
        Ok(identities)
    }

    /// Carries each identity over to today's template. A `spec.appContainer` that names nothing is
    /// a typo or the start of a rename: either way the app stays what it was.
    pub(super) fn follow(&mut self, clues: &Clues, now: Time) -> Option<Problem> {
        if self.follow_template(clues, now)
            && let Some(displaced) = self.displaced.take()
            && clues.spec_app == Some(self.name(&displaced))
        {
            self.app = displaced;
        }
        self.learn_old_names(clues);
        if clues.spec_app != self.chosen_by.as_deref() {
            if let Some(name) = clues.spec_app {
                let Some(id) = self.locate(name, clues) else {
                    return Some(not_found(name, clues));
                };
                if id != self.app {
                    self.displaced = Some(std::mem::replace(&mut self.app, id));
                }
            }
            self.chosen_by = clues.spec_app.map(str::to_owned);
        }
        self.replace_removed_app(clues);
        let in_pods = || clues.shapes.iter().any(|shape| shape.has(self.app_name()));
        let unknowable = clues.shapes.is_empty() && !self.knows(&self.app);
        let present = self.containers.iter().any(|c| c.id == self.app) || in_pods() || unknowable;
        (!present).then(|| not_found(self.app_name(), clues))
    }

    pub fn app_name(&self) -> &str {
        self.name(&self.app)
    }

    /// The app's name, then its former ones.
    pub fn app_names(&self) -> Vec<String> {
        let former = self.identity(&self.app).into_iter().flat_map(|app| &app.former_names);
        [self.app_name().to_owned()].into_iter().chain(former.cloned()).collect()
    }

    pub fn name<'a>(&'a self, id: &'a str) -> &'a str {
        self.identity(id).map_or(id, |identity| &identity.name)
    }

    /// The container that has this name now, else the one that had it.
    pub fn id<'a>(&'a self, name: &'a str) -> &'a str {
        self.find(name, |_| true).map_or(name, |identity| &identity.id)
    }

    /// Today's name of the sidecar that has or had this one, even if the app has it now.
    pub fn sidecar_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.find(name, |identity| identity.id != self.app).map_or(name, |identity| &identity.name)
    }

    fn find(
        &self,
        name: &str,
        eligible: impl Fn(&&ContainerIdentity) -> bool,
    ) -> Option<&ContainerIdentity> {
        let has_it = |identity: &&ContainerIdentity| identity.name == name;
        let had_it = |identity: &&ContainerIdentity| {
            identity.former_names.iter().any(|former| former == name)
        };
        [&self.containers, &self.removed].into_iter().find_map(|among| {
            let mut among = among.iter().filter(&eligible);
            among.clone().find(has_it).or_else(|| among.find(had_it))
        })
    }

    /// Whether it is, or was, in the template.
    pub fn knows(&self, id: &str) -> bool {
        self.identity(id).is_some()
    }

    pub fn has_renames(&self) -> bool {
        self.all().any(|identity| !identity.former_names.is_empty())
    }

    pub fn last_request(&self, id: &str) -> Option<Millicores> {
        self.identity(id)?.request
    }

    pub fn note_requests(&mut self, live: &PodShape) {
        for identity in &mut self.containers {
            let request =
                live.container(&identity.name).and_then(|c| c.nonzero_request(Resource::Cpu));
            identity.request = request.or(identity.request);
        }
    }

    /// The identity of each container of one of the workload's own pods, of any revision.
    pub fn identify(&self, shape: &PodShape) -> Vec<Id> {
        let known: Vec<_> = self.all().collect();
        let partners = self.pair_with(shape, &known, |_| None);
        let is_taken = |id: &str| partners.iter().flatten().any(|&k| known[k].id == id);
        let identity = |(container, partner): (&Container, &Option<usize>)| match partner {
            Some(k) => known[*k].id.clone(),
            None if is_taken(self.id(&container.name)) => format!("{} (other)", container.name),
            None => self.id(&container.name).to_owned(),
        };
        shape.containers.iter().zip(&partners).map(identity).collect()
    }

    /// The container that has taken this one's place as the app, or else itself.
    pub fn successor<'a>(&'a self, id: &'a str) -> &'a str {
        let has_heir =
            self.removed.iter().any(|removed| removed.id == id && removed.heir.is_some());
        if has_heir { &self.app } else { id }
    }

    /// Today's name of what was the app in `older`, if another container has become the app.
    pub fn former_app<'a>(&'a self, older: &'a Self) -> Option<&'a str> {
        let is_same = self.app == older.app
            || self.id(older.app_name()) == self.app && !self.knows(&older.app);
        (!is_same).then(|| self.name(&older.app))
    }

    /// Each name in `older` that is another now.
    pub fn renames_since(&self, older: &Self) -> Vec<(String, String)> {
        let renamed = |old: &ContainerIdentity| {
            let new = self.identity(&old.id).filter(|new| new.name != old.name)?;
            Some((old.name.clone(), new.name.clone()))
        };
        older.all().filter_map(renamed).collect()
    }

    fn all(&self) -> impl Iterator<Item = &ContainerIdentity> {
        self.containers.iter().chain(&self.removed)
    }

    /// Whether the shape has each of the template's containers, unchanged: the usual case.
    fn is_all_in(&self, shape: &PodShape) -> bool {
        self.containers.iter().all(|identity| {
            shape
                .container(&identity.name)
                .is_some_and(|c| c.repository == identity.repository && c.ports == identity.ports)
        })
    }

    fn identity(&self, id: &str) -> Option<&ContainerIdentity> {
        self.all().find(|identity| identity.id == id)
    }

    /// Pairs by evidence. If that leaves the app out, it is the one that `heir` picks from those
    /// left over, else the container of its name.
    fn pair_with<'a>(
        &self,
        shape: &'a PodShape,
        known: &[&ContainerIdentity],
        heir: impl FnOnce(&[&'a Container]) -> Option<&'a Container>,
    ) -> Vec<Option<usize>> {
        let app = known.iter().find(|known| known.id == self.app);
        let app_seen = app
            .and_then(|app| shape.containers.iter().find(|c| share_a_port(&c.ports, &app.ports)));
        let known_marks = Vec::from_iter(known.iter().map(|known| {
            let has_app_image = app.is_some_and(|app| app.repository == known.repository);
            let marks = Marks { has_app_image, ..known.marks() };
            match app_seen.map(|app| app.repository.as_str()) {
                // The containers of one image move to a new repository together.
                Some(repository)
                    if has_app_image && known.id != self.app && repository != marks.repository =>
                {
                    Marks { repository, former_repository: Some(marks.repository), ..marks }
                }
                _ => marks,
            }
        }));
        let seen: Vec<_> = shape.containers.iter().map(Marks::from).collect();
        let mut partners = pair(&known_marks, &seen);
        let app = known.iter().position(|identity| identity.id == self.app);
        if let Some(app) = app.filter(|app| !partners.contains(&Some(*app))) {
            let unpaired = shape.containers.iter().zip(&partners).filter(|(_, p)| p.is_none());
            let left_over: Vec<_> = unpaired.map(|(container, _)| container).collect();
            let name =
                heir(&left_over).or_else(|| shape.container(&known[app].name)).map(|c| &c.name);
            if let Some(position) = shape.containers.iter().position(|c| Some(&c.name) == name) {
                partners[position] = Some(app);
            }
        }
        partners
    }

    /// Returns whether a container came, went or changed its name.
    fn follow_template(&mut self, clues: &Clues, now: Time) -> bool {
        let template = &clues.workload.template.shape;
        if self.containers.len() == template.containers.len() && self.is_all_in(template) {
            return false;
        }
        let before = self.containers.clone();
        // A removed container may come back. The present ones have the first claim, unless it is the
        // app or comes back just as it was, as in a rollback.
        let has_claim = |removed: &mut ContainerIdentity| {
            let is_as_it_was = before.iter().all(|present| present.name != removed.name)
                && template
                    .container(&removed.name)
                    .is_some_and(|c| c.repository == removed.repository);
            removed.id == self.app || is_as_it_was
        };
        let mut known = before.clone();
        known.extend(self.removed.extract_if(.., has_claim));
        let partners = self.pair_with(template, &Vec::from_iter(&known), |left_over| {
            let candidates = app::candidates(clues.workload);
            let plausible: Vec<_> =
                left_over.iter().copied().filter(|c| candidates.contains(c)).collect();
            let chosen = left_over.iter().find(|c| Some(c.name.as_str()) == clues.spec_app);
            // In a split, the app's image lives on in several containers.
            let image = known.iter().find(|known| known.id == self.app).map(|app| &app.repository);
            let of_its_image: Vec<_> =
                left_over.iter().copied().filter(|c| Some(&c.repository) == image).collect();
            let among = if of_its_image.is_empty() { &plausible } else { &of_its_image };
            chosen.copied().or_else(|| app::pick(among, clues.workload, self, clues.levels))
        });

        let gone = known.iter().enumerate().filter(|(k, _)| !partners.contains(&Some(*k)));
        let gone: Vec<_> = gone.map(|(_, identity)| identity.clone()).collect();
        self.containers.clear();
        for (container, partner) in template.containers.iter().zip(partners) {
            let identity = match partner {
                Some(k) => known[k].clone(),
                None => self.returned_or_new(container, &known),
            };
            self.containers.push(identity.continued_as(container));
        }
        self.removed.splice(..0, gone);
        self.removed.sort_by_key(|identity| identity.id != self.app);
        self.removed.truncate(MAX_REMOVED);

        let is_kept = |old: &ContainerIdentity| {
            self.containers.iter().any(|c| c.id == old.id && c.name == old.name)
        };
        let changed = before.len() != self.containers.len() || !before.iter().all(is_kept);
        if changed {
            self.changed_at = now;
        }
        changed
    }

    fn returned_or_new(
        &mut self,
        container: &Container,
        known: &[ContainerIdentity],
    ) -> ContainerIdentity {
        let removed: Vec<_> = self.removed.iter().map(ContainerIdentity::marks).collect();
        if let [Some(position)] = pair(&removed, &[container.into()])[..] {
            return self.removed.remove(position);
        }
        let mut id = container.name.clone();
        while self.knows(&id) || known.iter().any(|identity| identity.id == id) {
            id.push('+');
        }
        ContainerIdentity { id, name: container.name.clone(), ..ContainerIdentity::default() }
    }

    /// Notes what old pods call each container, for when a manifest brings such a name back.
    fn learn_old_names(&mut self, clues: &Clues) {
        for shape in clues.shapes {
            if self.is_all_in(shape) {
                self.learn_injected(shape);
                continue;
            }
            // Name and image may both have changed, which leaves one candidate in the old pod.
            let partners = self.pair_with(shape, &Vec::from_iter(self.all()), |left_over| {
                let is_stranger =
                    |c: &&&Container| app::could_be_app(c) && !self.knows(self.id(&c.name));
                match Vec::from_iter(left_over.iter().filter(is_stranger))[..] {
                    [only] => Some(*only),
                    _ => None,
                }
            });
            for (container, partner) in shape.containers.iter().zip(partners) {
                if let Some(identity) = partner.and_then(|k| self.containers.get_mut(k))
                    && identity.former_names.len() < MAX_FORMER_NAMES
                {
                    identity.was_called(&container.name);
                }
            }
        }
    }

    fn learn_injected(&mut self, shape: &PodShape) {
        for Container { name, .. } in &shape.containers {
            if !self.knows(self.id(name)) && !self.injected.contains(name) {
                self.injected.insert(0, name.clone());
                self.injected.truncate(MAX_REMOVED);
            }
        }
    }

    /// An app that has left the template with no successor, as in a merge, passes its place on to a
    /// container of its image, or else to the one that stands out.
    fn replace_removed_app(&mut self, clues: &Clues) {
        let Some(removed) = self.removed.iter().position(|removed| removed.id == self.app) else {
            return;
        };
        let has_its_image = |c: &&Container| {
            !c.native
                && c.repository == self.removed[removed].repository
                && !is_known_sidecar(&c.name)
        };
        let mut among =
            Vec::from_iter(clues.workload.template.shape.containers.iter().filter(has_its_image));
        if among.is_empty() {
            among = app::candidates(clues.workload);
            among.retain(|container| app::could_be_app(container));
        }
        if let Some(heir) = app::pick(&among, clues.workload, self, clues.levels) {
            self.app = self.id(&heir.name).to_owned();
            self.removed[removed].heir = Some(self.app.clone());
        }
    }

    /// The container that a user means by this name, if there is or was one.
    fn locate(&self, name: &str, clues: &Clues) -> Option<Id> {
        let id = self.id(name);
        if self.containers.iter().any(|identity| identity.id == id) {
            return Some(id.to_owned());
        }
        clues.shapes.iter().find_map(|shape| {
            let position = shape.containers.iter().position(|c| c.name == name)?;
            let ids = self.identify(shape);
            // Only a pod that has all of the template shows what is injected beside it.
            let complete = self.containers.iter().all(|identity| ids.contains(&identity.id));
            Some(ids[position].clone()).filter(|id| complete || self.knows(id))
        })
    }

    fn find_app(&self, clues: &Clues) -> Result<Id, Problem> {
        let candidates = app::candidates(clues.workload);
        let guess = || {
            let named = [
                scaled_container(clues.metrics),
                clues.workload.template.default_container.as_deref(),
            ];
            let named = named.into_iter().flatten().find_map(|name| self.locate(name, clues));
            named.or_else(|| {
                Some(app::pick(&candidates, clues.workload, self, clues.levels)?.name.clone())
            })
        };
        match clues.spec_app {
            Some(name) => {
                let only_in_old_pods = clues.shapes.iter().any(|shape| shape.has(name));
                let found = self
                    .locate(name, clues)
                    .or_else(|| if only_in_old_pods { guess() } else { None });
                found.ok_or_else(|| not_found(name, clues))
            }
            None => guess().ok_or_else(|| Problem::AmbiguousAppContainer {
                candidates: candidates.iter().map(|container| container.name.clone()).collect(),
            }),
        }
    }
}

/// The container that the HPA's one CPU container metric names. Beside a pod-wide CPU metric it
/// says nothing about the app: it is as likely to watch a sidecar.
fn scaled_container(metrics: &[Metric]) -> Option<&str> {
    let mut names =
        metrics.iter().filter_map(Metric::cpu).map(|metric| metric.container.as_deref());
    let first = names.next()?;
    if names.all(|name| name == first) { first } else { None }
}

fn not_found(name: &str, clues: &Clues) -> Problem {
    let containers = clues.workload.template.shape.containers.iter();
    Problem::AppContainerNotFound {
        name: name.to_owned(),
        containers: containers.map(|container| container.name.clone()).collect(),
    }
}
