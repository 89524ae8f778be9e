//! How many empty segments a pool keeps while the limit is far.
//!
//! Before it grows past a close fit of its peak use and [`SLACK`], it releases empty segments. Each one that it then
//! has to buy back raises that cap, by the peak use for each stream at most. So sizes that keep rising do not pile
//! up, and a workload that repeats stops calling the driver. A lane keeps its segments for small blocks.

use crate::arena::close_fit;
use crate::base::Queue;
use crate::base::size::MIB;
use std::collections::VecDeque;

/// Leaves room for a part-filled segment of each class.
const SLACK: u64 = 64 * MIB;

/// A segment that is wanted again only after more releases than this was not worth keeping.
const REMEMBERED_RELEASES: usize = 256;

/// A segment of a new size lowers the cap again by this part of itself, as the program has moved on.
const FORGETTING_DIVISOR: u64 = 16;

/// It keeps its own peak, so that statistics steer nothing.
#[derive(Default)]
pub struct OverheadCap {
    peak: u64,
    bought_back: u64,
    /// The latest segments that the cap released, the newest first.
    released: VecDeque<(Queue, u64)>,
}

impl OverheadCap {
    /// The bytes to release before growing by `segment`, which brings the pool to `used` bytes in use.
    pub fn surplus(&mut self, queue: &Queue, segment: u64, used: u64, reserved: u64, lanes: u64) -> u64 {
        self.peak = self.peak.max(used);
        let would_have_served =
            |(old, size): &(Queue, u64)| old == queue && (segment..=close_fit(segment)).contains(size);
        if let Some(index) = self.released.iter().position(would_have_served) {
            self.released.remove(index);
            self.bought_back = (self.bought_back + segment).min(self.peak.saturating_mul(lanes));
        } else {
            self.bought_back = self.bought_back.saturating_sub(segment / FORGETTING_DIVISOR);
        }
        (reserved + segment).saturating_sub(close_fit(self.peak) + SLACK + self.bought_back)
    }

    pub fn note_release(&mut self, queue: Queue, segment: u64) {
        self.released.push_front((queue, segment));
        self.released.truncate(REMEMBERED_RELEASES);
    }
}
