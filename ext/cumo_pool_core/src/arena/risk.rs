//! The most that an arena can lose to holes.
//!
//! A block never moves, so it pins its segment. If all the other blocks there die, the rest of the segment is lost
//! for as long as this one lives. A segment's *risk* is that loss for the smallest block that it has taken since it
//! was last empty, less the waste of a close fit. So the segments in use never add up to more than the close fits
//! of their live blocks plus the risk, whichever blocks die.

use super::Arena;
use super::segments::Segment;
use crate::base::size::MAX_BLOCK;

/// A segment that is larger than its block by no more than this part fits it closely, and is no risk.
const CLOSE_FIT_DIVISOR: u64 = 8;

/// One block takes at most this part of the risk that is left, so that a few large segments do not use it all up.
const ONE_BLOCK_DIVISOR: u64 = 4;

/// The largest segment that a block of `size` fits closely.
#[inline]
pub fn close_fit(size: u64) -> u64 {
    size + size / CLOSE_FIT_DIVISOR
}

/// How loosely an arena may place blocks from now on. Shared segments are exempt.
#[derive(Debug, Clone, Copy, Default)]
pub struct Leeway {
    /// By how much the risk may rise.
    pub risk: u64,
    /// A block opens an empty segment only if it fills this many parts of [`Leeway::FULL`].
    pub least_fill: u64,
}

impl Leeway {
    /// No product of this and a size overflows.
    pub const FULL: u64 = u64::MAX / MAX_BLOCK / 2;

    #[inline]
    pub(super) fn is_filled(&self, segment: u64, size: u64) -> bool {
        size * Self::FULL >= segment * self.least_fill
    }
}

impl Segment {
    /// By how much a block of `size` would raise its risk.
    #[inline]
    pub(super) fn added_risk(&self, size: u64) -> u64 {
        self.safe_bytes.saturating_sub(close_fit(size))
    }

    /// The value of `safe_bytes` while it is empty.
    #[inline]
    pub(super) fn at_stake(&self) -> u64 {
        if self.spec.is_shared { 0 } else { self.spec.size }
    }
}

impl Arena {
    /// Of all its segments.
    pub fn risk(&self) -> u64 {
        self.risk
    }

    pub fn set_leeway(&mut self, leeway: Leeway) {
        (self.most_risk, self.least_fill) = (self.risk.saturating_add(leeway.risk), leeway.least_fill);
    }

    #[inline]
    pub(super) fn leeway_of_one_block(&self) -> Leeway {
        Leeway { risk: self.most_risk.saturating_sub(self.risk) / ONE_BLOCK_DIVISOR, least_fill: self.least_fill }
    }

    #[inline]
    pub(super) fn take_risk(&mut self, segment: u32, size: u64) {
        let segment = &mut self.segments[segment as usize];
        if segment.safe_bytes > size {
            let added = segment.added_risk(size);
            segment.safe_bytes -= added;
            self.risk += added;
        }
    }

    #[inline]
    pub(super) fn note_empty(&mut self, segment: u32) {
        let segment = &mut self.segments[segment as usize];
        self.risk -= segment.at_stake() - segment.safe_bytes;
        (segment.safe_bytes, segment.idle_checks) = (segment.at_stake(), 0);
    }
}
