//! A line's command: what `%` does to it, and as much of the shell's syntax as finds its words.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Percent {
    /// As in cron.
    StartsInput,
    /// As in supercronic and BusyBox.
    Literal,
}

pub struct Command {
    pub text: Vec<u8>,
    /// What came after a `%` that ended the text.
    pub input: Option<Vec<u8>>,
}

impl Command {
    pub fn read(written: &[u8], percent: Percent) -> Self {
        if percent == Percent::Literal {
            return Self { text: written.to_vec(), input: None };
        }
        let parts = split_at_percents(written);
        // Cron would hand the shell half of `$(date +%F)`, which cannot run. So this was not written for cron.
        if parts.len() == 1 || Words::of(&parts[0]).ends_unclosed {
            return Self { text: parts.join(&b'%'), input: None };
        }
        let mut input = parts[1..].join(&b'\n');
        if input.last().is_some_and(|last| *last != b'\n') {
            input.push(b'\n');
        }
        Self { text: parts[0].clone(), input: Some(input) }
    }
}

/// `\%` is a percent sign. Every other backslash stays, with the byte that it escapes.
fn split_at_percents(written: &[u8]) -> Vec<Vec<u8>> {
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), written.iter().copied());
    while let Some(byte) = bytes.next() {
        match byte {
            b'%' => parts.push(std::mem::take(&mut part)),
            b'\\' => match bytes.next() {
                Some(b'%') => part.push(b'%'),
                escaped => part.extend([byte].into_iter().chain(escaped)),
            },
            _ => part.push(byte),
        }
    }
    parts.push(part);
    parts
}

pub struct Words<'a> {
    /// The words of each simple command. What is quoted or substituted stays inside its word.
    pub commands: Vec<Vec<&'a [u8]>>,
    /// The text ends inside a quote or a substitution.
    ends_unclosed: bool,
}

impl<'a> Words<'a> {
    pub fn of(text: &'a [u8]) -> Self {
        let (mut commands, mut words) = (Vec::new(), Vec::new());
        // The bytes that would close what is open, innermost last.
        let mut closers = Vec::new();
        let (mut start, mut at) = (0, 0);
        while let Some(&byte) = text.get(at) {
            let after_dollar = text[..at].ends_with(b"$");
            match (closers.last().copied(), byte) {
                (Some(closer), _) if closer == byte => _ = closers.pop(),
                (Some(b'\''), _) => {}
                (_, b'\\') => at += 1,
                (_, b'(') if after_dollar => closers.push(b')'),
                (_, b'{') if after_dollar => closers.push(b'}'),
                (_, b'`') => closers.push(byte),
                (Some(b'"'), _) => {}
                (_, b'"' | b'\'') => closers.push(byte),
                (Some(_), b'(') => closers.push(b')'),
                (None, b'#') if at == start => {
                    start = text.len();
                    break;
                }
                (None, b' ' | b'\t' | b';' | b'&' | b'|' | b'(' | b')') => {
                    words.push(&text[start..at]);
                    start = at + 1;
                    if !byte.is_ascii_whitespace() {
                        commands.push(std::mem::take(&mut words));
                    }
                }
                _ => {}
            }
            at += 1;
        }
        words.push(&text[start..]);
        commands.push(words);
        commands.iter_mut().for_each(|words| words.retain(|word| !word.is_empty()));
        Self { commands, ends_unclosed: !closers.is_empty() }
    }
}
