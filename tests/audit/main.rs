//! The audit's rules, on objects as a file or a cluster would hold them.

mod advice;
mod cluster;
mod files;
mod live;
mod objects;
mod properties;
mod targets;
