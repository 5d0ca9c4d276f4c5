//! Changing a YAML file by replacing only the bytes of what differs.

mod tree;

use std::ops::Range;

use serde_json::Value;

use self::tree::{Child, Node};
use super::{files, render};
use crate::Problem;

/// `text`, which reads as `old`, changed to read as `new`.
pub(super) fn apply(text: &str, old: &Value, new: &Value) -> Result<String, Problem> {
    let (mark, body) =
        text.split_at(if text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 });
    let newline =
        ["\r\n", "\n", "\r"].into_iter().find(|newline| body.contains(newline)).unwrap_or("\n");
    let mut editor = Editor { text: body.into(), newline };
    // An alias can make one change show in two places, and only reading the result tells.
    match editor.change(&mut Vec::new(), old, new).and_then(|()| files::parse(&editor.text).ok()) {
        Some(result) if result == *new => Ok(format!("{mark}{}", editor.text)),
        _ => Err(Problem::other(
            "this entry uses anchors or a layout that cannot be edited safely; change it by hand",
        )),
    }
}

enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// Each change reads the text anew, so that none has to account for another's offsets.
struct Editor {
    text: String,
    newline: &'static str,
}

impl Editor {
    fn change<'a>(
        &mut self,
        path: &mut Vec<Step<'a>>,
        old: &'a Value,
        new: &'a Value,
    ) -> Option<()> {
        let below = |editor: &mut Self, path: &mut Vec<_>, step, old, new| {
            path.push(step);
            editor.change(path, old, new).inspect(|()| path.truncate(path.len() - 1))
        };
        match (old, new) {
            _ if old == new => Some(()),
            (Value::Object(old), Value::Object(new)) if !old.is_empty() && !new.is_empty() => {
                for (key, value) in new {
                    match old.get(key) {
                        Some(before) => below(self, path, Step::Key(key), before, value)?,
                        None => self.append(
                            path,
                            render::inline_member(key, value),
                            render::member(key, value),
                        )?,
                    }
                }
                old.keys()
                    .filter(|key| !new.contains_key(*key))
                    .try_for_each(|key| self.remove(path, &Step::Key(key)))
            }
            (Value::Array(old), Value::Array(new)) if !old.is_empty() && !new.is_empty() => {
                let same = old.iter().zip(new).take_while(|(old, new)| old == new).count();
                if old.get(same + 1..) == Some(&new[same..]) {
                    return self.remove(path, &Step::Index(same));
                }
                for (index, item) in new.iter().enumerate() {
                    match old.get(index) {
                        Some(before) => below(self, path, Step::Index(index), before, item)?,
                        None => self.append(path, render::inline(item), render::item(item))?,
                    }
                }
                (new.len()..old.len())
                    .rev()
                    .try_for_each(|index| self.remove(path, &Step::Index(index)))
            }
            _ => self.replace(path, new),
        }
    }

    fn append(&mut self, path: &[Step<'_>], inline: String, lines: Vec<String>) -> Option<()> {
        let parent = self.node(path)?;
        let (first, last) = (parent.children.first()?, parent.children.last()?.value.range.end);
        if parent.is_flow {
            return self.splice(last..last, &format!(", {inline}"));
        }
        let end = self.line_end(last);
        self.splice(end..end, &self.indented(self.column(first), &lines))
    }

    fn remove(&mut self, path: &[Step<'_>], step: &Step<'_>) -> Option<()> {
        let parent = self.node(path)?;
        let index = position(&parent, step)?;
        let (start, end) = (parent.children[index].start(), parent.children[index].value.range.end);
        let line = self.line_start(start);
        let shares_its_line = parent.is_flow
            || (matches!(step, Step::Key(_)) && !self.text[line..start].trim().is_empty());
        let range = match parent.children.get(index + 1) {
            Some(next) if shares_its_line => start..next.start(),
            None if shares_its_line => {
                parent.children.get(index.checked_sub(1)?)?.value.range.end..end
            }
            _ => self.end_of_line_before(line)..self.line_end(end),
        };
        self.splice(range, "")
    }

    fn replace(&mut self, path: &[Step<'_>], new: &Value) -> Option<()> {
        let (step, above) = path.split_last()?;
        let parent = self.node(above)?;
        let child = &parent.children[position(&parent, step)?];
        let (old, inline) = (&child.value, render::inline(new));
        let lines = render::block(new).filter(|_| !parent.is_flow);
        let Some(key) = child
            .key
            .as_ref()
            .filter(|_| lines.is_some() || old.is_block() || old.range.is_empty())
        else {
            return self.splice(old.range.clone(), &inline);
        };
        // From the end backwards, and around any comment on the key's own line.
        let colon = key.1.end + self.text[key.1.end..].find(':')? + 1;
        let key_line_end = self.line_end(colon);
        let below = lines
            .as_ref()
            .map(|lines| self.indented(self.column(child) + 2, lines))
            .unwrap_or_default();
        let start = key_line_end.max(self.end_of_line_before(self.line_start(old.range.start)));
        self.splice(start..self.line_end(old.range.end), &below)?;
        let beside =
            if old.range.start < key_line_end { old.range.end.min(key_line_end) } else { colon };
        self.splice(
            colon..beside,
            &if lines.is_some() { String::new() } else { format!(" {inline}") },
        )
    }

    fn node(&self, path: &[Step<'_>]) -> Option<Node> {
        path.iter().try_fold(tree::parse(&self.text)?, |mut node, step| {
            Some(node.children.swap_remove(position(&node, step)?).value)
        })
    }

    fn splice(&mut self, range: Range<usize>, with: &str) -> Option<()> {
        self.text.get(range.clone())?;
        self.text.replace_range(range, with);
        Some(())
    }

    fn indented(&self, column: usize, lines: &[String]) -> String {
        lines.iter().map(|line| format!("{}{:column$}{line}", self.newline, "")).collect()
    }

    /// Of a key, or of an item's dash.
    fn column(&self, child: &Child) -> usize {
        let before = &self.text[self.line_start(child.start())..child.start()];
        if child.key.is_some() { before.len() } else { before.rfind('-').unwrap_or_default() }
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind(['\n', '\r']).map_or(0, |newline| newline + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find(['\n', '\r']).map_or(self.text.len(), |length| at + length)
    }

    fn end_of_line_before(&self, line_start: usize) -> usize {
        line_start.saturating_sub(if self.text[..line_start].ends_with("\r\n") { 2 } else { 1 })
    }
}

fn position(node: &Node, step: &Step<'_>) -> Option<usize> {
    match *step {
        Step::Key(wanted) => node
            .children
            .iter()
            .position(|child| child.key.as_ref().is_some_and(|(key, _)| key == wanted)),
        Step::Index(index) => (index < node.children.len()).then_some(index),
    }
}
