//! Writes HCL, laid out as `tofu fmt` would.

use std::fmt::{self, Write};

/// The right side of an argument.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Expression(String);

impl Expression {
    /// A string that means exactly `text`, even if that looks like a template.
    pub(super) fn text(text: &str) -> Self {
        let mut quoted = String::from('"');
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '"' | '\\' => quoted.extend(['\\', character]),
                '\n' => quoted.push_str("\\n"),
                // Doubling is the usual escape, but HCL misreads it after another of the same sign.
                '$' | '%' if characters.peek() == Some(&character) => quoted.push_str(&escaped(character)),
                '$' | '%' if characters.peek() == Some(&'{') => quoted.extend([character; 2]),
                ' '..='~' => quoted.push(character),
                _ if character.is_alphanumeric() => quoted.push(character),
                _ => quoted.push_str(&escaped(character)),
            }
        }
        Self(quoted + "\"")
    }

    /// A number, a boolean or a reference, none of which comes from a user.
    pub(super) fn bare(code: impl ToString) -> Self {
        Self(code.to_string())
    }

    pub(super) fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self(format!("[{}]", items.into_iter().map(|item| item.0).collect::<Vec<_>>().join(", ")))
    }
}

fn escaped(character: char) -> String {
    match u32::from(character) {
        code @ ..=0xffff => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Block {
    /// Its type and labels, such as `resource "google_compute_address" "orders"`.
    heading: String,
    arguments: Vec<(String, Expression)>,
    blocks: Vec<Self>,
}

impl Block {
    pub(super) fn new(heading: impl Into<String>) -> Self {
        Self { heading: heading.into(), arguments: Vec::new(), blocks: Vec::new() }
    }

    pub(super) fn set(&mut self, name: &str, value: Expression) -> &mut Self {
        self.arguments.push((name.into(), value));
        self
    }

    pub(super) fn add(&mut self, block: Self) {
        self.blocks.push(block);
    }

    fn write(&self, out: &mut impl Write, indent: usize) -> fmt::Result {
        writeln!(out, "{:indent$}{} {{", "", self.heading)?;
        let width = self.arguments.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, Expression(value)) in &self.arguments {
            writeln!(out, "{:indent$}  {name:width$} = {value}", "")?;
        }
        for (index, block) in self.blocks.iter().enumerate() {
            if index > 0 || !self.arguments.is_empty() {
                writeln!(out)?;
            }
            block.write(out, indent + 2)?;
        }
        writeln!(out, "{:indent$}}}", "")
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        for (text, quoted) in [
            (r#"a "b" \ é"#, r#""a \"b\" \\ é""#),
            ("${file(x)} %{if} $5 {}", r#""$${file(x)} %%{if} $5 {}""#),
            ("$${a}", r#""\u0024$${a}""#),
            ("a\nb\u{1b}\u{202e}😀", r#""a\nb\u001b\u202e\U0001f600""#),
        ] {
            assert_eq!(Expression::text(text).0, quoted);
        }
    }
}
