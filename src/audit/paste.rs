//! Changes as text that can be pasted: YAML for a manifest, a `kubectl patch` for a shell.

use serde::ser::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::FlowMap;

/// Leaves room to indent a command within 80 columns.
const COMMAND_WIDTH: usize = 74;

/// Block YAML without its last line break, with `type` and `name` first in each map.
pub fn yaml(fields: &Value) -> Option<String> {
    Some(serde_saphyr::to_string(&InReadingOrder(fields)).ok()?.trim_end().into())
}

/// The patch is flow-style YAML, which may be broken after any comma and indented at will.
pub(super) fn patch_command<'a>(
    words: impl Iterator<Item = &'a str>,
    spec: &Value,
) -> Option<String> {
    let flow = serde_saphyr::to_string(&FlowMap(InReadingOrder(spec))).ok()?;
    let patch = format!("'spec: {}'", flow.trim_end().replace('\'', r"'\''"));

    let mut lines = vec![String::new()];
    let mut append = |piece: &str, continuation: &str| match lines.last_mut() {
        Some(line) if line.is_empty() => *line += piece,
        Some(line) if line.len() + piece.len() + 2 < COMMAND_WIDTH => *line += &format!(" {piece}"),
        line => {
            line.into_iter().for_each(|line| *line += continuation);
            lines.push(format!("  {piece}"));
        }
    };
    for word in words {
        append(&shlex::try_quote(word).ok()?, " \\");
    }
    // In a quoted string a line break reads as one space, so a run of spaces must not be broken.
    let breaks = if patch.contains("  ") { "\n" } else { ", " };
    let mut pieces = patch.split_inclusive(breaks).map(str::trim_end);
    append(&format!("-p {}", pieces.next()?), " \\");
    pieces.for_each(|piece| append(piece, ""));
    Some(lines.join("\n"))
}

/// Serializes with the keys that say what a thing is first, as the Kubernetes docs do.
struct InReadingOrder<'a>(&'a Value);

impl Serialize for InReadingOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Self)),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_by_key(|(key, _)| !["type", "name"].contains(&key.as_str()));
                serializer.collect_map(fields.into_iter().map(|(key, value)| (key, Self(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn any_text_survives_the_shell_and_yaml() {
        let mut rng = fastrand::Rng::with_seed(5);
        let pieces = [
            "a", "on", "1", "'", "\"", ", ", " ", "$(x)", "`", "\\", "\n", "#", ": ", "{", "]", "é",
        ];
        for _ in 0..2000 {
            let mut text = || {
                (0..rng.usize(1..9)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>()
            };
            let (name, spec) =
                (text(), json!({"metrics": [text(), {"name": text(), "b": text()}, text()]}));
            let command = patch_command(["kubectl", &name].into_iter(), &spec).unwrap();
            // `shlex` takes a continued line for an empty word, which a shell does not.
            let mut words = shlex::split(&command).unwrap();
            words.retain(|word| !word.is_empty());
            assert_eq!(words[..3], ["kubectl", &name, "-p"], "{command}");
            assert_eq!(
                serde_saphyr::from_str::<Value>(&words[3]).unwrap()["spec"],
                spec,
                "{command}"
            );
        }
    }
}
