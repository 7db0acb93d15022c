//! Findings as SARIF 2.1.0, which code scanning shows beside the lines.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::api::MANAGER;
use crate::audit::{Code, Finding, Report, Severity};
use crate::cli::source::Input;
use crate::words::list;

const RESERVED_IN_A_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn log(report: &Report, input: &Input) -> Value {
    let rule = |code: &Code| json!({"id": code, "shortDescription": {"text": code.summary()}});
    let notification = |level: &str, text: &str, file: &str, line| {
        let location = json!({"physicalLocation": physical(file, line)});
        json!({"level": level, "message": message(text), "locations": [location]})
    };
    let errors = input.errors.iter().map(|e| notification("error", &e.message, &e.file, e.line));
    let skipped = input.skipped.iter().map(|skipped| {
        let detail = skipped.detail.as_ref().map(|detail| format!(" ({detail})"));
        let text = format!("Not checked. {}{}.", skipped.reason, detail.unwrap_or_default());
        notification("warning", &text, &skipped.file, skipped.line)
    });
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": MANAGER,
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Code::ALL.iter().map(rule).collect::<Value>(),
            }},
            "invocations": [{
                "executionSuccessful": input.errors.is_empty() && !input.was_all_skipped(),
                "toolExecutionNotifications": errors.chain(skipped).collect::<Value>(),
            }],
            "results": report.findings.iter().map(result).collect::<Value>(),
        }],
    })
}

fn result(finding: &Finding) -> Value {
    let hpa = finding.namespace.as_ref().zip(finding.hpa.as_ref());
    let name = hpa.map(|(namespace, hpa)| format!("{namespace}/{hpa}"));
    // Code scanning rejects a result without a file, so a cluster's objects get a path of their own.
    let mut location = json!({"physicalLocation": match (&finding.location, &name) {
        (Some(place), _) => physical(&place.file, Some(place.line)),
        (None, Some(name)) => physical(&format!("cluster/{name}"), None),
        (None, None) => physical("cluster", None),
    }});
    if let Some(name) = name {
        location["logicalLocations"] =
            json!([{"name": finding.hpa, "fullyQualifiedName": name, "kind": "resource"}]);
    }
    let rendered = match finding.environments.as_slice() {
        [] => String::new(),
        environments => format!(" It was found in {}.", list(environments)),
    };
    json!({
        "ruleId": finding.code,
        "level": match finding.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Info => "note",
        },
        "message": message(&format!("{}{rendered}\nFix: {}", finding.message, finding.fix)),
        "locations": [location],
    })
}

/// In a SARIF message, square brackets make a link.
fn message(text: &str) -> Value {
    json!({"text": text.replace("](", "] (")})
}

fn physical(file: &str, line: Option<u32>) -> Value {
    let path = file.replace(std::path::MAIN_SEPARATOR, "/");
    let uri = utf8_percent_encode(&path, RESERVED_IN_A_PATH).to_string();
    let scheme = if uri.starts_with('/') { "file://" } else { "" };
    json!({
        "artifactLocation": {"uri": format!("{scheme}{uri}")},
        "region": {"startLine": line.unwrap_or(1)},
    })
}
