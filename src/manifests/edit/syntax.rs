//! Making a YAML text hold new values by the smallest edits to its syntax tree.

use std::str::FromStr;

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use yaml_edit::{Document, Mapping, ScalarValue, Sequence, YamlFile, YamlNode};

use crate::audit::yaml;

/// `before` is what the documents of `text` hold. The error is a clause.
pub fn rewrite(text: &str, before: &[Value], after: &[Value]) -> Result<String, String> {
    let is_json = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let editor = Editor { writes_json: is_json(text) };
    let file =
        YamlFile::from_str(text).map_err(|error| format!("its YAML cannot be edited: {error}"))?;
    let comments =
        |file: &YamlFile| Vec::from_iter(file.comments().map(|comment| comment.to_string()));
    let earlier_comments = comments(&file);

    let roots = file.documents().filter_map(|document| {
        document
            .as_mapping()
            .map(YamlNode::Mapping)
            .or(document.as_sequence().map(YamlNode::Sequence))
    });
    for ((root, before), after) in Vec::from_iter(roots).iter().zip(before).zip(after) {
        editor.edit_inside(root, before, after);
    }
    let edited = file.to_string();
    if comments(&file) != earlier_comments {
        return Err("the edit would remove a comment".into());
    }
    if editor.writes_json && !is_json(&edited) {
        return Err("the edit would not leave it valid JSON".into());
    }
    Ok(edited)
}

struct Editor {
    writes_json: bool,
}

impl Editor {
    /// `false` if the node must be replaced as a whole, as a scalar or an alias must.
    fn edit_inside(&self, node: &YamlNode, before: &Value, after: &Value) -> bool {
        match (node, before, after) {
            _ if before == after => {}
            (YamlNode::Mapping(mapping), Value::Object(before), Value::Object(after)) => {
                self.edit_mapping(mapping, before.clone(), after);
            }
            (YamlNode::Sequence(sequence), Value::Array(before), Value::Array(after)) => {
                self.edit_sequence(sequence, before, after);
            }
            _ => return false,
        }
        true
    }

    fn edit_mapping(
        &self,
        mapping: &Mapping,
        mut before: Map<String, Value>,
        after: &Map<String, Value>,
    ) {
        let gone = Vec::from_iter(before.keys().filter(|key| !after.contains_key(*key)).cloned());
        let new = Vec::from_iter(after.keys().filter(|key| !before.contains_key(*key)));
        // A field that takes another's place, as containerResource does, keeps what is written in it.
        if let ([old], [new]) = (gone.as_slice(), new.as_slice())
            && mapping.rename_key(old.as_str(), self.key(new))
        {
            let value = before.remove(old).unwrap_or_default();
            before.insert(new.to_string(), value);
        } else {
            gone.iter().for_each(|key| _ = mapping.remove(key.as_str()));
        }
        for (key, value) in after {
            let (node, earlier) = (mapping.get(key.as_str()), before.get(key));
            let is_done = earlier == Some(value)
                || node
                    .as_ref()
                    .zip(earlier)
                    .is_some_and(|(node, was)| self.edit_inside(node, was, value));
            if is_done {
                continue;
            }
            let Some(value) = self.node(value) else { continue };
            let follows_the_name = key == "container" && node.is_none();
            if !(follows_the_name && mapping.insert_after("name", self.key(key), &value)) {
                mapping.set(self.key(key), &value);
            }
        }
    }

    fn edit_sequence(&self, sequence: &Sequence, before: &[Value], after: &[Value]) {
        let start = before.iter().zip(after).take_while(|(a, b)| a == b).count();
        let (before, after) = (&before[start..], &after[start..]);
        let end = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
        let (before, after) = (&before[..before.len() - end], &after[..after.len() - end]);

        for (offset, value) in after.iter().enumerate() {
            let position = start + offset;
            match sequence.get(position).zip(before.get(offset)) {
                Some((node, earlier)) if self.edit_inside(&node, earlier, value) => {}
                Some(_) => _ = self.node(value).map(|node| sequence.set(position, node)),
                None => _ = self.node(value).map(|node| sequence.insert(position, node)),
            }
        }
        for _ in after.len()..before.len() {
            sequence.remove(start + after.len());
        }
    }

    fn key(&self, key: &str) -> ScalarValue {
        if self.writes_json { ScalarValue::double_quoted(key) } else { ScalarValue::string(key) }
    }

    fn node(&self, value: &Value) -> Option<YamlNode> {
        let holder = json!({"value": value});
        let text = if self.writes_json { holder.to_string() } else { yaml(&holder)? };
        Document::from_str(&text).ok()?.get("value")
    }
}
