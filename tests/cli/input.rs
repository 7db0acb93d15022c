//! Files as people really save them, and files that are broken.

use std::io::{Seek, Write};

use serde_json::{Value, json};

use crate::program::{Outcome, SHOP, audit, command, finish, run, run_among};

/// Everything but the place.
fn findings(outcome: &Outcome) -> Vec<Value> {
    let mut findings = outcome.json()["findings"].as_array().unwrap().clone();
    for finding in &mut findings {
        finding.as_object_mut().unwrap().retain(|key, _| key != "line" && key != "file");
    }
    findings
}

fn assert_is_clean_result(outcome: &Outcome, form: &str) {
    let clean = findings(&audit(SHOP, &["-o", "json"]));
    assert_eq!(clean.len(), 2);
    assert_eq!((outcome.code, outcome.stderr.as_str()), (1, ""), "{form}");
    assert_eq!(findings(outcome), clean, "{form}");
}

fn shop_objects() -> Vec<Value> {
    serde_saphyr::from_str_multiple(SHOP).unwrap()
}

#[test]
fn every_way_to_save_a_file_gives_the_clean_result() {
    let crlf = SHOP.replace('\n', "\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{crlf}").encode_utf16().flat_map(bytes).collect()
    };
    let list = json!({"apiVersion": "v1", "kind": "List", "items": shop_objects()});
    let anchored = SHOP.replacen("matchLabels:", "matchLabels: &labels", 1).replacen(
        "        app: donate-api",
        "        <<: *labels",
        1,
    );
    let forms: [(&str, Vec<u8>); 16] = [
        ("byte-order mark", format!("\u{feff}{SHOP}").into()),
        ("files with marks, joined", SHOP.replace("---\n", "---\n\u{feff}").into()),
        ("CRLF", crlf.clone().into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("Latin-1 comment", [b"# caf\xe9\n", SHOP.as_bytes()].concat()),
        ("anchors and merge keys", anchored.into()),
        ("empty documents", format!("---\n---\n# none\n---\n{SHOP}---\nnull\n...\n").into()),
        (
            "bare numbers",
            SHOP.replace("1000m", "1").replace("500m", "0.5").replace("\"2\"", "2").into(),
        ),
        (
            "empty fields",
            SHOP.replace("fluent-bit:3", "fluent-bit:3\n          resources:\n          ports:")
                .into(),
        ),
        (
            "a repeated key",
            SHOP.replace("  minReplicas: 3", "  minReplicas: 1\n  minReplicas: 3").into(),
        ),
        ("a namespace on some objects", SHOP.replacen("  namespace: shop\n", "", 1).into()),
        (
            "a whole number with a point",
            SHOP.replace("maxReplicas: 20", "maxReplicas: 20.0").into(),
        ),
        ("the same objects twice", format!("{SHOP}---\n{SHOP}").into()),
        ("a JSON List", format!("{list:#}").replace("  ", "\t").into()),
        ("a JSON array on one line", Value::from(shop_objects()).to_string().into()),
    ];
    for (form, bytes) in forms {
        assert_is_clean_result(&audit(bytes, &["-o", "json"]), form);
    }
}

#[test]
fn a_folders_other_files_are_passed_over() {
    let (first, second) = SHOP.split_once("---\n").unwrap();
    let files: [(&str, &[u8]); 7] = [
        ("apps/a.YML", first.as_bytes()),
        ("apps/deep/b.yaml", second.as_bytes()),
        ("service.yaml", b"apiVersion: v1\nkind: Service\n spec: [\n"),
        ("tsconfig.json", b"// a comment\n{a: [}"),
        ("README.md", b"apiVersion: [\n"),
        ("logo.json", b"\x89PNG\0\xff"),
        (".git/broken.yaml", b"apiVersion: [\n"),
    ];
    assert_is_clean_result(&run_among(&files, &["audit", "-f", ".", "-o", "json"]), "folder");
}

#[test]
fn standard_input_is_read_like_a_file() {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(SHOP.as_bytes()).and_then(|()| file.rewind()).unwrap();
    assert_is_clean_result(
        &finish(command(&["audit", "-f", "-", "-o", "json"]).stdin(file)),
        "stdin",
    );
}

