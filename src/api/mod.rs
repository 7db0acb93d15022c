//! The `SidecarAwareAutoscaling` resource and the values it is written in.

mod descriptions;
mod metric;
mod period;
mod quantity;
mod spec;
mod status;

pub use metric::{Metric, Resource, ResourceMetric, Target, describe_metrics, same_metrics};
pub use period::Period;
pub use quantity::{InvalidQuantity, Millicores, Quantity};
pub use spec::{
    Analysis, GuardPolicy, HpaTemplate, Mode, SidecarAwareAutoscaling, SidecarPolicy, Spec,
    Strategy, TargetRef,
};
pub use status::{
    Change, Condition, ConditionStatus, PastChange, Pattern, ScalingOn, SidecarStatus, Status,
    Verdict,
};

pub type Time = chrono::DateTime<chrono::Utc>;

/// Our name as field manager, Event source and value of [`MANAGED_BY_LABEL`].
pub const MANAGER: &str = "sidecar-hpa";
/// Marks a generated HPA, which a restore from backup may have parted from its owner reference.
pub const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
/// Set to `"true"` on our object or on the HPA, it stops every write to that HPA.
pub const PAUSED_ANNOTATION: &str = "sidecar-hpa.dev/paused";
/// Holds the operator's memory on each HPA that it has changed.
pub const STATE_ANNOTATION: &str = "sidecar-hpa.dev/state";
