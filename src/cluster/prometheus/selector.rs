//! The label matchers of `--prometheus-selector`.

use std::fmt;
use std::str::FromStr;

/// Whole matchers and nothing else, so that they cannot change the query around them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Matchers(Vec<String>);

impl FromStr for Matchers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let unbraced = text.strip_circumfix('{', '}');
        let mut rest = unbraced.unwrap_or(text).trim();
        let mut matchers = Vec::new();
        while !rest.is_empty() {
            let expected = || format!(r#"expected a matcher such as cluster="a" at: {rest}"#);
            let (matcher, after) = split_matcher(rest).ok_or_else(expected)?;
            matchers.push(matcher);
            rest = match after.trim_start() {
                "" => "",
                after => after.strip_prefix(',').ok_or_else(expected)?.trim_start(),
            };
        }
        Ok(Self(matchers))
    }
}

fn split_matcher(text: &str) -> Option<(String, &str)> {
    let (label, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    label.chars().next().filter(|initial| !initial.is_ascii_digit())?;
    let rest = rest.trim_start();
    let operator = ["=~", "!~", "!=", "="].into_iter().find(|op| rest.starts_with(op))?;
    let value = rest[operator.len()..].trim_start();
    let quote = value.chars().next().filter(|quote| matches!(quote, '"' | '\''))?;
    let mut escaped = false;
    let length = value[1..].find(|c: char| {
        let closes = c == quote && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    })?;
    let (value, rest) = value.split_at(length + 2);
    Some((format!("{label}{operator}{value}"), rest))
}

/// Each matcher with a comma after it.
impl fmt::Display for Matchers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|matcher| write!(f, "{matcher},"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_matchers_as_people_write_them() {
        for (text, parsed) in [
            ("", ""),
            (r#"cluster="a""#, r#"cluster="a","#),
            (r#" { cluster = 'a', env !~ "x|é", } "#, r#"cluster='a',env!~"x|é","#),
            (r#"team="a\"},b\\""#, r#"team="a\"},b\\","#),
        ] {
            assert_eq!(text.parse::<Matchers>().unwrap().to_string(), parsed);
        }
    }

    #[test]
    fn refuses_all_else() {
        for text in ["a", "a=b", r#"a="b"} or up{c="d""#, r#"a="b"#, r#"a="b\""#, r#"1="b""#, ","] {
            assert!(text.parse::<Matchers>().unwrap_err().contains("such as"), "{text}");
        }
    }
}
