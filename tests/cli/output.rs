use serde_json::{Value, json};
use sidecar_hpa::api::{Mode, SidecarAwareAutoscaling};
use sidecar_hpa::audit::Code;

use crate::program::{SHOP, audit, command, finish, run, run_among};

const SHOP_PATH: &str = "tests/fixtures/manifests/shop.yaml";

#[test]
fn the_report_is_the_one_in_the_manual() {
    let report = run_among(&[("shop.yaml", SHOP.as_bytes())], &["audit", "-f", "shop.yaml"]).stdout;
    assert!(
        report.contains("warning Diluted") && report.lines().all(|line| line.chars().count() <= 80)
    );
    assert!(include_str!("../../docs/audit.md").contains(&report), "{report}");
}

#[test]
fn the_manual_has_an_entry_for_each_code() {
    for code in Code::ALL {
        assert!(include_str!("../../docs/audit.md").contains(&format!("\n### {code}\n")), "{code}");
    }
}

#[test]
fn json_and_yaml_hold_the_same_findings() {
    let report = audit(SHOP, &["-o", "json"]).json();
    let first = &report["findings"][0];
    let fields = ["code", "severity", "namespace", "hpa", "container", "file", "line"];
    assert_eq!(
        Value::from_iter(fields.map(|field| first[field].clone())),
        json!(["MissingRequest", "error", "shop", "donate-api", "fluent-bit", "in.yaml", 22]),
    );
    assert!(first["fix"].as_str().unwrap().contains("container: app"));
    assert_eq!(
        serde_saphyr::from_str::<Value>(&audit(SHOP, &["-o", "yaml"]).stdout).unwrap(),
        report
    );
}

#[test]
fn sarif_places_each_result_and_tells_of_unread_files() {
    let files = [("my shop.yaml", SHOP.as_bytes()), ("x.yaml", b"apiVersion: [")];
    let log = run_among(&files, &["audit", "-f", ".", "-o", "sarif"]).json();
    let (run, result) = (&log["runs"][0], &log["runs"][0]["results"][0]);
    assert_eq!((&result["ruleId"], &result["level"]), (&json!("MissingRequest"), &json!("error")));
    assert_eq!(
        result["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "my%20shop.yaml"}, "region": {"startLine": 22}}),
    );
    assert_eq!(run["invocations"][0]["executionSuccessful"], false);
}

#[test]
fn the_exit_status_follows_fail_on_and_ignore() {
    for (arguments, code) in [
        ("--fail-on warning", 1),
        ("--fail-on never", 0),
        ("--ignore MissingRequest", 1),
        ("--ignore MissingRequest --fail-on error", 0),
        ("--ignore MissingRequest:shop/donate-api,diluted", 0),
        ("--ignore MissingRequest:shop/search,Diluted", 1),
        ("--ignore MissingRequest:shop/other", 2),
        ("--ignore MissingRequest:shop/", 2),
        ("--ignore Missing", 2),
        ("--assume-sidecar proxy", 2),
    ] {
        assert_eq!(audit(SHOP, &Vec::from_iter(arguments.split(' '))).code, code, "{arguments}");
    }
}

#[test]
fn a_closed_pipe_keeps_the_exit_status() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let outcome = finish(command(&["audit", "-f", SHOP_PATH]).stdout(writer));
    assert_eq!((outcome.code, outcome.stderr.as_str()), (1, ""));
}

#[test]
fn colour_is_for_terminals_and_gives_way_to_no_color() {
    let is_coloured = |settings: &[&str]| {
        let settings = settings.iter().map(|name| (name, "1"));
        finish(command(&["audit", "-f", SHOP_PATH]).envs(settings)).stdout.contains('\x1b')
    };
    assert!(is_coloured(&["CLICOLOR_FORCE"]));
    assert!(!is_coloured(&[]) && !is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    let outcome = audit(SHOP.replace("name: fluent-bit", r#"name: "x\e[2J\ry""#), &[]);
    assert!(outcome.stdout.contains(r"x\u{1b}[2J\ry has no CPU request"), "{}", outcome.stdout);
}

#[test]
fn generate_covers_each_workload_with_sidecars_once() {
    let generate = |arguments: &[&str]| {
        let yaml = run(&[&["generate", "-f", SHOP_PATH], arguments].concat()).stdout;
        let objects: Vec<SidecarAwareAutoscaling> = serde_saphyr::from_str_multiple(&yaml).unwrap();
        (
            objects.into_iter().map(|o| (o.spec.target_ref.name, o.spec.mode)).collect::<Vec<_>>(),
            yaml,
        )
    };
    let (objects, yaml) = generate(&[]);
    assert_eq!(
        objects,
        [("checkout".into(), Mode::Recommend), ("donate-api".into(), Mode::Recommend)]
    );
    assert_eq!(generate(&["--mode", "apply"]).0[0].1, Mode::Apply);

    let files = [("a.yaml", SHOP.as_bytes()), ("b.yaml", yaml.as_bytes())];
    let again = run_among(&files, &["generate", "-f", "."]);
    assert_eq!((again.code, again.stdout.as_str()), (0, ""));
}
