//! The lab: a real Kubernetes control plane on loopback, for tests, benchmarks and the demo.
//!
//! etcd, the API server and the controller manager are the real programs. Only the kubelet and
//! `metrics.k8s.io` are stand-ins, so the real HPA controller judges everything the operator writes.

pub mod generated;
pub mod lab;
pub mod latency;
pub mod prometheus;
pub mod quality;
pub mod shop;
pub mod tools;
pub mod twins;

use std::path::{Path, PathBuf};

/// A file or folder of this repository.
pub fn repository_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(relative)
}
