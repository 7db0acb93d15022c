//! Telling the user what was not read.

use std::process::ExitCode;

use super::source::Input;
use super::{COULD_NOT_RUN, terminal};
use crate::manifests::SkippedPart;
use crate::words::{count, list};

const MOST_ERRORS_SHOWN: usize = 10;

/// A sentence for each kind and reason, however many there are of each.
pub fn sentences(skipped: &[SkippedPart]) -> Vec<String> {
    let sentence = |group: &[SkippedPart]| {
        let SkippedPart { kind, reason, .. } = group[0];
        let mut files = Vec::from_iter(group.iter().map(|skipped| &skipped.file));
        files.dedup();
        let example =
            group.iter().find_map(|skipped| Some((&skipped.file, skipped.detail.as_ref()?)));
        let example = match example {
            Some((_, detail)) if files.len() == 1 => format!(" ({detail})"),
            Some((file, detail)) => format!(" ({file}: {detail})"),
            None => String::new(),
        };
        let things = count(group.len(), &kind.to_string());
        let files = match files.as_slice() {
            [first, second, rest @ ..] if rest.len() > 1 => {
                format!("{first}, {second} and {} more", rest.len())
            }
            few => list(few),
        };
        format!("Not checked: {things} in {files}. {reason}{example}.")
    };
    skipped.chunk_by(|a, b| (a.kind, a.reason) == (b.kind, b.reason)).map(sentence).collect()
}

/// For a command whose output has no place for them.
pub fn print_skipped(input: &Input) {
    sentences(&input.skipped).iter().for_each(|sentence| terminal::print_note(sentence));
}

/// Prints why the command's answer is not to be relied on, if so, and gives the exit status.
pub fn failure(input: &Input) -> Option<ExitCode> {
    let mut causes =
        Vec::from_iter(input.errors.iter().take(MOST_ERRORS_SHOWN).map(|e| e.to_string()));
    if let more @ 1.. = input.errors.len() - causes.len() {
        causes.push(format!(
            "and {more} more, which `audit -o json` lists; --exclude leaves files out"
        ));
    }
    if input.was_all_skipped() {
        causes.push("no HPA could be checked, as parts of the input were skipped".into());
    }
    for cause in &causes {
        terminal::print_error(&anyhow::Error::msg(cause.clone()));
    }
    (!causes.is_empty()).then(|| COULD_NOT_RUN.into())
}
