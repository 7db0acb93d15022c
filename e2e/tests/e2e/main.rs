//! End-to-end tests against a real control plane. Each module lists its tests in `tests()`.

mod audit;
mod bad_input;
mod controls;
mod dashboard;
mod decision;
mod enrolment;
mod faults;
mod fix;
mod formula;
mod harm;
mod harness;
mod install;
mod keda;
mod lab;
mod migration;
mod policy;
mod prometheus;
mod renames;
mod support;
mod targets;
mod writers;

fn main() -> anyhow::Result<std::process::ExitCode> {
    #[rustfmt::skip]
    let modules = vec![
        ("bad_input", bad_input::tests()),
        ("controls", controls::tests()),
        ("dashboard", dashboard::tests()),
        ("decision", decision::tests()),
        ("faults", faults::tests()),
        ("audit", audit::tests()),
        ("formula", formula::tests()),
        ("enrolment", enrolment::tests()),
        ("fix", fix::tests()),
        ("harm", harm::tests()),
        ("keda", keda::tests()),
        ("policy", policy::tests()),
        ("install", install::tests()),
        ("lab", lab::tests()),
        ("migration", migration::tests()),
        ("prometheus", prometheus::tests()),
        ("renames", renames::tests()),
        ("targets", targets::tests()),
        ("writers", writers::tests()),
    ];
    harness::run(modules)
}
