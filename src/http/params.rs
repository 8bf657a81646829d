//! Parameters, from the query and from a form body.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::http::request::Parts;
use hyper::{StatusCode, header};

use super::reply::Problem;
use crate::claims::LONGEST_TIMEOUT;
use crate::protocol::Token;
use crate::text;

const LARGEST_BODY: usize = 8 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// No more than this are ever valid together.
const MOST_PARAMS: usize = 16;
/// Redis must have a moment to answer, even for a caller that will not wait out an outage.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Params(Vec<(String, String)>);

impl Params {
    pub async fn read(head: &Parts, body: Incoming) -> Result<Self, Problem> {
        let too_large =
            || Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body must be at most {LARGEST_BODY} bytes"));
        if body.size_hint().lower() > LARGEST_BODY as u64 {
            return Err(too_large());
        }
        let mut form = bytes::Bytes::new();
        if !body.is_end_stream() {
            let read = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, LARGEST_BODY).collect()).await;
            let read =
                read.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))?;
            form = read.map_err(|_| too_large())?.to_bytes();
        }
        let form = form.trim_ascii();
        let kind = head.headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        let is_form = kind.is_none_or(|kind| {
            kind.starts_with(b"application/x-www-form-urlencoded") || kind.starts_with(b"text/plain")
        });
        if !form.is_empty() && (!is_form || form.starts_with(b"{")) {
            return Err(Problem::bad("send parameters in the query or as a URL-encoded form, such as ttl=30s"));
        }
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let mut params = Vec::<(String, String)>::new();
        for (name, value) in form_urlencoded::parse(query).chain(form_urlencoded::parse(form)).take(MOST_PARAMS) {
            if params.iter().any(|(seen, _)| *seen == name) {
                return Err(Problem::bad(format!("the parameter {name:?} is given twice")));
            }
            params.push((name.into(), value.into()));
        }
        Ok(Self(params))
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        let place = self.0.iter().position(|(given, _)| given == name)?;
        Some(self.0.remove(place).1)
    }

    pub fn parsed<T>(
        &mut self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Problem> {
        self.text(name).map(|value| parse(&value).map_err(|why| Problem::bad(format!("{name} {why}")))).transpose()
    }

    pub fn flag(&mut self, name: &str) -> Result<bool, Problem> {
        let flag =
            self.parsed(name, |text| text.to_ascii_lowercase().parse().map_err(|_| "must be true or false".into()))?;
        Ok(flag.unwrap_or(false))
    }

    pub fn wait(&mut self) -> Result<Option<Duration>, Problem> {
        self.parsed("wait", text::duration)
    }

    /// How long to wait for Redis to be able to tell.
    pub fn timeout(&mut self, default: Duration) -> Result<Duration, Problem> {
        let timeout = self.parsed("timeout", |text| text::duration_within(text, Duration::ZERO, LONGEST_TIMEOUT))?;
        Ok(timeout.unwrap_or(default).max(SHORTEST_TIMEOUT))
    }

    pub fn token(&mut self) -> Result<Token, Problem> {
        let token = self.parsed("token", |text| {
            text.parse().ok().filter(|token: &Token| token.0 < 1 << 53).ok_or("must be the number from a grant".into())
        })?;
        token.ok_or_else(|| Problem::bad("token is required: the number from the grant"))
    }

    /// Refuses whatever was not taken.
    pub fn finish(self) -> Result<(), Problem> {
        self.0
            .first()
            .map_or(Ok(()), |(name, _)| Err(Problem::bad(format!("unknown parameter {name:?} for this request"))))
    }
}

/// A job's or lock's name, from the path.
pub fn name(encoded: &str) -> Result<String, Problem> {
    text::name(&percent_encoding::percent_decode_str(encoded).decode_utf8_lossy())
        .map_err(|why| Problem::bad(format!("the name {why}")))
}
