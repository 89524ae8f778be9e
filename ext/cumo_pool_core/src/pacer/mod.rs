//! Deciding when Ruby collects. It reads no clock and calls nothing.
//!
//! A collection costs time and garbage costs memory. With an allowance of `a` bytes between collections that each
//! take `cost`, a program that allocates at `rate` spends `rate * cost / a` of its time collecting. At a fixed
//! [`PRICE`] of time in bytes, the sum of the two is least for `a = sqrt(PRICE * rate * cost)`. That rule is
//! MemBalancer's (Kirisame, Shenoy and Panchekha, 2022). The cost includes the major collections that find arrays which
//! died old, since a larger allowance lets them die young. It leaves out what a wait for the card hides.
//!
//! Finalizers free the blocks a little after a collection, so its result is judged at the next allocation. A major
//! collection follows a minor one that left more than major ones have lately, by an eighth and a few blocks.

mod gauge;
#[cfg(test)]
mod tests;

pub use gauge::Gauge;

use crate::base::size::{GIB, MIB};
use std::time::Duration;

/// What doubling the run time is worth in bytes, so a hundredth of it is worth 123 MiB.
const PRICE: u64 = 12 * GIB;

/// The least allowance. Ruby by itself collects about this often, so less would save memory that nobody expects back.
pub const LEAST: u64 = 32 * MIB;

/// The most on a small heap. Cumo's tests want 1 GiB of garbage to grow the pool by under 256 MiB.
pub const SMALL_HEAP_CEILING: u64 = 208 * MIB;

/// A collection's cost goes by the live objects, so over this many the ceiling grows in proportion.
pub const SMALL_HEAP_OBJECTS: u64 = 310_000;

/// About so many temporaries of one expression are in use at once. With fewer between two collections they grow old.
const TEMPORARIES: u64 = 5;

/// One such part is the old garbage that may build up beside the live bytes, and the weight of the latest collection
/// in an average. It is also the highest ceiling, as a part of the price. Two are what young garbage gets of the room under the limit.
const PARTS: u64 = 8;

/// With less room than this, running out is the cheaper signal to collect.
pub const MIN_ALLOWANCE: u64 = 2 * LEAST / PARTS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collection {
    Minor,
    Major,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Collect(Collection),
    /// Call [`Gauge::arm`] with this allowance.
    Arm(u64),
}

/// The state of things when the gauge is due, or a collection begins.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reading {
    pub level: i64,
    /// See [`Gauge::risen`].
    pub risen: u64,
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
    /// The objects that survived Ruby's latest collection.
    pub objects: u64,
    /// Finalizers have yet to run.
    pub finalizing: bool,
}

#[derive(Debug, Clone, Copy, Default)]
enum Phase {
    /// The allowance has to be worked out.
    #[default]
    Unarmed,
    /// Since this time.
    Armed(Duration),
    /// A collection began at this level, and took so long.
    Collected(Collection, i64, Duration),
}

#[derive(Debug, Default)]
pub struct Pacer {
    phase: Phase,
    granted: u64,
    /// Bytes a second between the latest two collections. One pause only halves it.
    rate: f64,
    /// Average seconds for each minor collection: its own, and those of the major ones that it led to.
    minor_cost: f64,
    major_cost: f64,
    /// What a minor collection takes at best. It starts low and rises slowly, as a program's first ones age its heap.
    least_cost: f64,
    /// The bytes that minor collections have come for since the last major one.
    since_major: u64,
    /// What the ceiling has been lifted to, because much data died old.
    lifted: u64,
    /// The lowest level after a collection since the last major one: what is known to live.
    live: u64,
    /// The most that recent major collections have left. A program that needed that much will again.
    high: u64,
    /// The largest of the blocks that have lately made the gauge due.
    block: u64,
    majors: u64,
    between_waits: Option<u64>,
    /// The sum of the latest allowances, for as long as the limit has cut a large heap's to less than the least.
    granted_near_limit: u64,
}

impl Pacer {
    pub fn decide(&mut self, reading: Reading) -> Decision {
        match self.phase {
            Phase::Unarmed => self.arm(&reading),
            Phase::Armed(_) => Decision::Collect(Collection::Minor),
            Phase::Collected(_, before, _) if reading.finalizing && reading.level < before + self.granted as i64 => {
                Decision::Arm(0)
            }
            Phase::Collected(collection, before, cost) => {
                let level = reading.level.max(0) as u64;
                let saw_major = std::mem::replace(&mut self.majors, reading.majors) != reading.majors;
                if collection == Collection::Major {
                    self.note_old_garbage(before.saturating_sub(reading.level).max(0) as u64, cost);
                }
                if saw_major || collection == Collection::Major {
                    (self.live, self.high) = (level, level.max(self.high - self.high / PARTS));
                } else if self.left_too_much(level, &reading) {
                    return Decision::Collect(Collection::Major);
                }
                self.arm(&reading)
            }
        }
    }

    /// The rule.
    fn worth(&self, cost: f64) -> u64 {
        ((PRICE as f64 * self.rate * cost).sqrt() as u64).max(LEAST)
    }

