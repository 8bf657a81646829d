//! A job's headers as the config writes them. No error shows a value.

use std::collections::BTreeMap;

use hyper::header::{CONTENT_TYPE, HeaderName};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::yaml;
use crate::jobs::{Header, Secret};

/// Far more than servers take, and far fewer than would overflow a `HeaderMap`.
const MOST_HEADERS: usize = 1000;
const SET_BY_THE_AGENT: [&str; 6] =
    ["idempotency-key", "tenure-token", "tenure-slot", "tenure-attempt", "content-length", "transfer-encoding"];
const FORMS: &str = "must be text, {env: NAME} or {file: PATH}, and the last two may have a prefix";

pub type HeaderEntries = BTreeMap<String, Spanned<Value>>;

/// `yaml` is the text that the entries were read from.
pub fn check(entries: HeaderEntries, body: &str, yaml: &str) -> Result<Vec<Header>, String> {
    if entries.len() > MOST_HEADERS {
        return Err(format!("there can be at most {MOST_HEADERS} headers"));
    }
    let mut headers =
        entries.into_iter().map(|(name, value)| header(&name, value, yaml)).collect::<Result<Vec<_>, _>>()?;
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok();
    if is_json && !headers.iter().any(|header| header.name == CONTENT_TYPE) {
        headers.push(Header::new(CONTENT_TYPE, "application/json", None)?);
    }
    Ok(headers)
}

fn header(name: &str, value: Spanned<Value>, yaml: &str) -> Result<Header, String> {
    // Such a name may be the end of the value before it, cut off at a comma.
    if value.value.is_null() {
        let line = value.defined.line();
        return Err(format!("a header is empty at line {line}; give a value, or \"\" for an empty one"));
    }
    let name = HeaderName::try_from(name).map_err(|_| "a header's name has a character that HTTP forbids")?;
    if SET_BY_THE_AGENT.contains(&name.as_str()) {
        return Err(format!("the header {name} is set by the agent; remove it"));
    }
    match value.value {
        Value::Object(keys) => {
            let (prefix, secret) = reference(keys).map_err(|why| format!("the header {name} {why}"))?;
            Header::new(name, prefix.trim_start(), Some(secret))
        }
        Value::Array(_) => Err(format!("the header {name} {FORMS}")),
        _ => Header::new(name, yaml::text_of(value, yaml).trim(), None),
    }
}

/// The prefix, and where the rest is kept.
fn reference(mut keys: Map<String, Value>) -> Result<(String, Secret), &'static str> {
    let mut take = |key| serde_json::from_value::<Option<String>>(keys.remove(key).into()).map_err(|_| FORMS);
    let (env, file, prefix) = (take("env")?, take("file")?, take("prefix")?.unwrap_or_default());
    let secret = match (env, file) {
        _ if !keys.is_empty() => return Err(FORMS),
        (Some(name), None) if is_variable_name(&name) => Secret::Variable(name),
        (Some(_), None) => return Err("must give env a variable's bare name, such as API_TOKEN"),
        (None, Some(path)) if !path.trim().is_empty() => Secret::File(path.trim().into()),
        _ => return Err(FORMS),
    };
    // YAML drops the space after a word that is not in quotes.
    if ["bearer", "basic"].contains(&prefix.to_lowercase().as_str()) {
        return Err("has a prefix that needs a space after it; write it in quotes, as in \"Bearer \"");
    }
    Ok((prefix, secret))
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}
