//! The parts of a cluster that bear on autoscaling, and no others.
//!
//! Each object deserializes straight from its Kubernetes JSON and skips the fields it has no use
//! for, which is what keeps ten thousand pods in a few megabytes.

mod deployer;
pub mod formula;
mod hpa;
mod index;
mod inventory;
mod kind;
mod labels;
mod meta;
mod object;
mod ownership;
mod pod;
mod scaled_object;
mod shape;
mod threads;
mod usage;
mod workload;

pub use deployer::{Deployer, DeployerKind};
pub use hpa::{Behavior, Hpa, HpaCondition, HpaStatus, Reading, with_default_rules};
pub use inventory::{Inventory, Namespace};
pub use kind::{PodOwner, WorkloadKind, api_group};
pub use labels::{Labels, PackedLabels, Selector};
pub use meta::{ENROLLED_BY_LABEL, Identity, MODE_LABEL, Ref};
pub use object::{Object, ObjectKind};
pub use pod::{Phase, Pod};
pub use scaled_object::{ScaledObject, describe_triggers, triggers_for};
pub use shape::{Container, PodShape};
pub use usage::{ContainerUsage, PodUsage, Usage, UsageByNamespace};
pub use workload::{Progress, Template, Workload};
