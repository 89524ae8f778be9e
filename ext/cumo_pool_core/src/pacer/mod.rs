//! Deciding when Ruby collects. It reads no clock and calls nothing.
//!
//! 1. A minor collection comes when the [`Gauge`] has risen over its lowest level by the allowance, plus what open
//!    scopes will free. Near the limit the allowance is a part of the room that is left.
//! 2. Finalizers free the blocks a little later, so the result is judged at the next allocation. A major collection
//!    follows if the minor one left too much: more than major ones have lately, by an eighth and a few temporaries.
//! 3. Data that dies old raises no level. So where much is held, a major collection also comes by the clock.
//!
//! So live data and garbage together stay under 9/8 of the most that was lately live, plus 17/8 of the allowance's
//! ceiling, plus the three blocks that are taken while a collection is decided.

mod allowance;
mod gauge;
#[cfg(test)]
mod tests;

pub use gauge::Gauge;

use crate::base::size::MIB;
use allowance::{Allowance, LEAST_WANTED, RUN_PER_COLLECTION, SMALL_HEAP_CEILING};
use std::time::Duration;

/// With less room than this, running out is the cheaper signal to collect.
pub const MIN_ALLOWANCE: u64 = 8 * MIB;

/// Old garbage may reach this part of the live bytes, so a growing program pays for few major collections.
const OLD_GARBAGE_DIVISOR: u64 = 8;

/// The time between two major collections by the clock, unless that would make them too much of the run.
pub const MAJOR_INTERVAL: Duration = Duration::from_secs(10);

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
    /// Call [`Gauge::allow`] with this one.
    Allow(u64),
}

/// The state of things when the gauge is due, or a collection begins.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reading {
    pub level: i64,
    /// See [`Gauge::risen`].
    pub risen: u64,
    /// The size of the latest block. Large blocks are the likeliest to make the gauge due.
    pub block: u64,
    /// The bytes that open scopes expect to free when they end.
    pub promised: u64,
    /// On any steady clock.
    pub time: Duration,
    /// Bytes that can still be handed out under the limit.
    pub room: u64,
    /// The user's cap on the allowance.
    pub garbage_limit: Option<u64>,
    /// Ruby's count of major collections, whoever asked for them.
    pub majors: u64,
    /// The objects that survived Ruby's latest collection, where Ruby tells it.
    pub objects: Option<u64>,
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
    /// The sum of the latest allowances, for as long as the limit has cut them to less than Ruby's own would be.
    granted_near_limit: u64,
}

impl Pacer {
    pub fn decide(&mut self, reading: Reading) -> Decision {
        match self.phase {
            Phase::Unarmed => self.arm(&reading),
            Phase::Armed(_) => self.answer(&reading),
            Phase::Collected(_, before) if reading.finalizing && reading.level < before + self.granted as i64 => {
                Decision::Arm(0)
            }
            Phase::Collected(collection, _) => match self.left_too_much(collection, &reading) {
                true => Decision::Collect(Collection::Major),
                false => self.arm(&reading),
            },
        }
    }

    fn arm(&mut self, reading: &Reading) -> Decision {
        let wanted = self.allowance.wanted(allowance::ceiling(reading, self.block));
        self.granted = wanted.min(allowance::fitting(reading, reading.room).max(MIN_ALLOWANCE));
        let is_near_limit = self.granted < wanted.min(LEAST_WANTED) && allowance::has_large_heap(reading);
        self.granted_near_limit = if is_near_limit { self.granted_near_limit + self.granted } else { 0 };
        self.next_major.get_or_insert(reading.time + MAJOR_INTERVAL);
        self.phase = Phase::Armed(reading.time);
        Decision::Arm(self.granted)
    }

    fn answer(&mut self, reading: &Reading) -> Decision {
        if self.is_overdue(reading) {
            return Decision::Collect(Collection::Major);
        }
        let room = reading.room.saturating_add(reading.risen).saturating_sub(reading.promised);
        let beside_scopes = self.granted.min(allowance::fitting(reading, room));
        let allowed = reading.promised.saturating_add(beside_scopes).max(self.granted);
        if reading.risen <= allowed {
            return Decision::Allow(allowed);
        }
        self.block = reading.block.max(self.block / 2);
        Decision::Collect(Collection::Minor)
    }

    /// With no more than a small heap's garbage held, it is not worth a major collection to look.
    fn is_overdue(&self, reading: &Reading) -> bool {
        let held = reading.level.saturating_sub_unsigned(reading.risen);
        self.next_major.is_some_and(|due| reading.time >= due) && held > SMALL_HEAP_CEILING as i64
    }

    /// What a minor collection leaves above the live bytes is new live data or old garbage, and only a major
    /// one can tell. As by the clock, it is not worth one to look among as little as a small heap's garbage.
    fn left_too_much(&mut self, collection: Collection, reading: &Reading) -> bool {
        let level = reading.level.max(0) as u64;
        let saw_major = std::mem::replace(&mut self.majors, reading.majors) != reading.majors;
        if saw_major || collection == Collection::Major {
            (self.live, self.high) = (level, level.max(self.high - self.high / OLD_GARBAGE_DIVISOR));
            return false;
        }
        let level = level.saturating_sub(reading.promised);
        self.live = self.live.min(level);
        let most =
            allowance::ceiling(reading, self.block).min(allowance::fitting(reading, reading.room).max(LEAST_WANTED));
        // A major collection makes the temporaries in use grow old. Allow for them, or each would cause another.
        let slack = allowance::temporaries(self.block).min(self.high).max(LEAST_WANTED).min(most);
        let bar =
            (self.high + (self.high + self.granted) / OLD_GARBAGE_DIVISOR + slack).max(most.min(SMALL_HEAP_CEILING));
        level > bar || level - self.live > reading.room.max(self.granted)
    }

    /// Notes a collection that began at `start`. Arm the gauge with zero afterwards.
    pub fn collected(&mut self, collection: Collection, start: &Reading, cost: Duration) {
        match (collection, self.phase) {
            (Collection::Major, _) => {
                self.next_major = Some(start.time + MAJOR_INTERVAL.max(cost * RUN_PER_COLLECTION))
            }
            (Collection::Minor, Phase::Armed(since)) => {
                let (ceiling, elapsed) = (allowance::ceiling(start, self.block), start.time.saturating_sub(since));
                self.allowance.observe(start, ceiling, cost, start.risen.max(self.granted), elapsed);
            }
            _ => {}
        }
        self.phase = Phase::Collected(collection, start.level);
    }

    /// Whether the limit keeps forcing collections of a large heap: the program has gone through as much as it holds
    /// that way, so it is not just passing its peak.
    pub fn is_slowed_by_limit(&self) -> bool {
        self.granted_near_limit > self.high.max(LEAST_WANTED)
    }

    /// Has the allowance worked out again. Arm the gauge with zero afterwards.
    pub fn reconsider(&mut self) {
        self.phase = Phase::Unarmed;
    }
}
