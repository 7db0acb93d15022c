//! The rules of `docs/architecture.md`: no import circles, and a core without I/O.

use std::fs;
use std::path::{Path, PathBuf};

/// Each module may import only those before it.
const LAYERS: [&str; 12] = [
    "threads",
    "api",
    "model",
    "words",
    "analysis",
    "sizing",
    "plan",
    "audit",
    "manifests",
    "cluster",
    "operator",
    "cli",
];
const CORE_LAYERS: usize = 8;
const IMPURE: [&str; 12] = [
    "async ",
    "tokio",
    "reqwest",
    "Client",
    "Api<",
    "::now(",
    "Instant",
    "std::fs",
    "std::env",
    "std::net",
    "std::process",
    "println!",
];

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// Where the layer's code, without its tests and comments, has one of these texts.
fn uses(layer: &str, texts: &[impl AsRef<str>]) -> Vec<String> {
    let mut found = Vec::new();
    for file in rust_files(&Path::new("src").join(layer)) {
        let is_test = |part: &std::ffi::OsStr| part.to_string_lossy().contains("test");
        if file.iter().any(is_test) || !file.exists() {
            continue;
        }
        let source = fs::read_to_string(&file).unwrap();
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for (number, line) in (1..).zip(code.lines()) {
            let is_comment = line.trim_start().starts_with("//");
            if !is_comment && texts.iter().any(|text| line.contains(text.as_ref())) {
                found.push(format!("{}:{number}: {}", file.display(), line.trim()));
            }
        }
    }
    found
}

#[test]
fn every_module_has_a_layer() {
    for entry in fs::read_dir("src").unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(["lib", "main"].contains(&name) || LAYERS.contains(&name), "{name} has none");
    }
}

#[test]
fn a_module_imports_only_those_before_it() {
    for (position, layer) in LAYERS.iter().enumerate() {
        let mut later: Vec<_> =
            LAYERS[position + 1..].iter().map(|later| format!("crate::{later}")).collect();
        // A group would hide which modules it names.
        later.push("crate::{".into());
        assert_eq!(uses(layer, &later), [""; 0]);
    }
}

#[test]
fn the_core_has_no_client_clock_or_async() {
    for layer in &LAYERS[..CORE_LAYERS] {
        assert_eq!(uses(layer, &IMPURE), [""; 0]);
    }
}
