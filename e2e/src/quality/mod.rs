//! Pod shapes under two weeks of recorded load, for the benchmarks that score advice.

pub mod operator;
pub mod shapes;
pub mod traces;
pub mod world;
