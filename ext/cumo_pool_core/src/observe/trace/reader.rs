//! Reads either kind of trace as a sequence of events.

use super::cell::{self, Parsed};
use super::header::Column;
use super::lifetimes::Lifetimes;
use super::rows::Rows;
use super::{Format, TraceError};
use std::io::Read;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate {
        pointer: u64,
        size: u64,
        stream: u64,
    },
    Free {
        pointer: u64,
    },
    /// An allocation that failed in the recorded run.
    Failure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceEvent {
    pub line: u64,
    /// Microseconds since midnight. Time only labels a chart, so one that cannot be read is no error.
    pub micros: Option<u64>,
    pub action: Action,
}

/// Streams a log in constant memory; holds a table of lifetimes whole.
pub struct Reader<R> {
    rows: Rows<R>,
    lifetimes: Option<Lifetimes>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self, TraceError> {
        let mut rows = Rows::new(input)?;
        let lifetimes = match rows.header.format {
            Format::Log => None,
            Format::Lifetimes => Some(Lifetimes::read(&mut rows)?),
        };
        Ok(Self { rows, lifetimes })
    }

    pub fn format(&self) -> Format {
        self.rows.header.format
    }

    /// Whether the input ended in the middle of a row, which was left out.
    pub fn cut_off(&self) -> bool {
        self.rows.cut_off()
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<TraceEvent, TraceError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match &mut self.lifetimes {
            Some(lifetimes) => lifetimes.next().map(Ok),
            None => self.rows.next(parse).transpose(),
        }
    }
}

#[derive(Clone, Copy)]
enum Verb {
    Allocate,
    Free,
    Failure,
}

/// One version of RMM's guide shows `deallocate`.
const VERBS: [(&str, Verb); 4] = [
    ("allocate", Verb::Allocate),
    ("free", Verb::Free),
    ("deallocate", Verb::Free),
    ("allocate failure", Verb::Failure),
];

#[inline]
fn verb(text: &[u8]) -> Parsed<Verb> {
    match text {
        b"allocate" => Ok(Verb::Allocate),
        b"free" => Ok(Verb::Free),
        _ => rarer_verb(text),
    }
}

#[cold]
fn rarer_verb(text: &[u8]) -> Parsed<Verb> {
    let found = VERBS.iter().find(|(name, _)| text.eq_ignore_ascii_case(name.as_bytes()));
    found.map(|&(_, verb)| verb).ok_or("is not allocate, free or allocate failure")
}

#[inline]
fn parse<R: Read>(row: &Rows<R>) -> Result<TraceEvent, TraceError> {
    let verb = row.value(Column::Action, verb)?;
    // A cell that the action has no use for may be empty, but not garbled.
    let blank = |column| row.text(column) == Some(&[]);
    let pointer = match verb {
        Verb::Failure if blank(Column::Pointer) => 0,
        _ => row.value(Column::Pointer, cell::handle)?,
    };
    let size = match verb {
        Verb::Free if blank(Column::Size) => 0,
        _ => row.number(Column::Size)?,
    };
    let stream = match row.header.position(Column::Stream) {
        Some(_) if !blank(Column::Stream) => row.value(Column::Stream, cell::handle)?,
        _ => 0,
    };
    let action = match verb {
        Verb::Allocate => Action::Allocate { pointer, size, stream },
        Verb::Free => Action::Free { pointer },
        Verb::Failure => Action::Failure,
    };
    Ok(TraceEvent { line: row.line(), micros: row.text(Column::Time).and_then(cell::time_of_day), action })
}
