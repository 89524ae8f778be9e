//! The most that an arena can lose to holes.
//!
//! A block never moves, so it pins its segment. If all the other blocks there die, the rest of the segment is lost
//! for as long as this one lives. A segment's *risk* is that loss for the smallest block that it has taken since it
//! was last empty, less the waste of a close fit. So the segments in use never add up to more than the close fits
//! of their live blocks plus the risk, whichever blocks die. Its *deep* risk is the part beyond eight close fits,
//! which only a block that is far smaller than its segment can cause.

use super::Arena;
use super::segments::SegmentState;
use crate::base::size::MAX_BLOCK;

/// A segment that is larger than its block by no more than this part fits it closely, and is no risk.
const CLOSE_FIT_DIVISOR: u64 = 8;

/// So many blocks of one size share a segment without deep risk.
pub const SHALLOW_BLOCKS: u64 = 8;

/// One block takes at most this part of the risk that is left, so that a few large segments do not use it all up.
const ONE_BLOCK_DIVISOR: u64 = 4;

/// The largest segment that a block of `size` fits closely.
#[inline]
pub fn close_fit(size: u64) -> u64 {
    size + size / CLOSE_FIT_DIVISOR
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Risk {
    pub all: u64,
    pub deep: u64,
}

impl Risk {
    #[inline]
    pub fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self { all: operation(self.all, other.all), deep: operation(self.deep, other.deep) }
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    #[inline]
    pub fn less(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// How loosely an arena may place blocks from now on. Shared segments are exempt.
#[derive(Debug, Clone, Copy, Default)]
pub struct Leeway {
    /// By how much the risk may rise.
    pub risk: Risk,
    /// A block opens an empty segment only if it fills this many parts of [`Leeway::FULL`].
    pub least_fill: u64,
}

impl Leeway {
    /// No product of this and a size overflows.
    pub const FULL: u64 = u64::MAX / MAX_BLOCK / 2;
}

impl SegmentState {
    /// The value of `safe_bytes` while it is empty.
    #[inline]
    pub(super) fn at_stake(&self) -> u64 {
        if self.spec.is_shared { 0 } else { self.spec.size }
    }

    /// By how much its risk rises if its safe bytes fall from `before` to `after`.
    #[inline]
    pub(super) fn risk_between(&self, before: u64, after: u64) -> Risk {
        let shallow = |safe: u64| (safe * SHALLOW_BLOCKS).min(self.spec.size);
        Risk { all: before - after, deep: shallow(before) - shallow(after) }
    }
}

impl Arena {
    /// Of all its segments.
    pub fn risk(&self) -> Risk {
        self.risk
    }

    pub fn set_leeway(&mut self, leeway: Leeway) {
        (self.most_risk, self.least_fill) = (self.risk.plus(leeway.risk), leeway.least_fill);
    }

    #[inline]
    pub(super) fn may_join(&self, segment: &SegmentState, size: u64) -> bool {
        segment.safe_bytes <= close_fit(size) || {
            let (added, left) =
                (segment.risk_between(segment.safe_bytes, close_fit(size)), self.most_risk.less(self.risk));
            added.all <= left.all / ONE_BLOCK_DIVISOR && added.deep <= left.deep
        }
    }

    #[inline]
    pub(super) fn may_open(&self, segment: &SegmentState, size: u64) -> bool {
        self.may_join(segment, size) && size * Leeway::FULL >= segment.safe_bytes * self.least_fill
    }

    #[inline]
    pub(super) fn take_risk(&mut self, segment: u32, size: u64) {
        let segment = &mut self.segments[segment as usize];
        if segment.safe_bytes > close_fit(size) {
            self.risk = self.risk.plus(segment.risk_between(segment.safe_bytes, close_fit(size)));
            segment.safe_bytes = close_fit(size);
        }
    }

    #[inline]
    pub(super) fn note_empty(&mut self, segment: u32) {
        let segment = &mut self.segments[segment as usize];
        if segment.safe_bytes < segment.at_stake() {
            self.risk = self.risk.less(segment.risk_between(segment.spec.size, segment.safe_bytes));
        }
        (segment.safe_bytes, segment.idle_checks) = (segment.at_stake(), 0);
    }
}
