//! Durations, counts and names as people write them.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

pub const LONGEST_NAME: usize = 256;
/// Keeps every expiry far below what Lua's numbers hold exactly.
const LONGEST_DURATION: Duration = Duration::from_secs(10 * 366 * 86_400);

/// Reads `500ms`, `5s`, `1h30m` or `7d`, where a day is 24 hours.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let span = text
        .parse::<jiff::Span>()
        .ok()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    match span.and_then(|span| Duration::try_from(span).ok()) {
        Some(duration) if duration <= LONGEST_DURATION => Ok(duration),
        Some(_) => Err("must be at most ten years".into()),
        None => Err("must be a duration with a unit, such as 500ms, 5s or 1h30m".into()),
    }
}

pub fn duration_within(text: &str, least: Duration, most: Duration) -> Result<Duration, String> {
    match duration(text)? {
        duration if duration < least => Err(format!("must be at least {}", show(least))),
        duration if duration > most => Err(format!("must be at most {}", show(most))),
        duration => Ok(duration),
    }
}

pub fn duration_from(text: &str, least: Duration) -> Result<Duration, String> {
    duration_within(text, least, LONGEST_DURATION)
}

pub fn show(duration: Duration) -> String {
    let signed = jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX);
    format!("{signed:#}").replace(' ', "")
}

/// A whole number from 1 to `most`.
pub fn count<T: FromStr + From<u8> + PartialOrd + Display>(text: &str, most: T) -> Result<T, String> {
    let count = text.trim().parse().ok().filter(|count| T::from(1) <= *count && *count <= most);
    count.ok_or_else(|| format!("must be a whole number from 1 to {most}"))
}

/// Takes yes, no, on and off too.
pub fn switch(text: &str) -> Result<bool, String> {
    serde_saphyr::from_str(text).map_err(|_| "must be true or false".into())
}

/// Control characters separate the parts of a stored field, and would break lines in a log.
pub fn name(text: &str) -> Result<String, String> {
    if text.is_empty() {
        Err("must not be empty".into())
    } else if text.len() > LONGEST_NAME {
        Err(format!("must be at most {LONGEST_NAME} bytes"))
    } else if text.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER) {
        Err("must be UTF-8 text without control characters".into())
    } else {
        Ok(text.into())
    }
}

/// The one of `known` that `typed` most resembles, if it is close.
pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = known.map(|candidate| (strsim::damerau_levenshtein(typed, candidate), candidate));
    distances.min().filter(|(distance, _)| *distance <= 2).map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_a_sensible_size() {
        for (text, millis) in
            [("500ms", 500), ("5S", 5_000), ("1h30m", 5_400_000), ("1.5s", 1_500), ("2d", 172_800_000), ("0", 0)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["5", "", "-5s", "soon", "1month", "99999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
        assert_eq!(show(Duration::from_secs(5400)), "1h30m");
    }
}
