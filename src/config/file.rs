//! The YAML config file.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::ArgAction;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::jobs::{self, JobEntry};
use super::sources::{declared, flag};
use crate::jobs::Job;
use crate::text;

/// The most that a ConfigMap holds.
const LARGEST_FILE: u64 = 1024 * 1024;
/// Text pasted from a web page can have a no-break space there.
const SPACE_AFTER_COLON: &str = "write `key: value`, with an ordinary space after the colon";

pub struct File {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// By flag, as text.
    pub settings: BTreeMap<String, Vec<String>>,
    pub jobs: Vec<Job>,
}

pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    match read.map_err(|cause| format!("cannot read {}: {cause}", path.display()))? as u64 {
        ..=LARGEST_FILE => Ok(bytes),
        _ => Err(format!("{} is larger than 1 MiB", path.display())),
    }
}

pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<File, String> {
    // A snippet of the file could show a password.
    let options = serde_saphyr::options! { with_snippet: false };
    let contents = serde_saphyr::from_reader_with_options::<_, Option<Contents>>(bytes.as_slice(), options);
    let contents = contents.map_err(|cause| format!("{}: {}", path.display(), explain(&cause)))?.unwrap_or_default();
    let jobs = jobs::check(contents.jobs).map_err(|cause| format!("{}: {cause}", path.display()))?;
    Ok(File { path: path.into(), bytes, settings: contents.settings, jobs })
}

fn explain(error: &serde_saphyr::Error) -> String {
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    match error {
        serde_saphyr::Error::Unexpected { expected: "mapping start", .. } => format!("{message}; {SPACE_AFTER_COLON}"),
        _ => message,
    }
}

#[derive(Default)]
struct Contents {
    settings: BTreeMap<String, Vec<String>>,
    jobs: Vec<JobEntry>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, or a list of texts")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl<'de> Deserialize<'de> for Contents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Contents::default())
    }
}

impl<'de> Visitor<'de> for Contents {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("settings, one `key: value` a line")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let command = declared();
        let args = || command.get_arguments().filter(|arg| flag(arg) != "config");
        // app-probe, app_probe and appProbe are one key.
        let bare = |key: &str| key.trim().replace(['-', '_'], "").to_lowercase();
        while let Some(key) = map.next_key::<String>()? {
            if bare(&key) == "jobs" {
                self.jobs.extend(map.next_value::<Option<Vec<JobEntry>>>()?.unwrap_or_default());
                continue;
            }
            let Some(arg) = args().find(|arg| bare(flag(arg)) == bare(&key)) else {
                return Err(de::Error::custom(unknown_key(&key, args().map(flag).chain(["jobs"]))));
            };
            // Read as text, so that a password such as 0123 or a name such as `no` stays as written.
            let values = match arg.get_action() {
                ArgAction::Append => map.next_value::<Option<OneOrMany>>()?,
                _ => map.next_value::<Option<String>>()?.map(OneOrMany::One),
            };
            let values = match values {
                Some(OneOrMany::One(value)) if !value.is_empty() => vec![value],
                Some(OneOrMany::Many(values)) => values,
                _ => continue,
            };
            if self.settings.insert(flag(arg).into(), values).is_some() {
                return Err(de::Error::custom(format!("{} is set twice", flag(arg))));
            }
        }
        Ok(self)
    }
}

fn unknown_key<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> String {
    // A missing space after the colon makes the value part of the key.
    let (shown, rest) = key.split_at(key.find([':', '=', ' ']).unwrap_or(key.len()));
    match text::nearest(shown, known) {
        _ if !rest.is_empty() => {
            format!("unknown key starting {shown:?}; {SPACE_AFTER_COLON}")
        }
        Some(meant) => format!("unknown key {shown:?}; did you mean {meant}?"),
        None => format!("unknown key {shown:?}; `tenure agent --help` lists the settings"),
    }
}
