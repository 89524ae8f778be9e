//! Reads either kind of trace as a sequence of events.

use super::cell::{self, Parsed};
use super::header::Column;
use super::lifetimes::Lifetimes;
use super::table::Table;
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
pub struct Event {
    pub line: u64,
    /// Microseconds since midnight. Time only labels a chart, so one that cannot be read is no error.
    pub micros: Option<u64>,
    pub action: Action,
}

/// Streams a log in constant memory; holds a table of lifetimes whole.
pub struct Reader<R> {
    table: Table<R>,
    lifetimes: Option<Lifetimes>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self, TraceError> {
        let mut table = Table::new(input)?;
        let lifetimes = match table.header.format {
            Format::Log => None,
            Format::Lifetimes => Some(Lifetimes::read(&mut table)?),
        };
        Ok(Self { table, lifetimes })
    }

    pub fn format(&self) -> Format {
        self.table.header.format
    }

    /// Whether the input ended in the middle of a row, which was left out.
    pub fn cut_off(&self) -> bool {
        self.table.cut_off()
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<Event, TraceError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match &mut self.lifetimes {
            Some(lifetimes) => lifetimes.next().map(Ok),
            None => self.table.next(parse).transpose(),
        }
    }
}

enum Verb {
    Allocate,
    Free,
    Failure,
}

fn verb(text: &[u8]) -> Parsed<Verb> {
    if text.eq_ignore_ascii_case(b"allocate") {
        Ok(Verb::Allocate)
    } else if text.eq_ignore_ascii_case(b"free") {
        Ok(Verb::Free)
    } else if text.eq_ignore_ascii_case(b"allocate failure") {
        Ok(Verb::Failure)
    } else {
        Err("is not allocate, free or allocate failure")
    }
}

#[inline]
fn parse<R: Read>(row: &Table<R>) -> Result<Event, TraceError> {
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
    Ok(Event { line: row.line(), micros: row.text(Column::Time).and_then(cell::time_of_day), action })
}
