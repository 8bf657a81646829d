//! Jobs as the config file writes them.

use std::collections::{BTreeMap, BTreeSet};

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::client::Endpoint;
use crate::jobs::{Definition, Job, MOST_JOBS, Request};
use crate::text;

/// Far more than servers take, and far fewer than would overflow a `HeaderMap`.
const MOST_HEADERS: usize = 1000;
const SET_BY_THE_AGENT: [&str; 4] = ["idempotency-key", "tenure-token", "content-length", "transfer-encoding"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct JobEntry {
    name: String,
    cron: Option<String>,
    #[serde(alias = "time-zone", alias = "time_zone", alias = "timezone")]
    time_zone: Option<String>,
    every: Option<String>,
    url: String,
    method: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    body: Option<Spanned<Value>>,
    timeout: Option<String>,
    retries: Option<String>,
    #[serde(alias = "leader-only", alias = "leader_only")]
    leader_only: Option<String>,
    #[serde(alias = "starting-deadline", alias = "starting_deadline")]
    starting_deadline: Option<String>,
}

/// `yaml` is the text that the entries were read from.
pub fn check(entries: Vec<JobEntry>, yaml: &str) -> Result<Vec<Job>, String> {
    if entries.len() > MOST_JOBS {
        return Err(format!("there can be at most {MOST_JOBS} jobs"));
    }
    let mut names = BTreeSet::new();
    let jobs = entries.into_iter().map(|entry| {
        let name = entry.name.clone();
        let job = entry.check(yaml).map_err(|why| format!("job {name:?}: {why}"))?;
        if names.insert(job.name.clone()) { Ok(job) } else { Err(format!("two jobs are named {name:?}")) }
    });
    jobs.collect()
}

impl JobEntry {
    fn check(self, yaml: &str) -> Result<Job, String> {
        let definition = Definition::parse(|key| self.value_of(key))?;
        let method = self.method.as_deref().unwrap_or("POST").trim().to_ascii_uppercase();
        let known = [Method::POST, Method::PUT, Method::PATCH, Method::GET, Method::DELETE];
        let body = self.body.map(|body| body_text(body, yaml)).unwrap_or_default();
        let request = Request {
            url: Endpoint::parse(&self.url).map_err(|why| format!("url {why}"))?,
            method: known
                .into_iter()
                .find(|known| known == method.as_str())
                .ok_or("method must be POST, PUT, PATCH, GET or DELETE")?,
            headers: headers(self.headers.unwrap_or_default(), &body)?,
            body: body.into(),
            is_async: false,
        };
        Ok(Job { name: text::name(self.name.trim()).map_err(|why| format!("name {why}"))?, definition, request })
    }

    fn value_of(&self, key: &str) -> Option<String> {
        match key {
            "cron" => self.cron.clone(),
            "timeZone" => self.time_zone.clone(),
            "every" => self.every.clone(),
            "startingDeadline" => self.starting_deadline.clone(),
            "timeout" => self.timeout.clone(),
            "retries" => self.retries.clone(),
            "leaderOnly" => self.leader_only.clone(),
            _ => None,
        }
    }
}

/// A mapping or a list is sent as JSON, and anything else as it was written.
fn body_text(body: Spanned<Value>, yaml: &str) -> String {
    match body.value {
        Value::String(text) => text,
        Value::Object(_) | Value::Array(_) => body.value.to_string(),
        // As a value, 1.10 has become 1.1.
        Value::Number(_) | Value::Bool(_) | Value::Null => {
            let written = body.defined.span();
            yaml.chars().skip(written.offset() as usize).take(written.len() as usize).collect()
        }
    }
}

fn headers(given: BTreeMap<String, String>, body: &str) -> Result<HeaderMap, String> {
    if given.len() > MOST_HEADERS {
        return Err(format!("there can be at most {MOST_HEADERS} headers"));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let name = HeaderName::try_from(name).map_err(|_| "a header's name has a character that HTTP forbids")?;
        if SET_BY_THE_AGENT.contains(&name.as_str()) {
            return Err(format!("the header {name} is set by the agent; remove it"));
        }
        let mut value = HeaderValue::try_from(value.trim())
            .map_err(|_| format!("the header {name} must be one line of ASCII text"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    if serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok() {
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    }
    Ok(headers)
}
