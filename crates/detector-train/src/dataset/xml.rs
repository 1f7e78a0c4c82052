//! An XML label file, with the line numbers of its elements.

use std::fmt::Display;
use std::path::Path;

use detector::error::PathContext;
use detector::{Error, Result};
use encoding_rs::{Encoding, UTF_8};
use roxmltree::{Document, Node, ParsingOptions};

use super::files::{LineIndex, decode_text};

pub struct XmlFile<'a> {
    pub path: &'a Path,
    text: String,
    lines: LineIndex,
    /// The length in bytes of the whitespace before the document.
    start_offset: usize,
}

impl<'a> XmlFile<'a> {
    /// Reads `path` as UTF-8 if it is valid as such, and otherwise in its declared encoding.
    pub fn read(path: &'a Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_path(path)?;
        let declared = str::from_utf8(&bytes).err().and_then(|_| find_declared_encoding(&bytes));
        let text = decode_text(&bytes, declared.unwrap_or(UTF_8));
        let start_offset = text.len() - text.trim_start().len();
        Ok(Self { path, lines: LineIndex::new(&text), text, start_offset })
    }

    pub fn parse(&self) -> Result<Document<'_>> {
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        Document::parse_with_options(&self.text[self.start_offset..], options).map_err(|error| {
            let line =
                self.lines.find_line_number(self.start_offset) - 1 + error.pos().row as usize;
            Error::at_line(self.path, line, format!("not valid XML: {error}"))
        })
    }

    pub fn find_line(&self, node: Node) -> usize {
        self.lines.find_line_number(self.start_offset + node.range().start)
    }

    pub fn create_error(&self, node: Node, cause: impl Display) -> Error {
        Error::at_line(self.path, self.find_line(node), cause)
    }
}

fn find_declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = str::from_utf8(bytes.split(|byte| *byte == b'>').next()?).ok()?;
    let label = declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    Encoding::for_label(label.as_bytes())
}

/// The child elements of `node` that are called `name`, ignoring letter case.
pub fn iter_named_children<'a, 'text>(
    node: Node<'a, 'text>,
    name: &str,
) -> impl Iterator<Item = Node<'a, 'text>> {
    node.children().filter(move |child| child.tag_name().name().eq_ignore_ascii_case(name))
}
