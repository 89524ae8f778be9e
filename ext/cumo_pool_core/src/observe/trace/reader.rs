//! Reads either kind of trace as a sequence of events.

use super::rows::Rows;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{Error, Read, Result};

/// The rows of a table of lifetimes come in any order, so all are held, in 32 bytes each.
const MAX_LIFETIMES: usize = 1 << 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate { pointer: u64, size: u64, stream: u64 },
    Free { pointer: u64 },
    FailedAllocation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceEvent {
    pub line: u64,
    /// Microseconds since midnight. Time only labels a chart, so one that cannot be read is no error.
    pub micros: Option<u64>,
    pub action: Action,
}

/// A log is streamed. In a table of lifetimes a block's line stands in for its pointer, so ids may be any text.
pub struct Reader<R> {
    pub is_log: bool,
    rows: Rows<R>,
    /// `(lower, line, upper, size)` of each block of a table that is yet to start, the last first.
    waiting: Vec<(u64, u64, u64, u64)>,
    /// `(upper, line)` of each live one.
    live: BinaryHeap<Reverse<(u64, u64)>>,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self> {
        let (mut rows, mut waiting) = (Rows::new(input)?, Vec::new());
        let is_log = rows.position("Pointer").is_some() || rows.position("lower").is_none();
        while !is_log && let Some(lifetime) = rows.next(lifetime)? {
            if waiting.len() == MAX_LIFETIMES {
                return Err(Error::other(format!("a table of lifetimes may have at most {MAX_LIFETIMES} rows")));
            }
            waiting.push(lifetime);
        }
        waiting.sort_unstable_by_key(|&lifetime| Reverse(lifetime));
        Ok(Self { is_log, rows, waiting, live: BinaryHeap::new() })
    }

    /// Whether the input ended in the middle of a row, which was left out.
    pub fn is_cut_off(&self) -> bool {
        self.rows.is_cut_off
    }
}

impl<R: Read> Iterator for Reader<R> {
    type Item = Result<TraceEvent>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_log {
            return self.rows.next(event).transpose();
        }
        // On a tie, frees come first.
        if let Some(&Reverse((upper, line))) = self.live.peek()
            && self.waiting.last().is_none_or(|&(lower, ..)| upper <= lower)
        {
            self.live.pop();
            return Some(Ok(TraceEvent { line, micros: None, action: Action::Free { pointer: line } }));
        }
        let (_, line, upper, size) = self.waiting.pop()?;
        self.live.push(Reverse((upper, line)));
        Some(Ok(TraceEvent { line, micros: None, action: Action::Allocate { pointer: line, size, stream: 0 } }))
    }
}

fn lifetime<R: Read>(row: &Rows<R>) -> Result<(u64, u64, u64, u64)> {
    let (lower, upper) = (number(row, "lower")?, number(row, "upper")?);
    row.value("upper", "at or after the block's start", |_| (upper >= lower).then_some(()))?;
    Ok((lower, row.line, upper, number(row, "Size")?))
}

fn event<R: Read>(row: &Rows<R>) -> Result<TraceEvent> {
    // One version of RMM's guide shows `deallocate`.
    const VERBS: [&str; 4] = ["allocate", "free", "deallocate", "allocate failure"];
    let verb = |text: &str| VERBS.into_iter().find(|verb| verb.eq_ignore_ascii_case(text));
    let stream = if row.cell("Stream").is_some_and(|cell| !cell.is_empty()) { handle(row, "Stream")? } else { 0 };
    let action = match row.value("Action", "allocate, free or allocate failure", verb)? {
        "allocate" => Action::Allocate { pointer: handle(row, "Pointer")?, size: number(row, "Size")?, stream },
        "allocate failure" => Action::FailedAllocation,
        _ => Action::Free { pointer: handle(row, "Pointer")? },
    };
    Ok(TraceEvent { line: row.line, micros: row.cell("Time").and_then(time_of_day), action })
}

/// `1.024` and `1.5E+09` could each be more than one number, so no formatting is read but a data frame's `512.0`.
fn number<R: Read>(row: &Rows<R>, column: &str) -> Result<u64> {
    let expected = "a whole number in plain digits, without separators or an exponent";
    row.value(column, expected, |text| text.strip_suffix(".0").unwrap_or(text).parse().ok())
}

/// A pointer or a stream. glibc prints a null pointer as `(nil)`.
fn handle<R: Read>(row: &Rows<R>, column: &str) -> Result<u64> {
    row.value(column, "a 64-bit hexadecimal number", |text| match text {
        "(nil)" => Some(0),
        _ => u64::from_str_radix(text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text), 16).ok(),
    })
}

/// Reads `HH:MM:SS.ffffff`. Older RMM puts a colon before the fraction.
fn time_of_day(cell: &[u8]) -> Option<u64> {
    let text = str::from_utf8(cell).ok()?;
    let digits = |from, to| text.get(from..to)?.parse::<u64>().ok();
    let end = text.len().min(15);
    let micros = digits(9, end).map_or(0, |fraction| fraction * 10u64.pow(15 - end as u32));
    Some(((digits(0, 2)? * 60 + digits(3, 5)?) * 60 + digits(6, 8)?) * 1_000_000 + micros)
}
