//! Rewriting JSON text token by token, where a parser would change or refuse it.

use std::{borrow::Cow, fmt};

/// Past this depth, indenting would take more room than the text itself.
const DEEPEST_INDENT: usize = 64;

/// Python writes `NaN` and `Infinity`, which are not JSON. JavaScript writes `null` for them.
pub(crate) fn with_null_for_nan(text: &str) -> String {
    let is_not_finite = |token| matches!(token, "NaN" | "Infinity" | "-Infinity");
    tokens(text).map(|token| if is_not_finite(token) { "null" } else { token }).collect()
}

/// The nearest JSON whose strings fit a `String`, and whose numbers fit an `f64`.
pub(super) fn representable(text: &str) -> String {
    let nearest = |token| -> Cow<'_, str> {
        if str::starts_with(token, '"') {
            return without_lone_surrogates(token).into();
        }
        match token.parse::<f64>() {
            Ok(number) if number.is_infinite() => format!("{:e}", f64::MAX.copysign(number)).into(),
            _ => token.into(),
        }
    };
    tokens(text).map(nearest).collect()
}

/// Writes valid JSON with two spaces to a level.
pub(super) fn indent(text: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut depth = 0_usize;
    let mut previous = "";
    for token in tokens(text).filter(|token| !token.trim_ascii().is_empty()) {
        let has_opened = matches!(previous, "{" | "[");
        let closes = matches!(token, "}" | "]");
        depth = (depth + usize::from(has_opened)).saturating_sub(usize::from(closes));
        if has_opened != closes || previous == "," {
            write!(f, "\n{:1$}", "", 2 * depth.min(DEEPEST_INDENT))?;
        }
        f.write_str(if token == ":" { ": " } else { token })?;
        previous = token;
    }
    Ok(())
}

/// Strings, bare words such as numbers, and single marks or spaces. Together they are all of `text`.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let is_mark = |byte: u8| b"{}[]:,\"".contains(&byte) || byte.is_ascii_whitespace();
    std::iter::from_fn(move || {
        let length = match text.bytes().next()? {
            b'"' => string_length(text),
            first if is_mark(first) => 1,
            _ => text.bytes().position(is_mark).unwrap_or(text.len()),
        };
        let (token, rest) = text.split_at(length);
        text = rest;
        Some(token)
    })
}

fn string_length(text: &str) -> usize {
    let mut is_escaped = false;
    let closing_quote = text.bytes().skip(1).position(|byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    });
    closing_quote.map_or(text.len(), |position| position + 2)
}

/// JavaScript leaves half of a pair behind when it cuts a string in the middle of an emoji.
pub(super) fn without_lone_surrogates(mut string: &str) -> String {
    const ESCAPE: usize = r"\u0000".len();
    let unit_at = |text: &str, start: usize| {
        u16::from_str_radix(text.get(start..start + ESCAPE)?.strip_prefix(r"\u")?, 16).ok()
    };
    let mut whole = String::with_capacity(string.len());
    while let Some(start) = string.find('\\') {
        let (length, is_lone) = match (unit_at(string, start), unit_at(string, start + ESCAPE)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (2 * ESCAPE, false),
            (Some(0xd800..0xe000), _) => (ESCAPE, true),
            _ if string[start + 1..].starts_with('\\') => (2, false),
            _ => (1, false),
        };
        let (before, escape) = string[..start + length].split_at(start);
        whole.extend([before, if is_lone { "\u{fffd}" } else { escape }]);
        string = &string[start + length..];
    }
    whole + string
}
