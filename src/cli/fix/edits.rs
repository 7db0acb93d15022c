//! Which files can take the repairs, and what they hold afterwards. Nothing is written here.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::repair::Repair;
use crate::audit::{Case, ManifestName, Patch, Source};
use crate::manifests::{ManifestFile, ObjectPatch, patched};

pub struct EditedFile {
    pub name: Arc<str>,
    pub original: ManifestFile,
    pub text: String,
}

/// A patch, with the file that it goes into.
#[derive(PartialEq)]
struct FileEdit<'a> {
    file: &'a Arc<str>,
    object: &'a ManifestName,
    fields: &'a Value,
}

/// A repair is made whole or not at all. One that is not gets the reason in place of its patches.
pub fn plan(cases: &[Case], repairs: &mut [Repair]) -> Vec<EditedFile> {
    let mut users: HashMap<_, usize> = HashMap::new();
    for source in cases.iter().flat_map(Case::sources) {
        *users.entry((&source.file, &source.name)).or_default() += 1;
    }
    let mut planner = Planner::default();
    let mut wanted = Vec::new();
    for (position, repair) in repairs.iter().enumerate() {
        let Ok(patches) = &repair.patches else { continue };
        match patches.iter().map(FileEdit::of).collect::<Result<Vec<_>, _>>() {
            Ok(edits) => wanted.push((position, edits)),
            Err(reason) => planner.refusals.push((position, reason)),
        }
    }
    planner.refuse_disputed(&mut wanted, &users);
    planner.make(&wanted);

    let Planner { files, refusals } = planner;
    for (position, reason) in refusals {
        repairs[position].patches = Err(reason);
    }
    files.into_values().filter(|file| file.text != file.original.text).collect()
}

impl<'a> FileEdit<'a> {
    fn of(patch: &'a Patch) -> Result<Self, String> {
        match patch.source {
            Some(Source { file, name, is_rendered: false, .. }) => {
                Ok(Self { file, object: name, fields: &patch.fields })
            }
            _ => Err(format!(
                "{} comes from a template, a patch or standard input; -o kustomize prints a patch for it.",
                patch.object
            )),
        }
    }
}

/// A repair's position, and its edits.
type Wanted<'a> = (usize, Vec<FileEdit<'a>>);

#[derive(Default)]
struct Planner {
    files: BTreeMap<Arc<str>, EditedFile>,
    refusals: Vec<(usize, String)>,
}

impl Planner {
    /// A manifest that several environments use is edited only if they all want the same.
    fn refuse_disputed(
        &mut self,
        wanted: &mut Vec<Wanted>,
        users: &HashMap<(&Arc<str>, &ManifestName), usize>,
    ) {
        let mut wishes: HashMap<_, Vec<&[FileEdit]>> = HashMap::new();
        for (_, edits) in wanted.iter() {
            edits
                .iter()
                .for_each(|edit| wishes.entry((edit.file, edit.object)).or_default().push(edits));
        }
        let is_disputed = |edit: &&FileEdit| {
            let wishes = &wishes[&(edit.file, edit.object)];
            users.get(&(edit.file, edit.object)) != Some(&wishes.len())
                || wishes.iter().any(|wish| *wish != wishes[0])
        };
        let disputes = Vec::from_iter(wanted.iter().map(|(_, edits)| {
            let FileEdit { file, object, .. } = edits.iter().find(is_disputed)?;
            Some(format!(
                "{} in {file} also serves an environment that needs something else; -o kustomize prints a patch for each.",
                object.object
            ))
        }));
        let mut disputes = disputes.into_iter();
        wanted.retain(|(position, _)| {
            let dispute = disputes.next().flatten();
            dispute.map(|reason| self.refusals.push((*position, reason))).is_none()
        });
    }

    /// All at once, so that a large file is not parsed for each of its objects. After a failure,
    /// each half is tried by itself.
    fn make(&mut self, wanted: &[Wanted]) {
        let Err(reason) = self.try_all(wanted) else { return };
        match wanted {
            [(position, _)] => self.refusals.push((*position, reason)),
            _ => {
                let (first, second) = wanted.split_at(wanted.len() / 2);
                self.make(first);
                self.make(second);
            }
        }
    }

    fn try_all(&mut self, wanted: &[Wanted]) -> Result<(), String> {
        let mut by_file: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &FileEdit { file, object, fields } in wanted.iter().flat_map(|(_, edits)| edits) {
            by_file.entry(file).or_default().push(ObjectPatch { object, fields });
        }
        let mut texts = Vec::new();
        for (name, patches) in by_file {
            let refusal = |cause| format!("{name} was not edited: {cause}.");
            if !self.files.contains_key(name) {
                let original = ManifestFile::open(Path::new(&**name)).map_err(refusal)?;
                let text = original.text.clone();
                self.files.insert(name.clone(), EditedFile { name: name.clone(), original, text });
            }
            texts.push((name, patched(&self.files[name].text, &patches).map_err(refusal)?));
        }
        for (name, text) in texts {
            self.files.entry(name.clone()).and_modify(|file| file.text = text);
        }
        Ok(())
    }
}
