//! The tool names that model APIs accept: up to 64 of `A-Z a-z 0-9 _ -`.

/// The most characters in a name.
pub const LONGEST: usize = 64;

/// Whether they accept this one.
pub fn is_valid(name: &str) -> bool {
    (1..=LONGEST).contains(&name.len()) && name.chars().all(is_allowed)
}

/// The first `length` characters, with `_` for each that is not allowed.
pub fn cleaned(name: &str, length: usize) -> String {
    name.chars()
        .take(length)
        .map(|character| if is_allowed(character) { character } else { '_' })
        .collect()
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}
