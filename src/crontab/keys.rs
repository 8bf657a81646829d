//! A comment that names the job below it and sets its keys: `# tenure: name=backup retries=2`.

use super::{Keys, unquoted};
use crate::jobs::Definition;
use crate::text;

const MARK: &str = "tenure:";
pub const NAME: &str = "name";
/// The line itself gives these.
const SCHEDULE_KEYS: [&str; 2] = ["cron", "every"];

/// What follows the mark, if `comment` starts with it.
pub fn after_mark(comment: &[u8]) -> Option<&[u8]> {
    let (start, rest) = comment.split_at_checked(MARK.len())?;
    start.eq_ignore_ascii_case(MARK.as_bytes()).then_some(rest)
}

/// Values are checked later, with the rest of the definition.
pub fn add(keys: &mut Keys, pairs: &[u8]) -> Result<(), String> {
    for pair in String::from_utf8_lossy(pairs).split([' ', '\t', ',']).filter(|pair| !pair.is_empty()) {
        let Some((typed, value)) = pair.split_once('=') else {
            return Err(format!("after \"{MARK}\" write only key=value pairs, such as name=backup timeout=1h30m"));
        };
        let key = known_key(typed)?;
        if keys.insert(key, String::from_utf8_lossy(unquoted(value.as_bytes())).into()).is_some() {
            return Err(format!("{key} is set twice for one job; remove one"));
        }
    }
    Ok(())
}

fn known_key(typed: &str) -> Result<&'static str, String> {
    let known = || [NAME].into_iter().chain(Definition::KEYS).filter(|key| !SCHEDULE_KEYS.contains(key));
    known().find(|key| key.eq_ignore_ascii_case(typed)).ok_or_else(|| match text::nearest(typed, known()) {
        Some(meant) => format!("unknown key {typed:?}; did you mean {meant}?"),
        None => format!("unknown key; the keys are {}", known().collect::<Vec<_>>().join(", ")),
    })
}
