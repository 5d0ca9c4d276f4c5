//! Where each value of a YAML document is in its text.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

pub(super) struct Node {
    /// Without any space or comment after it. An absent value is the empty range after its colon.
    pub(super) range: Range<usize>,
    pub(super) is_flow: bool,
    pub(super) children: Vec<Child>,
}

pub(super) struct Child {
    /// `None` in a list.
    pub(super) key: Option<(String, Range<usize>)>,
    pub(super) value: Node,
}

impl Node {
    pub(super) fn is_block(&self) -> bool {
        !self.is_flow && !self.children.is_empty()
    }
}

impl Child {
    pub(super) fn start(&self) -> usize {
        self.key.as_ref().map_or(self.value.range.start, |(_, range)| range.start)
    }
}

/// A collection that has begun, and the key whose value comes next.
struct Open {
    node: Node,
    is_mapping: bool,
    key: Option<(String, Range<usize>)>,
}

pub(super) fn parse(text: &str) -> Option<Node> {
    let mut open: Vec<Open> = Vec::new();
    let leaf = |range| Node { range, is_flow: false, children: Vec::new() };
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        let range = span.byte_range()?;
        let (name, node) = match event {
            Event::MappingStart { style, .. } | Event::SequenceStart { style, .. } => {
                let node = Node { is_flow: style == StructureStyle::Flow, ..leaf(range) };
                open.push(Open {
                    node,
                    is_mapping: matches!(event, Event::MappingStart { .. }),
                    key: None,
                });
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let mut node = open.pop()?.node;
                node.range = match node.is_flow {
                    true => node.range.start..range.start + 1,
                    false => node.children.first()?.start()..node.children.last()?.value.range.end,
                };
                (String::new(), node)
            }
            Event::Scalar { value, style, .. }
                if matches!(style, ScalarStyle::Plain { .. })
                    && (value.is_empty() || text.get(range.clone())?.trim().is_empty()) =>
            {
                let key_end = open.last()?.key.as_ref().map(|(_, key)| key.end);
                let at = key_end
                    .and_then(|end| Some(end + text[end..].find(':')? + 1))
                    .unwrap_or(range.start);
                (String::new(), leaf(at..at))
            }
            Event::Scalar { value, .. } => {
                (value.into(), leaf(range.start..text.get(..range.end)?.trim_end().len()))
            }
            Event::Alias { .. } => (String::new(), leaf(range)),
            _ => continue,
        };
        match open.last_mut() {
            None => return Some(node),
            Some(parent) if parent.is_mapping && parent.key.is_none() => {
                parent.key = Some((name, node.range))
            }
            Some(parent) => {
                parent.node.children.push(Child { key: parent.key.take(), value: node })
            }
        }
    }
    None
}
