//! How big a segment to buy, and when the pool holds too much. Pure arithmetic.

use crate::arena::Class;
use crate::base::Queue;
use crate::base::size::MIB;
use std::collections::HashSet;

/// The card's large page. The driver rounds to it anyway.
const PAGE: u64 = 2 * MIB;

/// A new segment is a sixteenth of what is reserved, within these bounds: few driver
/// calls, and at most about 6% left uncut.
const GROWTH_DIVISOR: u64 = 16;
const MIN_SEGMENT: u64 = 8 * MIB;
const MAX_SEGMENT: u64 = 64 * MIB;

/// An empty segment over this size, or over an eighth of the limit, is too costly for
/// a small block to pin.
const LARGE_SEGMENT: u64 = 256 * MIB;
const LARGE_DIVISOR: u64 = 8;

/// The pool may reserve twice its peak use and this much before it returns empty segments.
const SLACK: u64 = 64 * MIB;

/// Growth for a block up to this size keeps its own lane's empty segments. They would
/// have served it unless they were large, and a release stalls the card.
pub const SMALL_BLOCK: u64 = MIB;

/// Bounds the memory of past growth.
const REMEMBERED_GROWTHS: usize = 4096;

/// The sizes to try for a new segment, from the best to the barest.
pub fn segment_sizes(size: u64, class: Class, reserved: u64) -> Vec<u64> {
    let paged = |size: u64| size.checked_next_multiple_of(PAGE).unwrap_or(size);
    let target = (reserved / GROWTH_DIVISOR).clamp(MIN_SEGMENT, MAX_SEGMENT);
    // A whole number of such blocks, as more of the same size are likely to follow.
    let planned = if class == Class::General { (target / size).max(1) * size } else { PAGE };
    let mut sizes = vec![paged(planned), paged(size), size];
    sizes.dedup();
    sizes
}

pub fn is_large(segment: u64, limit: u64) -> bool {
    segment > (limit / LARGE_DIVISOR).clamp(MIN_SEGMENT + PAGE, LARGE_SEGMENT)
}

/// Bounds reserved bytes against the peak use. A workload that repeats raises the bound, so that it stops paying.
#[derive(Default)]
pub struct OverheadCap {
    /// Requests that the pool grew for since it last released segments, and those from before.
    recent: HashSet<(Queue, u64)>,
    released: HashSet<(Queue, u64)>,
    /// What releasing has been shown not to save, as the same requests came again.
    tolerance: u64,
}

impl OverheadCap {
    /// Whether to return empty segments before growing by `segment` for `request`.
    pub fn should_release(&mut self, request: (Queue, u64), segment: u64, reserved: u64, peak_used: u64) -> bool {
        if self.released.contains(&request) {
            self.tolerance = self.tolerance.saturating_add(segment);
        }
        reserved.saturating_add(segment)
            > peak_used.saturating_mul(2).saturating_add(SLACK).saturating_add(self.tolerance)
    }

    pub fn note_growth(&mut self, request: (Queue, u64)) {
        if self.recent.len() < REMEMBERED_GROWTHS {
            self.recent.insert(request);
        }
    }

    pub fn note_release(&mut self) {
        if self.released.len() >= REMEMBERED_GROWTHS {
            self.released.clear();
        }
        self.released.extend(self.recent.drain());
    }
}