#[test]
fn a_bad_file_is_named_with_its_line_after_the_others_are_reported() {
    let hpa = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nmetadata:\n  name: x\n";
    let pod = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: a\n  - resources:\n";
    for (bad, line, cause) in [
        (format!("{hpa} spec: 1\n"), 5, "cannot be read as YAML"),
        (format!("{hpa}spec:\n  maxReplicas: ${{MAX}}\n"), 6, "bad spec.maxReplicas"),
        (format!("{pod}      requests:\n        cpu: 1 core\n"), 8, "\"1 core\" is not a quantity"),
        (format!("{{{{- if .Values.on }}}}\n{hpa}{{{{- end }}}}\n"), 1, "unrendered template"),
        (format!("{{{{- /*\nLicence: none\n*/}}}}\n\n{hpa}"), 1, "unrendered template"),
        (format!("{hpa}spec:\n  maxReplicas: {{{{ .Values.max }}}}\n"), 6, "unrendered template"),
        (format!("{hpa}spec:\n  maxReplicas: \"{{{{ max }}}}\"\n"), 6, "unrendered template"),
        (hpa.replace("name: x", "name:"), 1, "has no metadata.name"),
        (hpa.replace("name: x", "name: x-{{ .Release.Name }}"), 4, "unrendered template"),
        (format!("{hpa}spec:\n  maxReplicas: 3\n"), 1, "if it is a patch"),
        ("apiVersion: apps/v1\nkind: DeploymentList\nitems:\n- 7\n".into(), 4, "not a Deployment"),
    ] {
        let files = [("bad.yaml", bad.as_bytes()), ("good.yaml", SHOP.as_bytes())];
        let Outcome { code, stdout, stderr } =
            run_among(&files, &["audit", "-f", "bad.yaml", "good.yaml"]);
        assert!(
            stderr.starts_with(&format!("error: bad.yaml:{line}: ")) && stderr.contains(cause),
            "{bad}\n{stderr}"
        );
        assert!(code == 2 && stdout.contains("error MissingRequest  shop/donate-api"), "{stdout}");
    }
}

#[test]
fn one_bad_object_stops_no_other_and_is_not_called_missing() {
    let outcome = audit(SHOP.replace("1000m", "lots"), &[]);
    assert!(
        outcome.stdout.contains("Diluted  shop/checkout")
            && !outcome.stdout.contains("TargetNotFound")
    );
    assert!(outcome.code == 2 && outcome.stderr.contains("in.yaml:21:"), "{}", outcome.stderr);
}

#[test]
fn template_braces_in_a_string_are_text() {
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  t: |\n    {{ .X }}\n";
    assert_is_clean_result(&audit(format!("{map}---\n{SHOP}"), &["-o", "json"]), "ConfigMap");
}

#[test]
fn two_versions_of_one_workload_are_ambiguous() {
    let outcome = audit(format!("{SHOP}---\n{}", SHOP.replace("1000m", "2")), &[]);
    assert_eq!(outcome.code, 2);
    assert!(outcome.stderr.contains("Deployment/donate-api is also defined at in.yaml:2"));
}

#[test]
fn an_empty_input_is_no_pass() {
    for empty in
        ["", "# nothing\n---\n", "name: values\n", "apiVersion: v1\nkind: List\nitems: []\n"]
    {
        let outcome = audit(empty, &[]);
        assert_eq!(
            (outcome.code, outcome.stderr.as_str()),
            (2, "error: the input holds no Kubernetes objects\n")
        );
    }
    let missing = run(&["audit", "-f", "no-such.yaml"]);
    assert!(missing.code == 2 && missing.stderr.starts_with("error: no-such.yaml: "));
}

#[test]
fn input_past_a_limit_is_refused() {
    let laughs = (1..30).fold("l0: &l0 [a, a]\n".to_owned(), |text, n| {
        format!("{text}l{n}: &l{n} [*l{0}, *l{0}, *l{0}]\n", n - 1)
    });
    let long_aliases = format!("a: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a,".repeat(5000));
    for (text, cause) in [
        ("[".repeat(100_000), "nested deeper than the limit of 128"),
        ("- ".repeat(100_000), "nested deeper than the limit of 128"),
        (laughs, "limit"),
        (long_aliases, "limit"),
    ] {
        let outcome = audit(text, &[]);
        assert!(outcome.code == 2 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    let deep = format!("{}{}\n---\n{SHOP}", "{a: ".repeat(127), "}".repeat(127));
    assert_is_clean_result(&audit(deep, &["-o", "json"]), "127 levels");

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 36).unwrap();
    let outcome = run(&["audit", "-f", huge.path().to_str().unwrap()]);
    assert!(outcome.code == 2 && outcome.stderr.contains("limit of 128 MiB"), "{}", outcome.stderr);
}

#[test]
fn without_a_cluster_it_says_how_to_get_one() {
    let outcome = run(&["audit"]);
    assert!(outcome.code == 2 && outcome.stderr.contains("Set KUBECONFIG"), "{}", outcome.stderr);
}