    fn ceiling(&self, reading: &Reading) -> u64 {
        let by_heap = reading.objects.saturating_mul(SMALL_HEAP_CEILING) / SMALL_HEAP_OBJECTS;
        let by_blocks = self.block.saturating_mul(TEMPORARIES);
        by_heap.max(by_blocks).clamp(SMALL_HEAP_CEILING, PRICE / PARTS).max(self.lifted)
    }

    /// The pool has to place garbage loosely to reuse segments, so it gets only a quarter of the room. The larger the
    /// heap, the more a collection costs beside a driver call, so a large one gets up to three.
    fn fitting(reading: &Reading) -> u64 {
        reading.room / PARTS * (2 * (reading.objects / SMALL_HEAP_OBJECTS)).clamp(2, PARTS - 2)
    }

    fn arm(&mut self, reading: &Reading) -> Decision {
        let wanted = self.worth(self.minor_cost + self.major_cost).min(self.ceiling(reading));
        let wanted = reading.garbage_limit.into_iter().chain(self.between_waits.take()).fold(wanted, u64::min);
        self.granted = wanted.min(Self::fitting(reading).max(MIN_ALLOWANCE));
        let is_near_limit = self.granted < wanted.min(LEAST) && reading.objects > SMALL_HEAP_OBJECTS;
        self.granted_near_limit = if is_near_limit { self.granted_near_limit + self.granted } else { 0 };
        self.phase = Phase::Armed(reading.time);
        Decision::Arm(self.granted)
    }

    /// A major collection that only finds the live data grown would have come at any allowance. One that finds a
    /// part of all that was allocated doubles the ceiling, up to the live bytes.
    fn note_old_garbage(&mut self, freed: u64, cost: Duration) {
        let allocated = std::mem::take(&mut self.since_major);
        if freed > LEAST {
            self.major_cost += cost.as_secs_f64() / PARTS as f64;
        }
        let lifted =
            if freed > LEAST.max(allocated / PARTS) { 2 * self.granted } else { self.lifted - self.lifted / PARTS };
        self.lifted = lifted.min(self.high);
    }

    /// What a minor collection leaves above the live bytes is new live data or old garbage, and only a major one can
    /// tell. It is not worth one to look among as little as a small heap's garbage.
    fn left_too_much(&mut self, level: u64, reading: &Reading) -> bool {
        self.live = self.live.min(level);
        let most = self.ceiling(reading).min(Self::fitting(reading).max(LEAST));
        let least = most.min(SMALL_HEAP_CEILING).min(reading.garbage_limit.unwrap_or(u64::MAX));
        // A major collection makes the temporaries in use grow old. Allow for them, or each would cause another.
        let slack = self.block.saturating_mul(TEMPORARIES).min(self.high).clamp(LEAST.min(least), most);
        let bar = (self.high + (self.high + self.granted) / PARTS + slack).max(least);
        level > bar || level - self.live > reading.room.max(self.granted)
    }

    /// Notes a collection that began at `start`. Arm the gauge with zero afterwards.
    pub fn collected(&mut self, collection: Collection, start: &Reading, cost: Duration) {
        if let (Collection::Minor, Phase::Armed(since)) = (collection, self.phase) {
            let weight = if self.minor_cost == 0.0 { 1.0 } else { 1.0 / PARTS as f64 };
            let seconds = start.time.saturating_sub(since).as_secs_f64().max(f64::EPSILON);
            self.rate = (start.risen as f64 / seconds).max(self.rate / 2.0);
            self.since_major += start.risen;
            let raised = if self.least_cost == 0.0 { cost.as_secs_f64() } else { self.least_cost * (PARTS + 1) as f64 };
            self.least_cost = cost.as_secs_f64().min(raised / PARTS as f64);
            self.minor_cost += (cost.as_secs_f64() - self.minor_cost) * weight;
            self.major_cost -= self.major_cost * weight;
            self.block = start.block.max(self.block / 2);
        }
        self.phase = Phase::Collected(collection, start.level, cost);
    }

    /// Whether to collect before a wait for the card that is expected to take so long.
    pub fn is_worth_hiding(&self, risen: u64, wait: Duration) -> bool {
        risen >= self.worth((self.least_cost - wait.as_secs_f64()).max(0.0) + self.major_cost)
    }

    /// Notes that the latest collection came in a wait, after the gauge had risen so far. The next wait is likely to
    /// come as soon, so the allowance need be little more.
    pub fn hidden(&mut self, risen: u64) {
        self.between_waits = Some(risen + risen / PARTS);
    }

    /// Whether the limit keeps forcing collections of a large heap: the program has gone through as much as it holds
    /// that way, so it is not just passing its peak.
    pub fn is_slowed_by_limit(&self) -> bool {
        self.granted_near_limit > self.high.max(LEAST)
    }

    /// Has the allowance worked out again. Arm the gauge with zero afterwards.
    pub fn reconsider(&mut self) {
        self.phase = Phase::Unarmed;
    }
}
