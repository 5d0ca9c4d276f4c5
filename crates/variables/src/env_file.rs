//! `.env` files, with every value taken as it is written.

/// Each variable in `text`. An error names its line and never quotes it, as it may hold a secret.
pub(crate) fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let (mut variables, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let line = rest.lines().next().unwrap_or_default();
        let fault = |what| {
            format!("line {} {what}", text[..text.len() - rest.len()].matches('\n').count() + 1)
        };
        if !line.starts_with('#') {
            let (name, value) = line.split_once('=').ok_or_else(|| fault("is not NAME=value"))?;
            let from_value = &rest[line.len() - value.trim_start().len()..];
            let (value, after) =
                split_value(from_value).ok_or_else(|| fault("has a quote that is never closed"))?;
            if value.contains("${") && !from_value.starts_with('\'') {
                return Err(fault(
                    "has ${…}, which is not expanded here: write the value out, or put it in single quotes",
                ));
            }
            variables.push((name.trim_start_matches("export ").trim().into(), value.into()));
            rest = after;
        }
        rest = rest.split_once('\n').map_or("", |(_, next)| next.trim_start());
    }
    Ok(variables)
}

/// The value that `text` starts with, and what follows it.
fn split_value(text: &str) -> Option<(&str, &str)> {
    if let Some(quote) = text.chars().next().filter(|first| matches!(first, '"' | '\'')) {
        return text[1..].split_once(quote);
    }
    let line = text.lines().next().filter(|line| !line.starts_with('#')).unwrap_or_default();
    Some(text.split_at(
        [" #", "\t#"].iter().filter_map(|comment| line.find(comment)).min().unwrap_or(line.len()),
    ))
}
