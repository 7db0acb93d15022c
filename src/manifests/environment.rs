//! Which manifests are applied together.
//!
//! A chart and a Kustomize leaf say so themselves. Plain files are taken to be, as far as they do
//! not contradict each other; where they do, each HPA goes with the workload that is nearest to it.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::lookalikes::Lookalikes;
use super::manifest::{Body, Manifest};
use crate::model::Ref;
use crate::words::list;

pub struct Environment {
    /// The folder of its chart or kustomization. `None` for plain files.
    pub name: Option<Arc<str>>,
    pub manifests: Vec<Manifest>,
    /// Targets that several files define, none of them nearer than the others.
    pub ambiguous: HashMap<Ref, String>,
    /// Targets that nothing in the input resembles, so that something else may install them.
    pub external: HashSet<Ref>,
}

impl Environment {
    pub fn new(name: Option<Arc<str>>, manifests: Vec<Manifest>) -> Self {
        Self { name, manifests, ambiguous: HashMap::new(), external: HashSet::new() }
    }

    /// A chart or an overlay is complete, unless it only adds autoscalers to something else.
    fn is_complete(&self) -> bool {
        let is_workload = |manifest: &Manifest| matches!(manifest.body, Body::Workload(..));
        self.name.is_some() && self.manifests.iter().any(is_workload)
    }

    fn external_targets(&self, workloads: &Lookalikes) -> HashSet<Ref> {
        if self.is_complete() {
            return HashSet::new();
        }
        let external = |hpa: &Manifest| {
            hpa.target().filter(|target| workloads.are_unrelated_to(hpa, &target.name))
        };
        self.manifests.iter().filter_map(external).collect()
    }
}

/// Sorts the manifests of plain files into environments.
pub fn group(mut files: Vec<Vec<Manifest>>) -> Vec<Environment> {
    files.retain(|file| !file.is_empty());
    files.sort_by(|a, b| path_of(&a[0]).cmp(path_of(&b[0])));
    let mut environments = Vec::new();
    split(files, 0, &mut environments);
    environments
}

/// The paths of these files agree in their first `depth` parts.
fn split(files: Vec<Vec<Manifest>>, depth: usize, environments: &mut Vec<Environment>) {
    if files.len() < 2 || agree(&files) {
        return environments.push(Environment::new(None, files.into_iter().flatten().collect()));
    }
    let mut folders: Vec<Vec<Vec<Manifest>>> = Vec::new();
    let mut loose = Vec::new();
    for file in files {
        match (subfolder(&file, depth), folders.last_mut()) {
            (None, _) => loose.push(file),
            (name, Some(last)) if subfolder(&last[0], depth) == name => last.push(file),
            _ => folders.push(vec![file]),
        }
    }
    if agree(&loose) {
        folders.push(loose);
    } else {
        folders.extend(loose.into_iter().map(|file| vec![file]));
    }
    folders.into_iter().for_each(|files| split(files, depth + 1, environments));
}

fn subfolder(file: &[Manifest], depth: usize) -> Option<&std::ffi::OsStr> {
    path_of(&file[0]).parent()?.iter().nth(depth)
}

fn path_of(manifest: &Manifest) -> &Path {
    Path::new(&*manifest.source.file)
}

/// Whether these files can be meant for one cluster: no workload or autoscaler is in two of them,
/// and no workload is scaled from two folders.
fn agree(files: &[Vec<Manifest>]) -> bool {
    let (mut definitions, mut scalers) = (Claims::default(), Claims::default());
    files.iter().flatten().all(|manifest| {
        let (namespace, file) = (manifest.namespace.as_str(), path_of(manifest));
        match (&manifest.body, manifest.target()) {
            (Body::Workload(..), _) => definitions.claim(manifest.object.clone(), namespace, file),
            (_, Some(target)) => {
                definitions.claim(manifest.object.clone(), namespace, file)
                    && scalers.claim(target, namespace, file.parent().unwrap_or(file))
            }
            _ => true,
        }
    })
}

/// Which file or folder has claimed each object, by namespace.
#[derive(Default)]
struct Claims<'a>(HashMap<Ref, HashMap<&'a str, &'a Path>>);

impl<'a> Claims<'a> {
    /// Whether no other place has claimed it. Without a namespace, it could be in any.
    fn claim(&mut self, object: Ref, namespace: &'a str, place: &'a Path) -> bool {
        let claims = self.0.entry(object).or_default();
        let is_free = match namespace {
            "" => claims.values().all(|other| *other == place),
            _ => [namespace, ""].iter().filter_map(|n| claims.get(n)).all(|other| *other == place),
        };
        claims.insert(namespace, place);
        is_free
    }
}

/// Folders up, then folders down, then whether it is another file.
pub fn distance(from: &Manifest, to: &Manifest) -> (usize, usize, bool) {
    let folders = |manifest| path_of(manifest).parent().into_iter().flat_map(Path::iter);
    let shared = folders(from).zip(folders(to)).take_while(|(a, b)| a == b).count();
    let is_other_file = from.source.file != to.source.file;
    (folders(from).count() - shared, folders(to).count() - shared, is_other_file)
}

/// The environments that have an autoscaler, each with copies of what it needs from the others.
pub fn complete(environments: Vec<Environment>) -> Vec<Environment> {
    let mut loans = Vec::new();
    if environments.len() > 1 {
        let catalog = Catalog::of(&environments);
        loans.extend(environments.iter().enumerate().map(|(at, each)| catalog.loan_for(at, each)));
    }
    let workloads = Lookalikes::among(environments.iter().flat_map(|each| &each.manifests));
    let externals =
        Vec::from_iter(environments.iter().map(|each| each.external_targets(&workloads)));
    let (mut loans, mut complete) = (loans.into_iter(), Vec::new());
    for (mut environment, external) in environments.into_iter().zip(externals) {
        let Loan { manifests, ambiguous } = loans.next().unwrap_or_default();
        if environment.manifests.iter().any(|manifest| manifest.target().is_some()) {
            environment.manifests.extend(manifests);
            complete.push(Environment { ambiguous, external, ..environment });
        }
    }
    complete
}

