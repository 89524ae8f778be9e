//! Runs a trace through the real pool, on a card that exists only as addresses.

use super::{Action, Format, Reader, TraceError, TraceEvent};
use crate::allocator::{Allocator, Request};
use crate::base::{Error, Kind, Owner, Result, StreamHandle};
use crate::observe::profile::{Allocation, Extent, Recording, SegmentMap};
use crate::pool::{Pool, PoolOptions, Stats};
use crate::source::SimulatedSource;
use std::io::Read;
use std::slice;
use std::sync::Arc;

const DAY_MICROS: u64 = 24 * 60 * 60 * 1_000_000;

/// Rows that had no effect on the pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    /// Of pointers that the log never allocated, as when it starts mid-run.
    pub unmatched_frees: u64,
    pub failed_allocations: u64,
    pub cut_off_rows: u64,
}

/// The first request that did not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misfit {
    pub line: u64,
    pub requested: u64,
    pub live: u64,
    pub reserved: u64,
}

pub struct Replay {
    pub format: Format,
    pub recording: Recording,
    pub map: SegmentMap,
    pub stats: Stats,
    pub frees: u64,
    /// Times that a live pointer was allocated again. Its old block is taken to have been freed.
    pub missing_frees: u64,
    pub skipped: Skipped,
    /// If there is one, the replay stopped there.
    pub misfit: Option<Misfit>,
}

/// Replays `input` on a card of `limit` bytes. For a log, memory follows the live blocks.
pub fn replay(input: impl Read, limit: Option<u64>) -> Result<Replay, TraceError> {
    let mut reader = Reader::new(input)?;
    let mut player = Player::new(reader.format(), limit).map_err(|error| failure(0, &error))?;
    for event in &mut reader {
        let event = event?;
        player.play(event).map_err(|error| failure(event.line, &error))?;
        if player.result.misfit.is_some() {
            break;
        }
    }
    let Player { pool, mut result, .. } = player;
    result.skipped.cut_off_rows = reader.cut_off().into();
    result.map = result.recording.map(slice::from_ref(&pool));
    result.stats = pool.stats();
    Ok(result)
}

fn failure(line: u64, error: &Error) -> TraceError {
    TraceError::Pool { line, message: error.to_string() }
}

struct Player {
    pool: Arc<Pool>,
    used: u64,
    clock: Clock,
    result: Replay,
}

impl Player {
    fn new(format: Format, limit: Option<u64>) -> Result<Self> {
        let card = SimulatedSource::with_capacity(Kind::Managed, limit.unwrap_or(u64::MAX));
        let result = Replay {
            format,
            recording: Recording::default(),
            map: SegmentMap::default(),
            stats: Stats::default(),
            frees: 0,
            missing_frees: 0,
            skipped: Skipped::default(),
            misfit: None,
        };
        let pool = Arc::new(Pool::new(Arc::new(card), PoolOptions::default())?);
        Ok(Self { pool, used: 0, clock: Clock::default(), result })
    }

    #[inline]
    fn play(&mut self, event: TraceEvent) -> Result<()> {
        match event.action {
            Action::Allocate { pointer: 0, size: 0, .. } => self.result.recording.ledger.count(0, 0),
            Action::Allocate { pointer, size, stream } => {
                self.result.missing_frees += u64::from(self.free(pointer)?);
                self.allocate(event.line, pointer, size, stream)?;
            }
            // Freeing a null pointer does nothing, and is no sign of a missing allocation.
            Action::Free { pointer } if self.free(pointer)? || pointer == 0 => self.result.frees += 1,
            Action::Free { .. } => self.result.skipped.unmatched_frees += 1,
            Action::Failure => self.result.skipped.failed_allocations += 1,
        }
        self.result.recording.timeline.record(self.clock.read(event.micros), self.used, self.pool.reserved());
        Ok(())
    }

    #[inline]
    fn allocate(&mut self, line: u64, pointer: u64, requested: u64, stream: u64) -> Result<()> {
        let request = Request::new(requested, Owner::Native).on(StreamHandle(stream as usize));
        match self.pool.allocate(request) {
            Ok(block) => {
                self.used += block.size;
                let block = Extent { address: block.address, size: block.size };
                self.result.recording.allocate(pointer, Allocation { block, requested, site: 0, stack: 0, birth: 0 });
            }
            Err(Error::OutOfMemory(_)) => {
                let live = self.result.recording.ledger.live_bytes();
                self.result.misfit = Some(Misfit { line, requested, live, reserved: self.pool.reserved() });
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Says whether `pointer` was live.
    #[inline]
    fn free(&mut self, pointer: u64) -> Result<bool> {
        let Some(Allocation { block, .. }) = self.result.recording.free(pointer, true, slice::from_ref(&self.pool))
        else {
            return Ok(false);
        };
        if block.size > 0 {
            self.used -= self.pool.free(block.address, Owner::Native)?;
        }
        Ok(true)
    }
}

/// Turns times of day into time since the first row, across any number of midnights.
#[derive(Default)]
struct Clock {
    latest: Option<u64>,
    elapsed: u64,
}

impl Clock {
    #[inline]
    fn read(&mut self, time_of_day: Option<u64>) -> u64 {
        if let Some(now) = time_of_day.map(|micros| micros % DAY_MICROS) {
            let step = (now + DAY_MICROS - self.latest.unwrap_or(now)) % DAY_MICROS;
            // Threads log a little out of order, and a step back must not read as most of a day.
            if step < DAY_MICROS / 2 {
                self.latest = Some(now);
                self.elapsed = self.elapsed.saturating_add(step);
            }
        }
        self.elapsed
    }
}
