//! How much garbage may build up between collections: only as much as buys time.

use crate::base::size::MIB;
use std::time::Duration;

/// The allowance is this many times what the program allocates in the time of one collection, which keeps
/// the GC near a sixteenth of the run.
const RUN_PER_COLLECTION: f64 = 16.0;

/// Ruby by itself collects about this often, so less would save memory that nobody expects back.
pub const LEAST_WANTED: u64 = 32 * MIB;

/// Before anything has been measured.
const FIRST: u64 = 64 * MIB;

/// The most for a small heap. Cumo's tests want 1 GiB of garbage to grow the pool by under 256 MiB.
const SMALL_HEAP_MOST: u64 = 208 * MIB;
const MOST: u64 = 1536 * MIB;

/// The most is at least this many of the program's large blocks. With fewer between collections, the
/// temporaries of one expression grow old, which costs more memory and major collections too.
const MOST_BLOCKS: u64 = 4;

/// A minor collection that takes longer than this is slow because of the heap, and each further millisecond
/// raises the most by `MOST_PER_MILLISECOND`.
const CHEAP_COLLECTION: Duration = Duration::from_millis(2);
const MOST_PER_MILLISECOND: u64 = 384 * MIB;

/// The first collections of any process are slow, and so is a busy machine. So a time counts only as far as
/// the size of Ruby's heap explains it, and 400,000 slots, the free ones included, do not raise the most.
const COST_PER_SLOT: Duration = Duration::from_nanos(20);
const MOST_PER_SLOT: u64 = 512;

#[derive(Debug)]
pub struct Allowance {
    /// The latest minor collections. The cheapest counts, so one hiccup widens nothing.
    costs: [Duration; 3],
    /// What the program's speed is worth, before the limits.
    wanted: u64,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { costs: [Duration::MAX; 3], wanted: FIRST }
    }
}

impl Allowance {
    pub fn wanted(&self) -> u64 {
        self.wanted
    }

    /// Notes a minor collection of a heap of `slots`, after the program had allocated `bytes` in `elapsed`,
    /// with blocks as large as `block`.
    pub fn observe(&mut self, cost: Duration, slots: Option<u64>, bytes: u64, block: u64, elapsed: Duration) {
        self.costs = [self.costs[1], self.costs[2], cost];
        let explained = slots.map_or(Duration::MAX, |slots| COST_PER_SLOT.mul_f64(slots as f64));
        let cost = self.costs.into_iter().fold(explained, Duration::min);
        let by_time =
            SMALL_HEAP_MOST + cost.saturating_sub(CHEAP_COLLECTION).as_micros() as u64 * (MOST_PER_MILLISECOND / 1000);
        let most =
            by_time.min(slots.unwrap_or(0) * MOST_PER_SLOT).max(block * MOST_BLOCKS).clamp(SMALL_HEAP_MOST, MOST);
        let worth = bytes as f64 * cost.div_duration_f64(elapsed) * RUN_PER_COLLECTION;
        // It halves at most, so that a pause between two bursts costs the next one little. And it rises in
        // steps, so that one burst does not set the size of the pool.
        let next = if cost <= CHEAP_COLLECTION { self.wanted + self.wanted / 2 } else { self.wanted * 4 };
        self.wanted = (worth as u64).clamp(self.wanted / 2, next).clamp(LEAST_WANTED, most);
    }
}
