//! What a change to manifests does to their HPAs.
