//! Turns a table of lifetimes into events. Its rows come in any order, so all are held in memory.

use super::header::Column;
use super::rows::Rows;
use super::{Action, TraceError, TraceEvent};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Read;

struct Lifetime {
    lower: u64,
    upper: u64,
    size: u64,
    line: u64,
}

/// A block's line stands in for its pointer, so ids may be any text and may repeat.
pub(super) struct Lifetimes {
    /// The last to start comes first.
    waiting: Vec<Lifetime>,
    /// `(upper, line)` of each live block.
    live: BinaryHeap<Reverse<(u64, u64)>>,
}

impl Lifetimes {
    pub fn read<R: Read>(rows: &mut Rows<R>) -> Result<Self, TraceError> {
        let mut waiting = Vec::new();
        while let Some(lifetime) = rows.next(parse)? {
            waiting.push(lifetime);
        }
        waiting.sort_unstable_by_key(|lifetime| Reverse((lifetime.lower, lifetime.line)));
        Ok(Self { waiting, live: BinaryHeap::new() })
    }
}

impl Iterator for Lifetimes {
    type Item = TraceEvent;

    /// On a tie, frees come first.
    fn next(&mut self) -> Option<TraceEvent> {
        let event = |line, action| TraceEvent { line, micros: None, action };
        if let Some(&Reverse((upper, line))) = self.live.peek()
            && self.waiting.last().is_none_or(|next| upper <= next.lower)
        {
            self.live.pop();
            return Some(event(line, Action::Free { pointer: line }));
        }
        let Lifetime { upper, size, line, .. } = self.waiting.pop()?;
        self.live.push(Reverse((upper, line)));
        Some(event(line, Action::Allocate { pointer: line, size, stream: 0 }))
    }
}

fn parse<R: Read>(row: &Rows<R>) -> Result<Lifetime, TraceError> {
    let (lower, upper) = (row.number(Column::Lower)?, row.number(Column::Upper)?);
    let size = row.number(Column::Size)?;
    if upper < lower {
        return Err(row.fault(Column::Upper, format!("the block ends at {upper}, before it starts at {lower}")));
    }
    Ok(Lifetime { lower, upper, size, line: row.line() })
}
