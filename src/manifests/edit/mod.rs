//! Changing a manifest in place, and nothing else in its file.

mod merge;
mod syntax;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16LE};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::input::MAX_FILE_BYTES;
use super::yaml::documents;
use crate::audit::ManifestName;

/// A file as it is on disk.
pub struct ManifestFile {
    /// With links followed, so that a link stays one.
    path: PathBuf,
    bytes: Vec<u8>,
    /// That of its byte-order mark, if it has one.
    marked_encoding: Option<&'static Encoding>,
    pub text: String,
}

/// A strategic merge patch for one object of a file.
pub struct ObjectPatch<'a> {
    pub object: &'a ManifestName,
    pub fields: &'a Value,
}

impl ManifestFile {
    /// The error is a clause that says why the file cannot be edited.
    pub fn open(path: &Path) -> Result<Self, String> {
        let read = || {
            let (path, metadata) = (path.canonicalize()?, path.metadata()?);
            if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES as u64 {
                return Err(io::Error::other("it is not a regular file within the limit on size"));
            }
            if metadata.permissions().readonly() {
                return Err(io::Error::other("it is read-only"));
            }
            Ok((fs::read(&path)?, path))
        };
        let (bytes, path) = read().map_err(|error| error.to_string())?;
        let (text, encoding, is_malformed) = UTF_8.decode(&bytes);
        if is_malformed {
            return Err(format!(
                "it is not valid {}, so some of its text would be lost",
                encoding.name()
            ));
        }
        let (text, marked_encoding) =
            (text.into_owned(), Encoding::for_bom(&bytes).map(|(it, _)| it));
        Ok(Self { path, bytes, marked_encoding, text })
    }

    /// Writes `text` beside the file, in its encoding and with its permissions.
    pub fn stage(&self, text: &str) -> io::Result<StagedFile> {
        let mut copy = NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
        copy.write_all(&self.encode(text))?;
        let metadata = self.path.metadata()?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root can give a file away, and only root would otherwise take one over.
            let _ = fchown(copy.as_file(), Some(metadata.uid()), Some(metadata.gid()));
        }
        copy.as_file().set_permissions(metadata.permissions())?;
        copy.as_file().sync_all()?;
        if fs::read(&self.path)? != self.bytes {
            return Err(io::Error::other("it has changed since it was read"));
        }
        Ok(StagedFile { copy, path: self.path.clone() })
    }

    fn encode(&self, text: &str) -> Vec<u8> {
        let Some(encoding) = self.marked_encoding else { return text.into() };
        let marked = format!("\u{feff}{text}");
        if encoding == UTF_8 {
            return marked.into();
        }
        let bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        marked.encode_utf16().flat_map(bytes).collect()
    }
}

/// Dropping it leaves the file as it was.
pub struct StagedFile {
    copy: NamedTempFile,
    path: PathBuf,
}

impl StagedFile {
    /// Replaces the file in one step.
    pub fn commit(self) -> io::Result<()> {
        self.copy.persist(self.path).map(drop).map_err(|failure| failure.error)
    }
}

/// The text with the patches applied. It is read again as `audit` reads it, and must give the
/// patched objects, with all else as it was. The error is a clause that says why it did not.
pub fn patched(text: &str, patches: &[ObjectPatch]) -> Result<String, String> {
    let before = values(text)?;
    let mut intended = before.clone();
    if let Some(missing) = merge::apply_all(&mut intended, patches) {
        return Err(format!("{} is no longer in it", missing.object));
    }
    let text = syntax::rewrite(text, &before, &intended)?;
    if values(&text).ok() != Some(intended) {
        return Err(
            "the edit would change more than was meant, as when an anchor shares the field".into(),
        );
    }
    Ok(text)
}

/// The documents that are maps or lists.
fn values(text: &str) -> Result<Vec<Value>, String> {
    let all: Result<Vec<_>, _> =
        documents(text).map(|node| node.map(|node| node.to_json())).collect();
    let mut all =
        all.map_err(|flaw| format!("line {} has an error: {}", flaw.line, flaw.message))?;
    all.retain(|value| value.is_object() || value.is_array());
    Ok(all)
}

#[cfg(test)]
mod tests;
