//! How much garbage may build up between collections: only as much as buys time.
//!
//! The allowance follows [`RUN_PER_COLLECTION`] times what the program allocates in the time of one minor
//! collection. It is at least [`LEAST_WANTED`], and at most the [`ceiling`].

use super::Reading;
use crate::base::size::MIB;
use std::time::Duration;

/// Keeps the GC near a sixteenth of the run.
pub const RUN_PER_COLLECTION: u32 = 16;

/// Ruby by itself collects about this often, so less would save memory that nobody expects back.
pub const LEAST_WANTED: u64 = 32 * MIB;

/// The ceiling for a small heap. Cumo's tests want 1 GiB of garbage to grow the pool by under 256 MiB.
pub const SMALL_HEAP_CEILING: u64 = 208 * MIB;

/// A collection's cost goes by the live objects, so over this many the ceiling grows in proportion.
const SMALL_HEAP_OBJECTS: u64 = 310_000;

/// The ceiling for any heap and any blocks.
const HIGHEST_CEILING: u64 = 1536 * MIB;

/// About so many temporaries of one expression are in use at once. With fewer between two collections they grow
/// old, which costs more memory than it saves, and major collections too.
const TEMPORARIES: u64 = 5;

/// Young garbage gets this part of the room under the limit, as the pool has to place it loosely to reuse segments.
const ROOM_PARTS: u64 = 4;

pub fn temporaries(block: u64) -> u64 {
    block.saturating_mul(TEMPORARIES)
}

/// Those of a small heap count as the most that one has.
fn objects(reading: &Reading) -> u64 {
    reading.objects.unwrap_or(0).max(SMALL_HEAP_OBJECTS)
}

pub fn has_large_heap(reading: &Reading) -> bool {
    objects(reading) > SMALL_HEAP_OBJECTS
}

/// The most that the allowance can be, for a program whose large blocks are of this size.
pub fn ceiling(reading: &Reading, block: u64) -> u64 {
    let by_heap = objects(reading).saturating_mul(SMALL_HEAP_CEILING) / SMALL_HEAP_OBJECTS;
    by_heap.max(temporaries(block)).min(HIGHEST_CEILING).min(reading.garbage_limit.unwrap_or(u64::MAX))
}

/// The most that it can be in this much room. The larger the heap, the more a collection costs beside a driver call,
/// so a large one gets up to all parts but one.
pub fn fitting(reading: &Reading, room: u64) -> u64 {
    room / ROOM_PARTS * (objects(reading) / SMALL_HEAP_OBJECTS).min(ROOM_PARTS - 1)
}

#[derive(Debug, Default)]
pub struct Allowance {
    /// Of the latest minor collection.
    cost: Duration,
    wanted: u64,
}

impl Allowance {
    pub fn wanted(&self, ceiling: u64) -> u64 {
        self.wanted.max(LEAST_WANTED).min(ceiling)
    }

    /// Notes a minor collection that began at `start`, after the program had allocated `bytes` in `elapsed`.
    pub fn observe(&mut self, start: &Reading, ceiling: u64, cost: Duration, bytes: u64, elapsed: Duration) {
        // A small heap is slow to collect only by accident, so the cheaper of two collections counts.
        let (is_large, previous) = (has_large_heap(start), std::mem::replace(&mut self.cost, cost));
        let cost = if is_large { cost } else { cost.min(previous) };
        let worth = (bytes as f64 * (cost * RUN_PER_COLLECTION).div_duration_f64(elapsed)) as u64;
        let worth = worth.max(LEAST_WANTED).min(ceiling);
        // It goes halfway, so that neither one burst nor one pause sets the size of the pool. But a large heap
        // makes each step up cost a slow collection.
        let halfway = self.wanted(ceiling).midpoint(worth);
        self.wanted = if is_large { halfway.max(worth) } else { halfway };
    }
}
