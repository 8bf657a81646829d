//! Where a line's schedule ends and its command begins.

use super::first_word;

const FIELDS: [&str; 5] = ["minute", "hour", "day of month", "month", "day of week"];
/// Of months and weekdays. A schedule takes the first three letters.
const NAMES: &str = "january february march april may june july august september october november december \
                     sunday monday tuesday wednesday thursday friday saturday";
const NICKNAMES: [&str; 6] = ["@hourly", "@daily", "@weekly", "@monthly", "@yearly", "@annually"];
const MOST_FIELDS: usize = 7;

#[derive(Clone)]
pub enum Times {
    Reboot,
    Cron(String),
    Every(String),
}

/// Also returns the rest of the line.
pub fn split(line: &[u8]) -> Result<(Times, &[u8]), String> {
    // In cronie, a leading dash keeps the run out of syslog.
    let line = line.strip_prefix(b"-").unwrap_or(line);
    if line.starts_with(b"@") { split_nickname(line) } else { split_fields(line) }
}

fn split_nickname(line: &[u8]) -> Result<(Times, &[u8]), String> {
    let (word, rest) = first_word(line);
    match String::from_utf8_lossy(word).to_lowercase().as_str() {
        "@reboot" => Ok((Times::Reboot, rest)),
        "@midnight" => Ok((Times::Cron("@daily".into()), rest)),
        "@every" => {
            let (period, rest) = first_word(rest);
            Ok((Times::Every(String::from_utf8_lossy(period).into()), rest))
        }
        nickname if NICKNAMES.contains(&nickname) => Ok((Times::Cron(nickname.into()), rest)),
        _ => Err(format!("unknown nickname; use {}, @midnight, @reboot or @every 90s", NICKNAMES.join(", "))),
    }
}

fn split_fields(line: &[u8]) -> Result<(Times, &[u8]), String> {
    let (mut fields, mut rest) = (Vec::new(), line);
    while fields.len() < MOST_FIELDS {
        let (word, after) = first_word(rest);
        let word = String::from_utf8_lossy(word).to_ascii_lowercase();
        // `w` and `friday` may well be programs.
        let is_program = fields.len() >= FIELDS.len() && word.len() != 3 && word.chars().all(char::is_alphabetic);
        let field = NAMES.split(' ').fold(word, |field, name| field.replace(name, &name[..3]));
        if is_program || !is_field(&field) {
            break;
        }
        fields.push(field);
        rest = after;
    }
    match fields.len() {
        0 => {
            Err("this is no schedule, variable or comment; a job is one line, and starts with five time fields".into())
        }
        count @ 1..=4 => Err(format!(
            "field {}, the {}, is missing or is not a time; write five fields with spaces or tabs between, then the command",
            count + 1,
            FIELDS[count]
        )),
        6 => Err(format!(
            "six time fields are ambiguous: they may start with seconds, as in Spring, or end with a year, as in \
             supercronic; write seven: \"{0} *\" for seconds first, or \"0 {0}\" for the year last",
            fields.join(" ")
        )),
        _ => Ok((Times::Cron(fields.join(" ")), rest)),
    }
}

/// Judges the shape only, so that `61` is a field with a wrong value, and `/5` or `7z` a command.
fn is_field(word: &str) -> bool {
    let is_part = |part: &str| {
        let number = part.trim_end_matches(['l', 'w']);
        let name = part.strip_suffix('l').unwrap_or(part);
        number.bytes().all(|byte| byte.is_ascii_digit() || b"*?".contains(&byte))
            || NAMES.split(' ').any(|known| [part, name].contains(&&known[..3]))
    };
    word.starts_with(|first: char| first.is_ascii_alphanumeric() || "*?".contains(first))
        && word.split([',', '-', '/', '#', '~']).all(is_part)
}
