//! Keeps other people's text from steering a terminal.

use std::fmt::Display;

use crate::streams;

/// Prints one line to stderr.
pub(crate) fn note(line: impl Display) {
    streams::to_stderr((harmless(&line.to_string()) + "\n").into());
}

/// Escapes whatever could move the cursor, start a new line or reorder text.
pub(crate) fn harmless(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_terminal(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub(crate) fn steers_terminal(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
