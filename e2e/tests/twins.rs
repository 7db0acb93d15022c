//! The first seeds of the twin benchmark. `docs/twins.md` says how to replay one.

#[test]
fn the_operator_helps_and_does_no_harm() {
    let summary = e2e::twins::compare(0..300);
    assert_eq!(summary.harmful().count(), 0, "{summary}");
    assert!(summary.benefit() >= 0.9, "{summary}");
}
