//! Deciding when Ruby collects. It reads no clock and calls nothing.
//!
//! The [`Gauge`] is due when Ruby's blocks have risen by an allowance over their lowest
//! level. The [`Pacer`] answers with a minor collection. Finalizers free the blocks a
//! little later, so it judges the result at the next allocation, and only then asks
//! for a major one.

use crate::base::size::MIB;
use crate::base::sync::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Cumo's tests want 1 GiB of garbage to grow the pool by under 256 MiB.
const BASE_ALLOWANCE: u64 = 224 * MIB;

/// A minor collection that takes longer than this is slow because of the heap, not noise.
const CHEAP_COLLECTION: Duration = Duration::from_millis(2);

/// Each extra millisecond of collection earns this much allowance, which keeps the GC near a tenth of the run.
const ALLOWANCE_PER_MILLISECOND: u64 = 384 * MIB;

/// The first collections of any process are slow, and so is a busy machine. So the size of
/// Ruby's heap must bear the time out: a quarter of a million slots earn nothing.
const ALLOWANCE_PER_SLOT: u64 = 768;
const MAX_ALLOWANCE: u64 = 1536 * MIB;

/// With less room than this, running out is the cheaper signal to collect.
pub const MIN_ALLOWANCE: u64 = 8 * MIB;

/// A minor collection has failed if it returns under an eighth of the allowance.
const FAILURE_DIVISOR: u64 = 8;

/// The bytes that Ruby's objects hold, and the level at which a decision is due.
///
/// Updates are plain loads and stores, a few nanoseconds cheaper than locked ones.
/// Ractors can lose one, which only shifts a collection: all decisions use differences.
#[derive(Default)]
#[repr(align(128))]
pub struct Gauge {
    level: AtomicI64,
    alarm: AtomicI64,
    allowance: AtomicI64,
}

impl Gauge {
    #[inline]
    pub fn rise(&self, size: u64) {
        self.level.store(self.level().wrapping_add_unsigned(size), Relaxed);
    }

    #[inline]
    pub fn fall(&self, size: u64) {
        let level = self.level().wrapping_sub_unsigned(size);
        self.level.store(level, Relaxed);
        self.alarm.store(self.alarm.load(Relaxed).min(level + self.allowance.load(Relaxed)), Relaxed);
    }

    #[inline]
    pub fn level(&self) -> i64 {
        self.level.load(Relaxed)
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.level() > self.alarm.load(Relaxed)
    }

    /// Makes it due once the level is over `allowance` above its lowest from now on.
    pub fn arm(&self, allowance: u64) {
        self.allowance.store(allowance as i64, Relaxed);
        self.alarm.store(self.level() + allowance as i64, Relaxed);
    }
}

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

/// The state of things when the gauge is due.
#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub level: i64,
    /// Bytes that can still be handed out under the limit.
    pub room: u64,
    /// Ruby's count of major collections, whoever asked for them.
    pub majors: u64,
    /// The size of Ruby's heap, all of which a minor collection sweeps.
    pub slots: u64,
    /// Finalizers have yet to run.
    pub finalizing: bool,
}

#[derive(Debug, Clone, Copy, Default)]
enum Phase {
    /// The allowance has to be worked out.
    #[default]
    Unarmed,
    Armed,
    /// A collection began at this level.
    Collected(Collection, i64),
}

#[derive(Debug, Default)]
pub struct Pacer {
    phase: Phase,
    allowance: u64,
    /// The last two minor collections. The cheaper counts, so one hiccup widens nothing.
    costs: [Duration; 2],
    /// The lowest level after a collection since the last major one: what is known to live.
    floor: i64,
    majors: u64,
}

fn above(high: i64, low: i64) -> u64 {
    high.saturating_sub(low).max(0) as u64
}

impl Pacer {
    pub fn decide(&mut self, reading: Reading) -> Decision {
        match self.phase {
            Phase::Armed => return Decision::Collect(Collection::Minor),
            Phase::Unarmed => {}
            Phase::Collected(_, before) if reading.finalizing && reading.level < before + self.allowance as i64 => {
                return Decision::Wait(0);
            }
            Phase::Collected(collection, before) => {
                let saw_major = std::mem::replace(&mut self.majors, reading.majors) != reading.majors;
                self.floor = if saw_major || collection == Collection::Major {
                    reading.level
                } else {
                    self.floor.min(reading.level)
                };
                if self.needs_major(before, reading) {
                    return Decision::Collect(Collection::Major);
                }
            }
        }
        let slowness = self.costs[0].min(self.costs[1]).saturating_sub(CHEAP_COLLECTION);
        let by_time = BASE_ALLOWANCE + slowness.as_micros() as u64 * (ALLOWANCE_PER_MILLISECOND / 1000);
        let wanted = by_time.min(reading.slots * ALLOWANCE_PER_SLOT).max(BASE_ALLOWANCE);
        // The last quarter of the room is for blocks that do not pack perfectly.
        self.allowance = wanted.min(MAX_ALLOWANCE).min(reading.room / 4 * 3).max(MIN_ALLOWANCE);
        self.phase = Phase::Armed;
        Decision::Wait(self.allowance)
    }

    /// What minor collections leave above the floor is new live data or old garbage, and
    /// only a major one can tell. The bar rises with the floor, so a growing program
    /// pays for a logarithmic number of them.
    fn needs_major(&self, before: i64, reading: Reading) -> bool {
        let (left, floor) = (above(reading.level, self.floor), above(self.floor, 0));
        if above(before, reading.level) < self.allowance / FAILURE_DIVISOR {
            left > (floor / 2).min(reading.room).max(self.allowance / 2)
        } else {
            left > floor.max(self.allowance).max(BASE_ALLOWANCE)
        }
    }

    /// Notes a collection that began at `level`. Arm the gauge with zero afterwards.
    pub fn collected(&mut self, collection: Collection, level: i64, cost: Duration) {
        if collection == Collection::Minor {
            self.costs = [self.costs[1], cost];
        }
        self.phase = Phase::Collected(collection, level);
    }

    /// Has the allowance worked out again. Arm the gauge with zero afterwards.
    pub fn reconsider(&mut self) {
        self.phase = Phase::Unarmed;
    }
}

#[cfg(test)]
mod tests;
