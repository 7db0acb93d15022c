//! Where the same input lay before a change.

use std::io;
use std::path::{Path, PathBuf};

use super::ReadRequest;

impl ReadRequest {
    /// The same request for `base`, which is another checkout of the working folder or else the
    /// earlier version of the input itself. A values file that has moved with it is read there.
    pub fn at_base(&self, base: &Path) -> io::Result<Self> {
        let canonical = base.canonicalize()?;
        let is_inside = |path: &&PathBuf| path.is_relative() && !path.starts_with("..");
        let in_checkout: Vec<_> = (self.paths.iter().filter(is_inside))
            .map(|path| base.join(path))
            .filter(|path| path.exists())
            .collect();
        let (paths, (from, to)) = match self.paths.first().map(|first| first.canonicalize()) {
            Some(Ok(head)) if in_checkout.is_empty() => {
                (vec![base.into()], without_common_end(head, canonical))
            }
            _ if in_checkout.is_empty() => (vec![base.into()], Default::default()),
            _ => (in_checkout, (Path::new(".").canonicalize()?, canonical)),
        };
        let earlier = |file: &PathBuf| match file.strip_prefix(&from) {
            Ok(rest) => to.join(rest).canonicalize().ok(),
            Err(_) => Some(file.clone()),
        };
        Ok(Self { paths, values: self.values.iter().filter_map(earlier).collect(), ..self.clone() })
    }
}

/// From `/new/deploy/chart` and `/old/deploy/chart`, `/new` and `/old`.
fn without_common_end(mut head: PathBuf, mut base: PathBuf) -> (PathBuf, PathBuf) {
    while head.file_name().is_some() && head.file_name() == base.file_name() {
        head.pop();
        base.pop();
    }
    (head, base)
}
