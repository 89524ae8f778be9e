//! Which class a request is in, how big a segment to buy, and when the pool holds too much. Pure arithmetic.

use super::Stats;
use crate::arena::Class;
use crate::base::Queue;
use crate::base::size::{GRAIN, KIB, MIB};
use rustc_hash::FxHashMap;

/// The card's large page. The driver rounds to it anyway.
const PAGE: u64 = 2 * MIB;

/// Blocks up to this size have segments of their own, so that a small result never pins a large temporary's.
const SMALL_BLOCK: u64 = 256 * KIB;

/// A lane's next segment is a sixteenth of what it has in that class, so about 6% at most is left uncut.
const GROWTH_DIVISOR: u64 = 16;
const MAX_SMALL_SEGMENT: u64 = 8 * MIB;

/// A lane's large segments double up to this size first, which saves a young pool most of its driver calls.
const QUICK_SEGMENT: u64 = 8 * MIB;

/// One survivor pins no more than this. A larger block gets a segment to itself.
const MAX_SHARED_SEGMENT: u64 = 16 * MIB;

/// A block that has outgrown a segment by under this part is likely to go on growing, and gets as much spare.
const RISE_DIVISOR: u64 = 16;

/// An empty segment over this size is too costly for a block under a 256th of it to pin. One over a quarter
/// of the limit could not be bought again, and so takes no block under a quarter of it.
const COSTLY_SEGMENT: u64 = 256 * MIB;

/// The pool reserves a quarter more than its peak use, and this much, before it returns empty segments.
const SLACK: u64 = 64 * MIB;

/// Buying a released segment back within this many allocations shows that the release was a waste.
const BUY_BACK_ALLOCATIONS: u64 = 500;

/// Such waste raises the cap by up to three quarters of the peak use, or by this much in a small pool.
const SMALL_POOL_TOLERANCE: u64 = 512 * MIB;

#[inline]
pub fn class_of(size: u64, for_host: bool) -> Class {
    match size {
        ..=GRAIN if for_host => Class::HostKept,
        ..=GRAIN => Class::Tiny,
        _ if size <= SMALL_BLOCK => Class::Small,
        _ => Class::Large,
    }
}

/// The sizes to try for a new segment, from the best to the barest. `held` is what the lane has in the class.
pub fn segment_sizes(size: u64, class: Class, held: u64, outgrown: bool) -> Vec<u64> {
    let paged = |size: u64| size.checked_next_multiple_of(PAGE).unwrap_or(size);
    let planned = match class {
        Class::HostKept | Class::Tiny => PAGE,
        Class::Small => (held / GROWTH_DIVISOR).clamp(PAGE, MAX_SMALL_SEGMENT) / PAGE * PAGE,
        Class::Large if outgrown && size > MAX_SHARED_SEGMENT => size + size / RISE_DIVISOR,
        Class::Large => {
            let target = (held / GROWTH_DIVISOR).clamp(held.clamp(PAGE, QUICK_SEGMENT), MAX_SHARED_SEGMENT);
            // A whole number of such blocks, as more of the same size are likely to follow.
            (target / size).max(1) * size
        }
    };
    let mut sizes = vec![paged(planned), paged(size), size];
    sizes.dedup();
    sizes
}

/// The least that a request must be to open this segment while it is empty.
pub fn smallest_request(segment: u64, limit: u64) -> u64 {
    match segment {
        _ if segment <= MAX_SHARED_SEGMENT => 0,
        _ if segment > limit / 4 => segment / 4,
        _ if segment > COSTLY_SEGMENT => segment / 256,
        _ => 0,
    }
}

pub fn has_outgrown(size: u64, segment: u64) -> bool {
    (size - size / RISE_DIVISOR..size).contains(&segment)
}

/// Bounds reserved bytes against the peak use. It keeps its own peak, so that statistics steer nothing.
#[derive(Default)]
pub struct OverheadCap {
    peak: u64,
    /// Lets a workload that repeats keep what it would otherwise buy and release on every turn.
    tolerance: u64,
    allocations: u64,
    /// The count of allocations when a segment of this queue and size was last released.
    released: FxHashMap<(Queue, u64), u64>,
}

impl OverheadCap {
    /// The bytes to release before growing by `segment`, for a block of `size`.
    pub fn surplus(&mut self, queue: &Queue, size: u64, segment: u64, now: &Stats) -> u64 {
        (self.peak, self.allocations) = (self.peak.max(now.used_bytes + size), now.allocations);
        self.released.retain(|_, &mut then| now.allocations <= then + BUY_BACK_ALLOCATIONS);
        if self.released.contains_key(&(*queue, segment)) {
            self.tolerance = (self.tolerance + segment).min((self.peak / 4 * 3).max(SMALL_POOL_TOLERANCE));
        }
        (now.reserved_bytes + segment).saturating_sub(self.peak + self.peak / 4 + SLACK + self.tolerance)
    }

    pub fn note_release(&mut self, queue: Queue, segment: u64) {
        self.released.insert((queue, segment), self.allocations);
    }
}
