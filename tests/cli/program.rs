use std::process::Command;

use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_sidecar-hpa");

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// The binary, cut off from any cluster, renderer and colour setting of the machine.
pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).env_clear().env("KUBECONFIG", "no-such-kubeconfig");
    command.env("PATH", "no-such-folder");
    command
}

pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    Outcome {
        code: output.status.code().expect("ended by a signal"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

pub fn run(arguments: &[&str]) -> Outcome {
    finish(&mut command(arguments))
}

pub const SHOP: &str = include_str!("../fixtures/manifests/shop.yaml");

/// A new folder that holds these files.
pub fn folder_with(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

pub fn run_among(files: &[(&str, impl AsRef<[u8]>)], arguments: &[&str]) -> Outcome {
    finish(command(arguments).current_dir(folder_with(files).path()))
}

/// `audit -f in.yaml` with further arguments.
pub fn audit(content: impl AsRef<[u8]>, arguments: &[&str]) -> Outcome {
    run_among(&[("in.yaml", content.as_ref())], &[&["audit", "-f", "in.yaml"], arguments].concat())
}

impl Outcome {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }

    /// Each finding of a JSON report as `severity Code namespace/hpa file`.
    pub fn findings(&self) -> Vec<String> {
        let brief = |finding: &serde_json::Value| {
            let [severity, code, namespace, hpa, file] =
                ["severity", "code", "namespace", "hpa", "file"]
                    .map(|field| finding[field].as_str().unwrap_or_default());
            format!("{severity} {code} {namespace}/{hpa} {file}")
        };
        self.json()["findings"].as_array().unwrap().iter().map(brief).collect()
    }

    /// What a JSON report has skipped, each as `Kind file`.
    pub fn skipped(&self) -> Vec<String> {
        let brief = |skipped: &serde_json::Value| {
            format!("{} {}", skipped["kind"].as_str().unwrap(), skipped["file"].as_str().unwrap())
        };
        self.json()["skipped"].as_array().unwrap().iter().map(brief).collect()
    }

    /// Whether it printed these words, however they were wrapped.
    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(Vec::from_iter(all.split_whitespace()).join(" ").contains(words), "{all}");
    }
}
