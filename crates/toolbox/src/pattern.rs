//! Whether another language can compile a schema's `pattern`. Servers write theirs for their own, and
//! one that does not compile costs a client every tool. This finds the usual differences, not all.

struct Dialect {
    /// The letters and digits that may follow a `\`.
    escapes: &'static str,
    /// What may follow `(?`.
    groups: &'static [&'static str],
    /// Whether only a mark that has a meaning may be escaped, and braces must be.
    is_strict: bool,
}

/// With the `u` flag, as Ajv compiles it.
pub(crate) fn suits_javascript(pattern: &str) -> bool {
    let groups = &[":", "=", "!", "<"];
    suits(pattern, &Dialect { escapes: "bBdDsSwWfnrtvcxupPk0123456789", groups, is_strict: true })
}

/// Python's `re`, as OpenAI compiles it.
pub(crate) fn suits_python(pattern: &str) -> bool {
    let groups = &[":", "=", "!", "<=", "<!", "P"];
    let dialect = Dialect { escapes: "AZbBdDsSwWafnrtvxuU0123456789", groups, is_strict: false };
    !pattern.contains(r"\u{") && suits(pattern, &dialect)
}

fn suits(pattern: &str, dialect: &Dialect) -> bool {
    let mut characters = pattern.chars();
    let mut depth = 0_usize;
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        let is_fine = match character {
            '\\' => characters.next().is_some_and(|escaped| can_escape(escaped, dialect)),
            '[' => class_suits(&mut characters, dialect),
            '(' => {
                depth += 1;
                let kind = rest.strip_prefix('?');
                kind.is_none_or(|kind| dialect.groups.iter().any(|known| kind.starts_with(known)))
            }
            ')' => depth.checked_sub(1).map(|outer| depth = outer).is_some(),
            '{' if dialect.is_strict => {
                let is_property =
                    pattern[..pattern.len() - rest.len() - 1].ends_with(['p', 'P', 'u']);
                (is_property || rest.starts_with(|first: char| first.is_ascii_digit()))
                    && characters.any(|character| character == '}')
            }
            '}' | ']' => !dialect.is_strict,
            _ => true,
        };
        if !is_fine {
            return false;
        }
    }
    depth == 0 && !pattern.starts_with(['*', '+', '?'])
}

/// Reads up to the closing bracket. A set such as `\w` cannot be an end of a range.
fn class_suits(characters: &mut std::str::Chars<'_>, dialect: &Dialect) -> bool {
    let is_set = |text: &str| {
        text.strip_prefix('\\').is_some_and(|rest| rest.starts_with(['d', 'D', 's', 'S', 'w', 'W']))
    };
    let mut follows_set = false;
    let mut is_first = true;
    loop {
        let here = characters.as_str();
        let is_fine = match characters.next() {
            None => return false,
            Some(']') => return true,
            Some('\\') => characters
                .next()
                .is_some_and(|escaped| escaped == '-' || can_escape(escaped, dialect)),
            Some('-') if !is_first && !characters.as_str().starts_with(']') => {
                !follows_set && !is_set(characters.as_str())
            }
            Some(_) => true,
        };
        if !is_fine {
            return false;
        }
        follows_set = is_set(here);
        is_first &= here.starts_with('^');
    }
}

fn can_escape(character: char, dialect: &Dialect) -> bool {
    match character.is_ascii_alphanumeric() {
        true => dialect.escapes.contains(character),
        false => !dialect.is_strict || r"^$\.*+?()[]{}|/".contains(character),
    }
}