#[derive(Default)]
struct Loan {
    manifests: Vec<Manifest>,
    ambiguous: HashMap<Ref, String>,
}

/// A manifest, and the position of its environment.
type CatalogEntry<'a> = (usize, &'a Manifest);

/// What one environment can need from another.
#[derive(Default)]
struct Catalog<'a> {
    /// In the order of their environments.
    workloads: HashMap<&'a Ref, Vec<CatalogEntry<'a>>>,
    /// Our objects that adopt an HPA, by target.
    adopters: HashMap<Ref, Vec<CatalogEntry<'a>>>,
    /// What changes the pods of a namespace, by namespace.
    admission: HashMap<&'a str, Vec<CatalogEntry<'a>>>,
}

impl<'a> Catalog<'a> {
    fn of(environments: &'a [Environment]) -> Self {
        let mut catalog = Self::default();
        for (position, environment) in environments.iter().enumerate() {
            for manifest in &environment.manifests {
                let entries = match &manifest.body {
                    Body::Workload(..) => catalog.workloads.entry(&manifest.object).or_default(),
                    Body::Autoscaling(ours) if ours.0.spec.hpa_template.is_none() => {
                        catalog.adopters.entry((&ours.0.spec.target_ref).into()).or_default()
                    }
                    Body::Namespace(_) => {
                        catalog.admission.entry(&manifest.object.name).or_default()
                    }
                    Body::LimitRange(_) | Body::SidecarCollector(_) => {
                        catalog.admission.entry(&manifest.namespace).or_default()
                    }
                    _ => continue,
                };
                entries.push((position, manifest));
            }
        }
        catalog
    }

    fn loan_for(&self, borrower: usize, environment: &Environment) -> Loan {
        let (mut borrowed, mut ambiguous) = (Vec::<&Manifest>::new(), HashMap::new());
        let may_borrow = !environment.is_complete();
        for hpa in &environment.manifests {
            let Some(target) = hpa.target() else { continue };
            let (mut homes, mut namespace) = (vec![borrower], hpa.namespace.as_str());
            // The target, then the workload that a Rollout takes its template from.
            let mut wanted = Some(target.clone());
            for _ in 0..2 {
                let Some(object) = wanted.take() else { break };
                match self.workload(&object, hpa, borrower, may_borrow) {
                    Ok(Some((home, workload))) => {
                        if home != borrower {
                            borrowed.push(workload);
                            homes.push(home);
                        }
                        if namespace.is_empty() {
                            namespace = &workload.namespace;
                        }
                        wanted = workload.template_from().cloned();
                    }
                    Ok(None) => {}
                    Err(cause) => _ = ambiguous.insert(object, cause),
                }
            }
            // An environment with its own version of the target is an alternative to this one.
            let is_rival =
                |home| !self.versions_in(&target, home).is_empty() && !homes.contains(&home);
            let adopters = self.adopters.get(&target).into_iter().flatten();
            let adopter = (adopters
                .filter(|(home, ours)| !is_rival(*home) && ours.may_be_in(namespace)))
            .min_by_key(|(home, ours)| (*home != borrower, distance(hpa, ours)));
            // Files that leave the namespace open are related only by their environment.
            let mut admission = Vec::from_iter(self.admission.get(namespace).into_iter().flatten());
            admission.retain(|(home, _)| {
                homes.contains(home) || !(namespace.is_empty() || is_rival(*home))
            });
            admission.sort_by_key(|(_, manifest)| distance(hpa, manifest));
            let others = adopter.into_iter().chain(admission).filter(|(home, _)| *home != borrower);
            borrowed.extend(others.map(|(_, manifest)| *manifest));
        }
        let mut seen = HashSet::new();
        borrowed.retain(|manifest| seen.insert((&manifest.namespace, &manifest.object)));
        Loan { manifests: borrowed.into_iter().cloned().collect(), ambiguous }
    }

    fn versions_in(&self, workload: &Ref, home: usize) -> &[CatalogEntry<'a>] {
        let all = self.workloads.get(workload).map_or(&[][..], Vec::as_slice);
        &all[all.partition_point(|(at, _)| *at < home)..all.partition_point(|(at, _)| *at <= home)]
    }

    /// The version of a workload that an HPA means. The error says why that cannot be told.
    fn workload(
        &self,
        object: &Ref,
        hpa: &Manifest,
        home: usize,
        may_borrow: bool,
    ) -> Result<Option<CatalogEntry<'a>>, String> {
        let fits = |(_, workload): &&CatalogEntry| workload.may_be_in(&hpa.namespace);
        let own = self.versions_in(object, home).iter().find(fits);
        if own.is_some() || !may_borrow {
            return Ok(own.copied());
        }
        let candidates = || self.workloads.get(object).into_iter().flatten().filter(fits);
        let least = candidates().map(|(_, workload)| distance(hpa, workload)).min();
        let nearest = Vec::from_iter(candidates().filter(|(_, w)| Some(distance(hpa, w)) == least));
        if nearest.windows(2).all(|pair| pair[0].1.body.scales_like(&pair[1].1.body)) {
            return Ok(nearest.first().copied().copied());
        }
        let mut files = Vec::from_iter(nearest.iter().map(|(_, workload)| &workload.source.file));
        files.dedup();
        Err(format!("it has versions that are equally near, in {}", list(files)))
    }
}
