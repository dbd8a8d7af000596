//! Builds trees from the parser's events, within limits.

use std::collections::{BTreeSet, HashMap, HashSet};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle};

use super::{Content, Entry, Tree, decode, scalar};
use crate::{At, Problem};

const MAX_DEPTH: usize = 64;
/// How much aliases may add to a file: each value counts as its bytes of text plus `VALUE_WEIGHT`.
const MAX_ALIAS_WEIGHT: usize = 16 << 20;
const VALUE_WEIGHT: usize = 64;
const NOT_A_COMMENT: &str = "`//` does not start a comment; use `#`";

/// Reads every document of a file but the empty ones. Errors never quote the file, which may hold secrets.
pub fn read(file: &str, bytes: &[u8]) -> Result<Vec<Tree>, Problem> {
    read_with(Repeats::Merge, file, bytes).map(|(trees, _)| trees)
}

/// What becomes of a key that a map has twice.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Repeats {
    /// Both count, and it is an error if they conflict.
    #[default]
    Merge,
    /// As in kubeadm, with a warning.
    LastWins,
}

/// The same, with the warnings.
pub fn read_with(repeats: Repeats, file: &str, bytes: &[u8]) -> Result<(Vec<Tree>, Vec<Problem>), Problem> {
    let text = decode(file, bytes)?;
    let mut builder = Builder { repeats, ..Builder::default() };
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| {
            let (at, message) = explain(error.kind(), error.marker().line(), &text);
            Problem::new(file, at, "", message)
        })?;
        builder
            .take(event, At::Line(span.start.line()))
            .map_err(|(at, message)| Problem::new(file, at, "", message))?;
    }
    Ok((
        builder.documents,
        builder.warnings.into_iter().map(|(at, message)| Problem::new(file, at, "", message)).collect(),
    ))
}

type Fault = (At, String);

/// The parser's complaint, or the cause behind it when that is something an editor does not show.
fn explain(kind: &ErrorKind, line: usize, text: &str) -> Fault {
    if matches!(kind, ErrorKind::RecursionLimitExceeded) {
        return (At::Line(line), too_deep());
    }
    // The parser often stumbles a line or two after the fault.
    let mut near = (1..).zip(text.lines()).take(line).skip(line.saturating_sub(3));
    let known = near.find_map(|(number, text)| Some((number, pasting_fault(text)?.to_owned())));
    let (line, cause) = known.unwrap_or_else(|| match kind {
        ErrorKind::TabNotAllowed | ErrorKind::TabInBlockIndentation | ErrorKind::TabInIndentation => {
            (line, "a tab cannot indent a line; use spaces".into())
        }
        _ => (line, kind.to_string()),
    });
    (At::Line(line), format!("this is not valid YAML: {cause}"))
}

fn pasting_fault(line: &str) -> Option<&'static str> {
    let indentation = &line[..line.len() - line.trim_start().len()];
    if line.starts_with("```") {
        Some("this line is a Markdown fence; remove it")
    } else if indentation.contains('\u{a0}') || line.contains(":\u{a0}") || line.contains("-\u{a0}") {
        Some("this line holds a no-break space; use ordinary spaces")
    } else if line.trim_start().starts_with("//") {
        Some(NOT_A_COMMENT)
    } else {
        None
    }
}

fn too_deep() -> String {
    format!("values are nested over the limit of {MAX_DEPTH} levels")
}

struct Open {
    at: At,
    anchor: usize,
    is_map: bool,
    children: Vec<Tree>,
}

