//! `audit --base`.

use crate::manifests::*;
use crate::program::{Outcome, run_among};

fn change(before: &str, after: &str) -> Outcome {
    let files = [("old/web.yaml", before), ("new/web.yaml", after)];
    run_among(&files, &["audit", "-f", "new", "--base", "old", "-o", "json"])
}

fn codes(outcome: &Outcome) -> Vec<String> {
    let code = |finding: &String| Vec::from_iter(finding.split(' ').take(2)).join(" ");
    outcome.findings().iter().map(code).collect()
}

#[test]
fn only_a_new_or_worse_finding_fails() {
    let dead = scaled("app=1 envoy");
    let moved = change(&dead, &format!("# A comment moves every line.\n{dead}"));
    assert_eq!((moved.code, &moved.json()["inBase"]), (0, &1.into()));
    assert_eq!(change(&dead, &scaled("server/app=1 envoy")).code, 0);
    assert_eq!(codes(&change(&dead, &scaled("app=1 envoy fluent-bit"))), ["error MissingRequest"]);
    assert_eq!(
        codes(&change(&scaled("app=1 envoy=300m"), &scaled("app=1 envoy=1"))),
        ["warning Diluted"]
    );
    assert_eq!(codes(&change("", &dead)), ["error MissingRequest"]);
}

#[test]
fn a_finding_of_one_environment_does_not_excuse_another() {
    let (dead, sound) = (scaled("app=1 envoy"), scaled("app=1 envoy=10m"));
    let files = [
        ("dev/web.yaml", &sound),
        ("main/dev/web.yaml", &dead),
        ("main/prod/web.yaml", &sound),
        ("prod/web.yaml", &dead),
    ];
    let outcome = run_among(&files, &["audit", "-f", ".", "--base", "main", "-o", "json"]);
    assert_eq!(outcome.findings(), ["error MissingRequest default/web prod/web.yaml"]);
    let folders = ["audit", "-f", "dev", "prod", "--base", "main", "-o", "json"];
    assert_eq!(run_among(&files, &folders).findings(), outcome.findings());
    assert_eq!(run_among(&files, &["audit", "-f", ".", "--base", "gone"]).code, 2);
}

#[test]
fn renaming_a_container_that_the_hpa_names_needs_the_operator() {
    let before = stream(&[&deployment("app=1 envoy=1"), &hpa_on("app")]);
    let renamed = deployment("server/app=1 envoy=1");
    let (both, only_the_pod) =
        (stream(&[&renamed, &hpa_on("server")]), stream(&[&renamed, &hpa_on("app")]));
    assert_eq!(codes(&change(&before, &both)), ["error UnsafeRename"]);
    assert_eq!(
        codes(&change(&before, &only_the_pod)),
        ["error UnknownContainer", "error UnsafeRename"]
    );
    for after in [both, only_the_pod] {
        assert_eq!(change(&before, &stream(&[&after, OUR_OBJECT])).code, 0);
        let labelled = |mode: &str| {
            let label =
                format!("Deployment\nmetadata:\n  labels: {{sidecar-hpa.dev/mode: {mode}}}\n");
            change(&before, &after.replace("Deployment\nmetadata:\n", &label)).code
        };
        assert_eq!(["Apply", "Repair", "Recommend"].map(labelled), [0, 0, 1]);
        let watching = OUR_OBJECT.replace("Apply", "Recommend");
        assert_eq!(change(&before, &stream(&[&after, &watching])).code, 1);
    }
    let other_container = stream(&[&deployment("app=1 proxy/envoy=1"), &hpa_on("app")]);
    assert_eq!(change(&before, &other_container).code, 0);
    assert_eq!(change(&scaled("app=1"), &scaled("server/app=1")).code, 0);
}

#[test]
fn a_new_sidecar_is_a_warning_once_it_takes_the_app_past_its_request() {
    let before = scaled("app=1");
    assert_eq!(change(&before, &scaled("app=1 envoy=250m")).code, 0);
    let past = change(&before, &scaled("app=1 envoy=300m"));
    assert_eq!(codes(&past), ["warning Diluted"]);
    past.assert_says("app at 104% of its request");
    let on_app = |containers| stream(&[&deployment(containers), &hpa_on("app")]);
    assert_eq!(change(&on_app("app=1"), &on_app("app=1 envoy=1")).code, 0);
}
