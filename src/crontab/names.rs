//! A name for the job of a line that has none, such as `backup.sh-3fa91c07`.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;

use super::shell::Words;
use super::{Entry, When, unquoted};

const LONGEST_PROGRAM: usize = 40;
const HASH_DIGITS: usize = 8;
/// Commands that prepare for the one that the line is about.
const PRELUDES: [&str; 11] = ["cd", ".", "source", "export", "set", "umask", "sleep", "test", "[", "[[", "command"];
/// Words that go before a program's name.
const PREFIXES: [&str; 9] = ["exec", "env", "nice", "nohup", "time", "{", "!", "if", "then"];

/// Names each entry whose name is empty. The schedule counts only where two of them have the same command.
pub fn fill_in(entries: &mut [Entry]) {
    let mut taken: HashSet<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    let mut unnamed: Vec<_> = entries.iter_mut().filter(|entry| entry.name.is_empty()).collect();
    let mut uses = HashMap::<_, usize>::new();
    for entry in &unnamed {
        *uses.entry(name(entry, "")).or_default() += 1;
    }
    for entry in &mut unnamed {
        let mut stem = name(entry, "");
        if uses[&stem] > 1 {
            stem = name(entry, &schedule_text(&entry.when));
        }
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let mut candidates = [stem.clone()].into_iter().chain(numbered);
        entry.name = candidates.find(|name| taken.insert(name.clone())).expect("the numbers never end");
    }
}

fn name(entry: &Entry, schedule: &str) -> String {
    let command = entry.command.as_bytes();
    // A line that is no job of the group's must not rename one that is.
    let kind: &[u8] = if matches!(entry.when, When::AtStart) { b"@reboot" } else { b"" };
    let hash = sha1_smol::Sha1::from([command, &entry.input, kind, schedule.as_bytes()].join(&0)).digest().to_string();
    format!("{}-{}", program(command).unwrap_or("job"), &hash[..HASH_DIGITS])
}

fn schedule_text(when: &When) -> String {
    match when {
        When::AtStart => String::new(),
        When::Scheduled { keys, .. } => keys.get("cron").or(keys.get("every")).cloned().unwrap_or_default(),
    }
}

/// Never an argument or a variable's value, which may be a secret.
fn program(command: &[u8]) -> Option<&str> {
    let is_among = |word: &[u8], known: &[&str]| known.iter().any(|known| known.as_bytes() == word);
    let commands = Words::of(command).commands;
    let programs = commands
        .iter()
        .filter_map(|words| words.iter().copied().find(|word| !word.contains(&b'=') && !is_among(word, &PREFIXES)));
    // The 1 of `2>&1` looks like a command of its own.
    let path = programs.filter(|word| !word.iter().all(u8::is_ascii_digit)).find(|word| !is_among(word, &PRELUDES))?;
    let file = str::from_utf8(unquoted(path).rsplit(|byte| *byte == b'/').next()?).ok()?;
    let is_plain = file.starts_with(|first: char| first.is_ascii_alphanumeric())
        && file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    is_plain.then(|| &file[..file.len().min(LONGEST_PROGRAM)])
}
