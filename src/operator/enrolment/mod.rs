//! Enrolment by label: the operator makes and removes its own objects.
//!
//! It is the last step of a worker's pass, so it never races with that target's HPA writes.

mod label;
mod step;

pub use self::label::LabelMode;
pub use self::step::{Settings, Step, next_step};
