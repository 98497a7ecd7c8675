//! Reads both grammars of filter, and refuses a mix of them.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::{Expression, Pattern, Test};

const MAX_LEN: usize = 8192;
const MAX_DEPTH: usize = 32;
/// Each may have to be compiled.
const MAX_PATTERNS: usize = 32;

type Parsed<T> = Result<T, &'static str>;

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    patterns: usize,
    /// Whether anything was seen that only the grammar without patterns has.
    has_comparisons: bool,
}

pub(super) fn filter(text: &str) -> Parsed<Expression> {
    if text.len() > MAX_LEN {
        return Err("it is longer than 8192 bytes");
    }
    let mut parser = Parser { rest: text.trim(), depth: 0, patterns: 0, has_comparisons: false };
    let expression = if parser.rest.is_empty() { Expression::All(Vec::new()) } else { parser.all()? };
    if !parser.rest.is_empty() {
        Err("a parenthesis is not opened")
    } else if parser.patterns > 0 && parser.has_comparisons {
        Err("eq and ne cannot be mixed with other operators, OR or NOT")
    } else {
        Ok(expression)
    }
}

impl<'a> Parser<'a> {
    /// Takes the next `length` bytes, and skips the blanks after them.
    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }

    fn take_until(&mut self, is_end: impl FnMut(char) -> bool) -> &'a str {
        self.take(self.rest.find(is_end).unwrap_or(self.rest.len()))
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        self.rest.starts_with(symbol) && !self.take(symbol.len()).is_empty()
    }

    fn word(&mut self, word: &str) -> bool {
        let ends = |next: char| next.is_whitespace() || "(\"'".contains(next);
        self.rest.strip_prefix(word).is_some_and(|after| after.starts_with(ends)) && self.symbol(word)
    }

    /// `AND` may be left out. As in all of Google's filters, it binds less tightly than `OR`.
    fn all(&mut self) -> Parsed<Expression> {
        let mut parts = vec![self.any()?];
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            self.word("AND");
            parts.push(self.any()?);
        }
        Ok(Expression::All(parts))
    }

    fn any(&mut self) -> Parsed<Expression> {
        let mut parts = vec![self.factor()?];
        while self.word("OR") {
            self.has_comparisons = true;
            parts.push(self.factor()?);
        }
        Ok(Expression::Any(parts))
    }

    fn factor(&mut self) -> Parsed<Expression> {
        let is_negated = self.word("NOT") || self.symbol("-");
        self.has_comparisons |= is_negated;
        let factor = if self.symbol("(") { self.group()? } else { self.term()? };
        Ok(negated_if(is_negated, factor))
    }

    fn group(&mut self) -> Parsed<Expression> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err("it is nested more than 32 deep");
        }
        let inner = self.all()?;
        self.depth -= 1;
        if self.symbol(")") { Ok(inner) } else { Err("a parenthesis is not closed") }
    }

    fn term(&mut self) -> Parsed<Expression> {
        let field = self.take_until(|next| !next.is_alphanumeric() && !"._-".contains(next)).to_owned();
        if field.is_empty() {
            return Err("a field's name is missing");
        }
        if let Some(operator) = ["eq", "ne"].into_iter().find(|operator| self.word(operator)) {
            let test = Test::Matches(self.pattern()?);
            return Ok(negated_if(operator == "ne", Expression::Term { field, test }));
        }
        self.has_comparisons = true;
        let operators = ["!=", "<=", ">=", "=", "<", ">", ":"];
        let operator =
            operators.into_iter().find(|operator| self.symbol(operator)).ok_or("an operator is missing")?;
        let value = self.value()?;
        let test = match operator {
            "=" | "!=" => Test::Matches(Pattern::wildcard(&value)),
            ":" if value == "*" => Test::IsPresent,
            ":" => Test::Has(value),
            "<" => Test::Compares { than: value, accepted: &[Less] },
            "<=" => Test::Compares { than: value, accepted: &[Less, Equal] },
            ">" => Test::Compares { than: value, accepted: &[Greater] },
            _ => Test::Compares { than: value, accepted: &[Greater, Equal] },
        };
        Ok(negated_if(operator == "!=", Expression::Term { field, test }))
    }

    fn value(&mut self) -> Parsed<String> {
        let Some(quoted) = self.quoted()? else {
            return present(self.take_until(|next| next.is_whitespace() || "()".contains(next)))
                .map(Into::into);
        };
        let mut characters = quoted.chars();
        Ok(std::iter::from_fn(|| {
            characters.next().and_then(|c| if c == '\\' { characters.next() } else { Some(c) })
        })
        .collect())
    }

    /// Without quotes, a pattern runs to the parenthesis that closes its term, or to the end.
    fn pattern(&mut self) -> Parsed<Pattern> {
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err("it has more than 32 regular expressions");
        }
        if let Some(quoted) = self.quoted()? {
            return Pattern::regex(quoted);
        }
        let mut open = 0;
        let closes_term = unescaped(|next| {
            open += i32::from(next == '(') - i32::from(next == ')');
            open < 0
        });
        Pattern::regex(present(self.take_until(closes_term).trim_end())?)
    }

    /// The text between quotes, with its backslashes.
    fn quoted(&mut self) -> Parsed<Option<&'a str>> {
        let Some(quote) = self.rest.chars().next().filter(|first| "\"'".contains(*first)) else {
            return Ok(None);
        };
        let length = self.rest[1..].find(unescaped(|next| next == quote)).ok_or("a quote is not closed")?;
        Ok(Some(&self.take(length + 2)[1..=length]))
    }
}

/// Asks `test` about each character that is neither a backslash nor escaped by one.
fn unescaped(mut test: impl FnMut(char) -> bool) -> impl FnMut(char) -> bool {
    let mut is_escaped = false;
    move |character| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && character == '\\';
        !was_escaped && !is_escaped && test(character)
    }
}

fn present(value: &str) -> Parsed<&str> {
    if value.is_empty() { Err("a value is missing") } else { Ok(value) }
}

fn negated_if(is_negated: bool, expression: Expression) -> Expression {
    if is_negated { Expression::Not(Box::new(expression)) } else { expression }
}
