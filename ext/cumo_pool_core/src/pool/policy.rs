//! Where a block may go, and how big a segment to buy. Pure arithmetic.
//!
//! 1. Small blocks, of under half a page, share segments with each other.
//! 2. A larger block may always have a segment that it fits closely. It goes anywhere else only while the pool's
//!    risk, the most that it could lose to holes, stays under a third of the limit and twice the peak use, and its
//!    deep risk under a third of the peak use.
//! 3. Near the limit both waste less and call the driver more. The risk shrinks with the room that the program has
//!    lately left, and a block opens only a segment that it fills as well as the live data fills the limit.
//!
//! So large blocks never hold more than 9/8 of their live bytes plus a third of the limit: a limit of 1.7 times the
//! live bytes is enough for them, whichever die. A small block pins at most [`MAX_SHARED_SEGMENT`], and less under a
//! low limit. Only scavenging sets these rules aside.

use crate::allocator::Residence;
use crate::arena::{Class, Leeway, Risk, SHALLOW_BLOCKS, close_fit};
use crate::base::size::{GRAIN, MIB, PAGE};

/// A lane's segments double up to this size, which saves a young pool most of its driver calls.
const MAX_SHARED_SEGMENT: u64 = 16 * MIB;

/// Until it has a page, a stream's memory for small blocks grows by this factor.
const FIRST_GROWTH: u64 = 4;

/// The risk stays under this part of the limit, and the deep risk under this part of the peak use.
const RISK_DIVISOR: u64 = 3;

/// With less than this many times its peak use, a pool must buy its equal blocks nearly one by one.
const RISK_PER_PEAK: u64 = 2;

/// The peak use counts as at least this, so that a young pool can buy whole segments.
const LEAST_PEAK: u64 = 768 * MIB;

/// The risk stays under this many times the square of the share of the limit that the program leaves free. The
/// second is for one that has run out before, and so is likely to have sized its work by the limit.
const RISK_PER_ROOM: [u128; 2] = [12, 5];

/// What was lately live fades by this part of each purchase, so one peak does not cost driver calls for ever.
const FADE_DIVISOR: u64 = 64;

/// A new segment spends at most this part of the risk that is left, so that weights do not use it all up.
const PURCHASE_DIVISOR: u64 = 16;

#[inline]
pub fn class_of(size: u64, residence: Residence) -> Class {
    match size {
        _ if residence == Residence::Host => Class::HostKept,
        _ if residence == Residence::Both => Class::Migrating,
        ..=GRAIN => Class::Tiny,
        _ if is_shared(size) => Class::Small,
        _ => Class::Large,
    }
}

/// Whether blocks of this size share their segments whatever the limit. The driver would give each a part of a page.
#[inline]
pub fn is_shared(size: u64) -> bool {
    size < PAGE / 2
}

/// What a program is seen to need.
#[derive(Default)]
pub struct Demand {
    /// The most that was in use, garbage included.
    peak: u64,
    /// The most that was lately live.
    high: u64,
    has_run_out: bool,
}

impl Demand {
    /// For a pool that is about to have `used` bytes in use, of which `young` may be garbage, and has this `risk`.
    pub fn leeway(&mut self, limit: u64, used: u64, young: u64, risk: Risk) -> Leeway {
        let (live, whole) = (used.saturating_sub(young).min(limit), u128::from(limit.max(1)));
        (self.peak, self.high) = (self.peak.max(used.min(limit)), self.high.max(live).min(limit));
        let (peak, room) = (self.peak.max(LEAST_PEAK), u128::from(limit - self.high));
        let by_room = room * room / whole * RISK_PER_ROOM[usize::from(self.has_run_out)];
        let all = (by_room.min(whole / u128::from(RISK_DIVISOR)) as u64).min(peak * RISK_PER_PEAK);
        let least_fill =
            if live > limit / 2 { (u128::from(live) * u128::from(Leeway::FULL) / whole) as u64 } else { 0 };
        Leeway { risk: Risk { all, deep: peak / RISK_DIVISOR }.less(risk), least_fill }
    }

    pub fn note_purchase(&mut self, size: u64) {
        self.high = self.high.saturating_sub(size / FADE_DIVISOR);
    }

    /// Starts afresh, as after a job has ended, or a peak that did not fit and will not be needed again.
    pub fn forget(&mut self, has_run_out: bool) {
        *self = Self { has_run_out: self.has_run_out || has_run_out, ..Self::default() };
    }
}

/// The segment to buy for a small block, where the lane has `held` in its class. A stream other than the null one
/// starts with what it asks for, as there may be many that need no more.
pub fn shared_segment_size(size: u64, held: u64, is_null_stream: bool, limit: u64) -> u64 {
    if held < PAGE && !is_null_stream {
        return (held * (FIRST_GROWTH - 1)).clamp(size, PAGE);
    }
    // No risk counts what such a segment loses, so it gets half as much as one for large blocks could.
    held.min(MAX_SHARED_SEGMENT).min(limit / RISK_DIVISOR / PURCHASE_DIVISOR / 2).max(PAGE) / PAGE * PAGE
}

/// The same for a large block. A lane that `is_rising` has outgrown a segment, and gets room to go on.
pub fn segment_size(size: u64, held: u64, is_rising: bool, leeway: Leeway) -> u64 {
    let spendable = leeway.risk.all / PURCHASE_DIVISOR;
    let most = (close_fit(size) + spendable)
        .min(size * SHALLOW_BLOCKS + leeway.risk.deep / PURCHASE_DIVISOR)
        .min(size * Leeway::FULL / leeway.least_fill.max(1));
    // A whole number of such blocks, as more are likely to follow. A large lane stays a close fit of what it had.
    let target = held.min(MAX_SHARED_SEGMENT).max(close_fit(held) - held).min(spendable).min(most);
    let one = if is_rising { most.min(close_fit(size)) / GRAIN * GRAIN } else { size };
    let segment = one.max(target / size * size);
    Some(segment.next_multiple_of(PAGE)).filter(|&paged| paged <= most.min(close_fit(segment))).unwrap_or(segment)
}

/// The segment to buy instead of the `planned` one, where only `room` can be had.
pub fn segment_within(room: u64, size: u64, planned: u64) -> Option<u64> {
    let barest = if is_shared(size) { (room / GRAIN * GRAIN).min(PAGE).max(size) } else { size };
    [planned, barest].into_iter().find(|&segment| segment <= room)
}

pub fn has_outgrown(size: u64, segment: u64) -> bool {
    segment < size && size <= close_fit(segment)
}