#[derive(Default)]
struct Builder {
    documents: Vec<Tree>,
    open: Vec<Open>,
    anchors: HashMap<usize, Tree>,
    copied: usize,
    repeats: Repeats,
    warnings: Vec<Fault>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, at: At) -> Result<(), Fault> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let plain = style == ScalarStyle::Plain && tag.is_none_or(|tag| tag.core_suffix() != Some("str"));
                let content = if plain && scalar::is_null(&text) {
                    Content::Null
                } else {
                    Content::Scalar { text: text.into(), plain }
                };
                self.close(Tree { at, content }, anchor)
            }
            Event::SequenceStart(_, anchor, _) => self.start(Open { at, anchor, is_map: false, children: Vec::new() }),
            Event::MappingStart(_, anchor, _) => self.start(Open { at, anchor, is_map: true, children: Vec::new() }),
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(open) = self.open.pop() else { return Ok(()) };
                let content =
                    if open.is_map { Content::Map(self.entries(open.children)?) } else { Content::List(open.children) };
                self.close(Tree { at: open.at, content }, open.anchor)
            }
            Event::Alias(anchor) => {
                let tree =
                    self.anchors.get(&anchor).ok_or((at, "this alias refers to the value that holds it".into()))?;
                let (weight, depth) = measure(tree);
                if self.open.len() + depth > MAX_DEPTH {
                    return Err((at, too_deep()));
                }
                charge(&mut self.copied, weight, at)?;
                self.close(tree.clone(), 0)
            }
            _ => Ok(()),
        }
    }

    /// Pairs keys with values and folds in `<<` merges, which never override a key that is written out.
    fn entries(&mut self, children: Vec<Tree>) -> Result<Vec<Entry>, Fault> {
        let (own, merged) = pairs(children)?;
        let mut own = self.once_each(own)?;
        if !merged.is_empty() {
            let mut seen: HashSet<_> = own.iter().map(|entry| entry.key.clone()).collect();
            own.extend(merged.into_iter().filter(|entry| seen.insert(entry.key.clone())));
        }
        Ok(own)
    }

    fn once_each(&mut self, entries: Vec<Entry>) -> Result<Vec<Entry>, Fault> {
        let (mut own, mut places, mut grown) =
            (Vec::<Entry>::with_capacity(entries.len()), HashMap::new(), BTreeSet::new());
        for entry in entries {
            let place = *places.entry(entry.key.clone()).or_insert(own.len());
            let Some(first) = own.get_mut(place) else {
                own.push(entry);
                continue;
            };
            let twice = format!("`{}` is given twice", entry.key);
            match (&mut first.value.content, entry.value.content) {
                (earlier, later) if self.repeats == Repeats::LastWins => {
                    *earlier = later;
                    self.warnings.push((entry.at, format!("{twice}, and only the last counts")));
                }
                (Content::Map(earlier), Content::Map(later)) => {
                    earlier.extend(later);
                    grown.insert(place);
                }
                (earlier @ Content::Null, later) => *earlier = later,
                (_, Content::Null) => {}
                (_, content) => {
                    if first.value.to_json() != (Tree { at: entry.at, content }).to_json() {
                        let advice = "remove one, or put `---` between two documents";
                        return Err((entry.at, format!("{twice}, with values that conflict; {advice}")));
                    }
                }
            }
        }
        for place in grown {
            if let Content::Map(entries) = &mut own[place].value.content {
                *entries = self.once_each(std::mem::take(entries))?;
            }
        }
        Ok(own)
    }

    fn start(&mut self, open: Open) -> Result<(), Fault> {
        if self.open.len() == MAX_DEPTH {
            return Err((open.at, too_deep()));
        }
        self.open.push(open);
        Ok(())
    }

    fn close(&mut self, tree: Tree, anchor: usize) -> Result<(), Fault> {
        if anchor != 0 {
            charge(&mut self.copied, measure(&tree).0, tree.at)?;
            self.anchors.insert(anchor, tree.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(tree),
            None if tree.content == Content::Null => {}
            None => self.documents.push(tree),
        }
        Ok(())
    }
}

fn charge(copied: &mut usize, weight: usize, at: At) -> Result<(), Fault> {
    *copied += weight;
    if *copied > MAX_ALIAS_WEIGHT {
        Err((at, "anchors and aliases expand past the limit of 16 MiB".into()))
    } else {
        Ok(())
    }
}

/// A tree's weight and depth.
fn measure(tree: &Tree) -> (usize, usize) {
    let own =
        VALUE_WEIGHT + tree.text().map_or(0, str::len) + tree.entries().iter().map(|e| e.key.len()).sum::<usize>();
    let children = tree.items().iter().chain(tree.entries().iter().map(|entry| &entry.value));
    children.map(measure).fold((own, 0), |(weight, depth), child| (weight + child.0, depth.max(child.1 + 1)))
}

/// The entries that are written out, and those that `<<` brings.
fn pairs(children: Vec<Tree>) -> Result<(Vec<Entry>, Vec<Entry>), Fault> {
    let (mut own, mut merged) = (Vec::with_capacity(children.len() / 2), Vec::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let Content::Scalar { text, plain } = key.content else {
            return Err((key.at, "a key must be text; if this is a template, fill it in first".into()));
        };
        if plain && text == "<<" {
            let sources = if let Content::List(items) = value.content { items } else { vec![value] };
            for source in sources {
                let Content::Map(entries) = source.content else { return Err((key.at, "`<<` takes a map".into())) };
                merged.extend(entries);
            }
        } else if text.starts_with('\u{a0}') {
            return Err((key.at, "this line is indented with no-break spaces; use ordinary spaces".into()));
        } else if plain && text.starts_with("//") && text.contains(' ') {
            // Inside braces, such a comment would join the next key and so drop that field.
            return Err((key.at, NOT_A_COMMENT.into()));
        } else {
            own.push(Entry { key: text, at: key.at, value });
        }
    }
    Ok((own, merged))
}
