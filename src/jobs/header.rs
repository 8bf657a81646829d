//! A header of a job's request. Its value may be a secret, so nothing here shows it.

use std::fmt;
use std::path::PathBuf;

use hyper::header::{HeaderName, HeaderValue};

use super::files;
use crate::small_file;

/// A reply may be cut off within a secret, so this much of its start counts as the secret.
const TELLING_BYTES: usize = 8;

/// Where a value is kept, outside the job's definition.
#[derive(Clone, Debug, PartialEq)]
pub enum Secret {
    Variable(String),
    /// It is read for each run, so it may be rotated.
    File(PathBuf),
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::File(path) => write!(f, "the file {}", path.display()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub name: HeaderName,
    /// The whole value, or what goes before the secret.
    written: HeaderValue,
    pub secret: Option<Secret>,
}

impl Header {
    pub fn new(name: HeaderName, written: &str, secret: Option<Secret>) -> Result<Self, String> {
        let written = hidden(written.as_bytes()).ok_or(format!("the header {name} must be one line of ASCII text"))?;
        Ok(Self { name, written, secret })
    }

    /// The value as it is now.
    pub async fn value(&self) -> Result<HeaderValue, String> {
        match &self.secret {
            None => Ok(self.written.clone()),
            Some(secret @ Secret::Variable(name)) => self.complete(secret, variable(name)),
            Some(secret @ Secret::File(path)) => self.complete(secret, files::read(path, small_file::decode).await),
        }
    }

    /// Fails if the value needs a variable that it cannot use. Unlike a file, that will not come right later.
    pub fn require_variable(&self) -> Result<(), String> {
        match &self.secret {
            Some(secret @ Secret::Variable(name)) => self.complete(secret, variable(name)).map(drop),
            _ => Ok(()),
        }
    }

    /// Whether `reply` repeats the secret in `sent`, which [`Self::value`] gave.
    pub fn is_repeated(&self, sent: &HeaderValue, reply: &[u8]) -> bool {
        let secret = sent.as_bytes().strip_prefix(self.written.as_bytes()).unwrap_or_default();
        let start = secret.chunks(TELLING_BYTES).next();
        start.is_some_and(|start| reply.windows(start.len()).any(|part| part == start))
    }

    fn complete(&self, secret: &Secret, text: Result<String, String>) -> Result<HeaderValue, String> {
        // Editors and `echo` add a line end, and HTTP ignores space around a value.
        let value = text.and_then(|text| match text.trim() {
            "" => Err(format!("{secret} is empty")),
            text => hidden(&[self.written.as_bytes(), text.as_bytes()].concat())
                .ok_or_else(|| format!("{secret} must hold one line of ASCII text")),
        });
        value.map_err(|cause| format!("the header {} has no value: {cause}", self.name))
    }
}

fn variable(name: &str) -> Result<String, String> {
    let value = std::env::var_os(name).ok_or_else(|| format!("the variable {name} is not set for the agent"))?;
    Ok(value.to_string_lossy().into())
}

/// `Debug` leaves a sensitive value out.
fn hidden(bytes: &[u8]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(bytes).ok().filter(|_| bytes.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn debug_shows_neither_what_was_written_nor_what_was_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "hunter2").unwrap();
        let header = Header::new(hyper::header::AUTHORIZATION, "hunter1 ", Some(Secret::File(file.path().into())));
        let value = header.as_ref().unwrap().value().await.unwrap();
        assert_eq!(value, "hunter1 hunter2");
        assert!(!format!("{header:?} {value:?}").contains("hunter"));
    }

    #[test]
    fn a_secret_is_found_in_a_reply_without_its_prefix_or_its_end() {
        let header = Header::new(hyper::header::AUTHORIZATION, "Bearer ", Some(Secret::Variable("KEY".into())));
        let (header, sent) = (header.unwrap(), HeaderValue::from_static("Bearer hunter2-and-more"));
        assert!(header.is_repeated(&sent, b"unknown token hunter2-a"));
        assert!(!header.is_repeated(&sent, b"a Bearer token is needed"));
    }
}
