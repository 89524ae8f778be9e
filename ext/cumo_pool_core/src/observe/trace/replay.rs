//! Runs a trace through the real pool, on a card that exists only as addresses.

use super::{Action, Reader, TraceEvent};
use crate::allocator::{Allocator, Request};
use crate::base::{Error, Kind, Owner, Result, StreamHandle};
use crate::observe::profile::Recording;
use crate::pool::{Pool, PoolOptions};
use crate::source::SimulatedSource;
use rustc_hash::FxHashSet;
use std::io::{self, Read};
use std::sync::Arc;

/// The pool looks at every stream's arena when it grows, so a bound on streams keeps the replay linear.
const MAX_STREAMS: usize = 1024;

/// A live block takes up to about 300 bytes of the host's memory.
const MAX_LIVE_BLOCKS: usize = 1 << 20;

const DAY_MICROS: u64 = 24 * 60 * 60 * 1_000_000;

#[derive(Default)]
pub struct Replay {
    pub is_log: bool,
    pub recording: Recording,
    pub frees: u64,
    /// Times that a live pointer was allocated again. Its old block is taken to have been freed.
    pub missing_frees: u64,
    /// Frees of pointers that the log never allocated, as when it starts mid-run.
    pub unmatched_frees: u64,
    pub failed_allocations: u64,
    pub is_cut_off: bool,
    /// The line and the size of the first request that did not fit. The replay stopped there.
    pub misfit: Option<(u64, u64)>,
    time_of_day: Option<u64>,
}

/// Replays `input` on a card of `limit` bytes, and gives the pool as that leaves it.
pub fn replay(input: impl Read, limit: Option<u64>) -> io::Result<(Replay, Arc<Pool>)> {
    let card = SimulatedSource::with_capacity(Kind::Managed, limit.unwrap_or(u64::MAX));
    let pools = [Arc::new(Pool::new(Arc::new(card), PoolOptions::default()).map_err(io::Error::other)?)];
    let (mut reader, mut streams) = (Reader::new(input)?, FxHashSet::default());
    let mut replay = Replay { is_log: reader.is_log, ..Replay::default() };
    while replay.misfit.is_none()
        && let Some(event) = reader.next().transpose()?
    {
        let refusal = |problem| io::Error::other(format!("line {}: {problem}", event.line));
        if matches!(event.action, Action::Allocate { stream, .. } if streams.insert(stream))
            && streams.len() > MAX_STREAMS
        {
            return Err(refusal(format!("a trace may use at most {MAX_STREAMS} streams")));
        }
        replay.play(event, &pools).map_err(|error| refusal(error.to_string()))?;
        if replay.recording.ledger.live().len() > MAX_LIVE_BLOCKS {
            return Err(refusal(format!("a trace may have at most {MAX_LIVE_BLOCKS} blocks live at once")));
        }
    }
    replay.is_cut_off = reader.is_cut_off();
    replay.recording.leave_peak(&pools);
    Ok((replay, pools[0].clone()))
}

impl Replay {
    fn play(&mut self, TraceEvent { line, micros, action }: TraceEvent, pools: &[Arc<Pool>; 1]) -> Result<()> {
        match action {
            Action::Allocate { pointer: 0, size: 0, .. } => self.recording.ledger.count(0, 0),
            Action::Allocate { pointer, size, stream } => {
                self.missing_frees += u64::from(self.free(pointer, pools)?);
                match pools[0].allocate(Request::new(size, Owner::Native).on(StreamHandle(stream as usize))) {
                    Err(Error::OutOfMemory(_)) => self.misfit = Some((line, size)),
                    block => self.recording.ledger.allocate(pointer, block?.address, size, 0),
                }
            }
            // Freeing a null pointer does nothing, and is no sign of a missing allocation.
            Action::Free { pointer } if self.free(pointer, pools)? || pointer == 0 => self.frees += 1,
            Action::Free { .. } => self.unmatched_frees += 1,
            Action::FailedAllocation => self.failed_allocations += 1,
        }
        let micros = self.recording.timeline.latest.micros.saturating_add(self.time_since_last_row(micros));
        self.recording.timeline.record(micros, self.recording.ledger.used_bytes, pools[0].reserved());
        Ok(())
    }

    /// Says whether `pointer` was live.
    fn free(&mut self, pointer: u64, pools: &[Arc<Pool>; 1]) -> Result<bool> {
        match self.recording.free(pointer, true, pools) {
            Some(block) if block.requested > 0 => pools[0].free(block.address, Owner::Native).map(|_| true),
            block => Ok(block.is_some()),
        }
    }

    /// Time runs on through midnight. Threads log a little out of order, and a step back is not most of a day.
    fn time_since_last_row(&mut self, time_of_day: Option<u64>) -> u64 {
        let Some(now) = time_of_day.map(|micros| micros % DAY_MICROS) else { return 0 };
        let step = (now + DAY_MICROS - self.time_of_day.unwrap_or(now)) % DAY_MICROS;
        if step >= DAY_MICROS / 2 {
            return 0;
        }
        self.time_of_day = Some(now);
        step
    }
}
