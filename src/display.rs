//! Makes text fit to show in a log, an error or a terminal.

use std::{borrow::Cow, error::Error};

use crate::input::trim;

/// Besides control characters, those that break a line or turn the direction of what follows.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, so that a name can't forge a log line or drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_unprintable(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    Cow::Owned(escaped)
}

/// At most `bytes` of the text, on one line.
pub fn excerpt(text: &str, bytes: usize) -> String {
    let text = trim(text);
    let words: Vec<_> = text[..text.floor_char_boundary(bytes)].split_whitespace().collect();
    words.join(" ") + if text.len() > bytes { "..." } else { "" }
}

/// The innermost cause, which is the one that tells a user something.
pub fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// "1 instance", "2 instances".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `address:port`, with brackets around IPv6.
pub fn socket(address: &str, port: i64) -> String {
    if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") }
}

/// "a, b and 3 more".
pub fn some_of(all: &[impl ToString], most: usize) -> String {
    let shown = all.iter().take(most).map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if all.len() > most { format!("{shown} and {} more", all.len() - most) } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\n\x1b[31mé\u{202e}"), "a\\n\\u{1b}[31mé\\u{202e}");
    }

    #[test]
    fn an_excerpt_ends_between_characters() {
        assert_eq!(excerpt(" a\n é", 4), "a...");
    }
}
