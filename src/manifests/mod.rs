//! Objects from files, folders, charts, Kustomize roots and standard input.
//!
//! `layout` finds what the paths hold, and `repository` reads or renders each part. The result is
//! a list of environments: sets of manifests that are applied together. `assemble` turns each into
//! the cluster that applying it would give.

mod admission;
mod assemble;
mod base;
mod convert;
mod edit;
mod environment;
mod helm;
mod injection;
mod input;
mod kustomize;
mod layout;
mod lookalikes;
mod manifest;
mod namespaces;
mod object;
mod omissions;
mod reader;
mod render;
mod repository;
mod yaml;

pub use self::edit::{ManifestFile, ObjectPatch, patched};
pub use self::injection::AssumedSidecar;
pub use self::input::read_file;
pub use self::omissions::{Error, SkippedKind, SkippedPart};
pub use self::reader::Reader;
pub use self::repository::{ReadRequest, Repository};

/// What applying the manifests will add to them.
#[derive(Clone, Debug, Default)]
pub struct ApplyContext {
    /// For objects that state none.
    pub namespace: Option<String>,
    pub assumed: Vec<AssumedSidecar>,
}
