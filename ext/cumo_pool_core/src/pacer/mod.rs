//! Deciding when Ruby collects. It reads no clock and calls nothing.
//!
//! The [`Gauge`] is due when Ruby's blocks have risen by an allowance over their lowest
//! level. The [`Pacer`] answers with a minor collection. Finalizers free the blocks a
//! little later, so it judges the result at the next allocation, and only then asks
//! for a major one.

mod allowance;
mod gauge;
#[cfg(test)]
mod tests;

pub use gauge::Gauge;

use crate::base::size::MIB;
use allowance::{Allowance, LEAST_WANTED};
use std::time::Duration;

/// With less room than this, running out is the cheaper signal to collect.
pub const MIN_ALLOWANCE: u64 = 8 * MIB;

/// Old garbage may reach an eighth of the live bytes, and at least this much, before a major collection.
const OLD_GARBAGE_DIVISOR: u64 = 8;
const MIN_OLD_GARBAGE: u64 = 64 * MIB;

/// A major collection makes the temporaries in use grow old. Unless this many may lie dead, it brings the next.
const OLD_TEMPORARIES: u64 = 6;

/// Data that dies old does not raise the level. So where much is held, a major collection comes after this
/// long anyway, or after a hundred times the last one's cost.
const MAJOR_INTERVAL: Duration = Duration::from_secs(10);
const RUN_PER_MAJOR: u32 = 100;
const MUCH_HELD: u64 = 256 * MIB;

/// So many collections in a row, of a heap this large, with less room than the least allowance, deserve a warning.
const SQUEEZED_COLLECTIONS: u32 = 16;
const LARGE_HEAP_SLOTS: u64 = 500_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collection {
    Minor,
    Major,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Collect(Collection),
    /// Arm the gauge with this allowance.
    Wait(u64),
}

/// The state of things when the gauge is due, or a collection begins.
#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub level: i64,
    /// The size of the latest block. Large blocks are the likeliest to make the gauge due.
    pub block: u64,
    /// On any steady clock.
    pub time: Duration,
    /// Bytes that can still be handed out under the limit.
    pub room: u64,
    /// The user's cap on the allowance.
    pub garbage_limit: Option<u64>,
    /// Ruby's count of major collections, whoever asked for them.
    pub majors: u64,
    /// The size of Ruby's heap, all of which a minor collection sweeps, where Ruby tells it.
    pub slots: Option<u64>,
    /// Finalizers have yet to run.
    pub finalizing: bool,
}

#[derive(Debug, Clone, Copy, Default)]
enum Phase {
    /// The allowance has to be worked out.
    #[default]
    Unarmed,
    /// Since this level and time.
    Armed(i64, Duration),
    /// A collection began at this level.
    Collected(Collection, i64),
}

#[derive(Debug, Default)]
pub struct Pacer {
    phase: Phase,
    allowance: Allowance,
    granted: u64,
    /// The lowest level after a collection since the last major one: what is known to live.
    live: u64,
    /// The most that recent major collections have left. A program that needed that much will again.
    high: u64,
    /// The largest of the blocks that have lately made the gauge due.
    block: u64,
    majors: u64,
    next_major: Option<Duration>,
    squeezed: u32,
}

fn above(high: i64, low: i64) -> u64 {
    high.saturating_sub(low).max(0) as u64
}

impl Pacer {
    pub fn decide(&mut self, reading: Reading) -> Decision {
        let level = above(reading.level, 0);
        match self.phase {
            Phase::Armed(..) => {
                self.block = reading.block.max(self.block / 2);
                return Decision::Collect(Collection::Minor);
            }
            Phase::Unarmed => {}
            Phase::Collected(_, before) if reading.finalizing && reading.level < before + self.granted as i64 => {
                return Decision::Wait(0);
            }
            Phase::Collected(collection, _) => {
                let saw_major = std::mem::replace(&mut self.majors, reading.majors) != reading.majors;
                if saw_major || collection == Collection::Major {
                    (self.live, self.high) = (level, level.max(self.high - self.high / OLD_GARBAGE_DIVISOR));
                } else {
                    self.live = self.live.min(level);
                    if self.needs_major(level, &reading) {
                        return Decision::Collect(Collection::Major);
                    }
                }
            }
        }
        // The last quarter of the room is for blocks that do not pack perfectly.
        let fitting = self.allowance.wanted().min(reading.room / 4 * 3).max(MIN_ALLOWANCE);
        let is_squeezed = fitting < LEAST_WANTED && reading.slots.is_some_and(|slots| slots >= LARGE_HEAP_SLOTS);
        self.squeezed = if is_squeezed { self.squeezed.saturating_add(1) } else { 0 };
        self.granted = fitting.min(reading.garbage_limit.unwrap_or(u64::MAX));
        self.phase = Phase::Armed(reading.level, reading.time);
        Decision::Wait(self.granted)
    }

    /// What minor collections leave above the live bytes is new live data or old garbage, and only a major
    /// one can tell. The bar rises with the live bytes, so a growing program pays for a logarithmic number.
    fn needs_major(&mut self, level: u64, reading: &Reading) -> bool {
        let temporaries = (self.block * OLD_TEMPORARIES).min(self.high);
        let slack = (self.granted / 4).max(MIN_OLD_GARBAGE).max(temporaries);
        let bar = self.high + self.high / OLD_GARBAGE_DIVISOR + slack;
        let crowds_the_limit = level - self.live > reading.room.max(self.granted / 2);
        let is_overdue = reading.time >= *self.next_major.get_or_insert(reading.time + MAJOR_INTERVAL);
        level > bar || crowds_the_limit || (is_overdue && level > MUCH_HELD)
    }

    /// Notes a collection that began at `start`. Arm the gauge with zero afterwards.
    pub fn collected(&mut self, collection: Collection, start: &Reading, cost: Duration) {
        match (collection, self.phase) {
            (Collection::Major, _) => self.next_major = Some(start.time + MAJOR_INTERVAL.max(cost * RUN_PER_MAJOR)),
            (Collection::Minor, Phase::Armed(level, time)) => {
                let bytes = above(start.level, level).max(self.granted);
                self.allowance.observe(cost, start.slots, bytes, self.block, start.time.saturating_sub(time));
            }
            _ => {}
        }
        self.phase = Phase::Collected(collection, start.level);
    }

    /// Whether the limit has been forcing costly collections for a while.
    pub fn is_squeezed(&self) -> bool {
        self.squeezed >= SQUEEZED_COLLECTIONS
    }

    /// Has the allowance worked out again. Arm the gauge with zero afterwards.
    pub fn reconsider(&mut self) {
        self.phase = Phase::Unarmed;
    }
}
