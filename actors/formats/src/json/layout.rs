//! How the records of a JSON input are laid out, and where one ends if not at a line break.

use garua_record::limits::MAX_RECORD_BYTES;
use memchr::memchr2;
use serde::{Deserialize, Serialize};

use crate::framer::{Piece, Skip, line};

/// How much of the input may be needed to tell its layout.
const LOOKAHEAD_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Layout {
    #[default]
    Unknown,
    Lines,
    /// Objects that each take several lines.
    Objects,
    Array {
        opened_on_line: i64,
    },
}

impl Layout {
    pub(crate) fn piece(&mut self, bytes: &[u8], at_end: bool, line_index: i64) -> Piece {
        match (*self, bytes[0]) {
            (Self::Lines, _) => match line(bytes, at_end) {
                Piece::Record(length) if bytes[..length].trim_ascii().is_empty() => Piece::Filler(length),
                piece => piece,
            },
            (_, b' ' | b'\t') => {
                Piece::Filler(bytes.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count())
            }
            (Self::Objects | Self::Array { .. }, b',') => Piece::Filler(1),
            (Self::Unknown, _) => {
                let head = &bytes[..bytes.len().min(LOOKAHEAD_BYTES)];
                let fallback = (at_end || head.len() == LOOKAHEAD_BYTES).then_some(Self::Lines);
                let Some(layout) = Self::of(head, line_index).or(fallback) else { return Piece::Incomplete };
                *self = layout;
                Piece::Filler(usize::from(matches!(layout, Self::Array { .. })))
            }
            (Self::Objects, b'[') => {
                *self = Self::Array { opened_on_line: line_index };
                Piece::Filler(1)
            }
            (Self::Array { opened_on_line }, b']') => {
                // An array on one line may be only the odd first line of an input with a record a line.
                *self = if opened_on_line == line_index { Self::Unknown } else { Self::Objects };
                Piece::Filler(1)
            }
            _ => document(bytes, at_end),
        }
    }

    /// As [`Self::piece`], for SenML: a pack a line, unless the first goes on beyond its line.
    pub(crate) fn pack(&mut self, bytes: &[u8], at_end: bool) -> Piece {
        if *self == Self::Unknown && !matches!(bytes[0], b' ' | b'\t') {
            *self = match line(bytes, at_end) {
                Piece::Incomplete => return Piece::Incomplete,
                Piece::Record(length) => match bytes[..length].trim_ascii_end() {
                    [b'[' | b'{'] | [b'[' | b'{', .., b'[' | b'{' | b','] => Self::Objects,
                    _ => Self::Lines,
                },
                _ => Self::Lines,
            };
        }
        match (*self, bytes[0]) {
            (Self::Objects, b'[') => document(bytes, at_end),
            _ => self.piece(bytes, at_end, 0),
        }
    }

    /// The layout of an input that starts with `head`, if that is enough to tell.
    fn of(head: &[u8], line_index: i64) -> Option<Self> {
        let next_from = |at: usize| head[at..].trim_ascii_start().first();
        Some(match head[0] {
            b'[' if matches!(next_from(1)?, b'{' | b']') => Self::Array { opened_on_line: line_index },
            b'{' => {
                let line_end = memchr2(b'\n', b'\r', head)?;
                let is_open = matches!(head[..line_end].trim_ascii_end(), [.., b'{' | b'[' | b',']);
                // After half a message comes another `{`, not a field's name.
                if is_open && *next_from(line_end)? == b'"' { Self::Objects } else { Self::Lines }
            }
            _ => Self::Lines,
        })
    }
}

fn document(bytes: &[u8], at_end: bool) -> Piece {
    let (head, tail) = bytes.split_at(bytes.len().min(MAX_RECORD_BYTES));
    let mut nesting = Nesting::default();
    let length = match nesting.find_end(head) {
        Some(length) => length,
        None if !tail.is_empty() => return Piece::TooLong(Skip::Document(nesting)),
        None if at_end => head.len(),
        None => return Piece::Incomplete,
    };
    Piece::Record(head[..length].trim_ascii_end().len().max(1))
}

/// Follows the brackets of one value. It goes on through faults, so that a broken record ends where the
/// next one starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Nesting {
    depth: u64,
    /// A bit for each of the innermost 64 open levels, set for an array. The lowest is the innermost.
    arrays: u64,
    in_string: bool,
    after_backslash: bool,
    /// The last byte that was neither white space nor inside a string.
    previous: Option<u8>,
}

impl Nesting {
    /// Where in `bytes` the value ends. If it does not, the next call goes on from there.
    pub(crate) fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate() {
            let is_line_break = matches!(byte, b'\n' | b'\r');
            if self.in_string && !is_line_break {
                self.in_string = self.after_backslash || byte != b'"';
                self.after_backslash = !self.after_backslash && byte == b'\\';
                continue;
            }
            (self.in_string, self.after_backslash) = (byte == b'"', false);
            let follows_junk = self.depth == 0 && self.previous.is_some();
            let takes_value = match self.previous {
                None | Some(b':' | b'[') => true,
                previous => previous == Some(b',') && self.arrays & 1 == 1,
            };
            match byte {
                b'\n' | b'\r' | b',' | b']' if follows_junk => return Some(at),
                b' ' | b'\t' | b'\n' | b'\r' => continue,
                b'{' if !takes_value => return Some(at),
                b']' if self.depth == 1 && self.arrays == 0 => return Some(at),
                b'{' | b'[' => {
                    self.arrays = self.arrays << 1 | u64::from(byte == b'[');
                    self.depth += 1;
                }
                b'}' | b']' => {
                    // A brace also closes the arrays that were left open inside its object.
                    let levels = if byte == b'}' { self.arrays.trailing_ones() + 1 } else { 1 };
                    self.arrays = self.arrays.unbounded_shr(levels);
                    self.depth = self.depth.saturating_sub(u64::from(levels));
                    if self.depth == 0 {
                        return Some(at + 1);
                    }
                }
                _ => {}
            }
            self.previous = Some(byte);
        }
        None
    }
}
