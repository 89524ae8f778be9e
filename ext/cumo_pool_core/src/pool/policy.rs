//! Where a block may go, and how big a segment to buy. Pure arithmetic.
//!
//! 1. Small blocks, of under half a page, share segments with each other.
//! 2. A larger block may always have a segment that it fits closely. It goes anywhere else only while the pool's
//!    risk, the most that it could lose to holes, stays under a third of the limit. One block may take only a
//!    part of the risk that is left.
//! 3. Once over half of the limit is live, a block opens only a segment that it fills as well as the live data fills
//!    the limit. So waste shrinks, and driver calls grow, as the limit comes near.
//! 4. Whatever the limit, no large block goes into a segment of over [`MOST_PINNED`] times its size.
//!
//! So large blocks never hold more than 9/8 of their live bytes plus a third of the limit: a limit of 1.7 times the
//! live bytes is enough for them, whichever die. A small block pins at most [`MAX_SHARED_SEGMENT`], and less under a
//! low limit. Only the retry ladder's scavenging sets these rules aside.

use crate::allocator::Residence;
use crate::arena::{Class, Leeway, close_fit};
use crate::base::size::{GRAIN, MIB};

/// The card's large page.
const PAGE: u64 = 2 * MIB;

/// A lane's segments double up to this size, which saves a young pool most of its driver calls.
const MAX_SHARED_SEGMENT: u64 = 16 * MIB;

/// The risk stays under this part of the limit.
const RISK_DIVISOR: u64 = 3;

/// A new segment spends at most this part of the risk that is left, so that weights do not use it all up.
const PURCHASE_DIVISOR: u64 = 16;

/// A large block pins at most so many times its size.
const MOST_PINNED: u64 = 256;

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

/// For a pool that has this much live data, and this much `risk` already.
pub fn leeway(limit: u64, live: u64, risk: u64) -> Leeway {
    let fill = u128::from(live.min(limit)) * u128::from(Leeway::FULL) / u128::from(limit.max(1));
    Leeway {
        risk: (limit / RISK_DIVISOR).saturating_sub(risk),
        least_fill: if live > limit / 2 { fill as u64 } else { 0 },
    }
}

/// The segment to buy for a block of `size`, where the lane has `held` in its class. One that `is_rising` has
/// outgrown a segment, and gets room to go on.
pub fn segment_size(size: u64, held: u64, is_rising: bool, leeway: Leeway) -> u64 {
    let spendable = leeway.risk / PURCHASE_DIVISOR;
    let doubled = held.min(MAX_SHARED_SEGMENT);
    if is_shared(size) {
        // No risk counts what such a segment loses, so it gets half as much.
        return doubled.min(spendable / 2).max(PAGE) / PAGE * PAGE;
    }
    let most = (close_fit(size) + spendable).min(size * Leeway::FULL / leeway.least_fill.max(1)) / GRAIN * GRAIN;
    // A whole number of such blocks, as more are likely to follow. A large lane stays a close fit of what it had.
    let target = doubled.max(close_fit(held) - held).min(spendable).min(size * MOST_PINNED).min(most);
    let one = if is_rising { most.min(close_fit(size) / GRAIN * GRAIN) } else { size };
    let segment = one.max(target / size * size);
    Some(segment.next_multiple_of(PAGE)).filter(|&paged| paged <= most.min(close_fit(segment))).unwrap_or(segment)
}

/// The segment to buy instead of the `planned` one, where only `room` can be had.
pub fn segment_within(room: u64, size: u64, planned: u64) -> Option<u64> {
    let barest = if is_shared(size) { (room / GRAIN * GRAIN).min(PAGE).max(size) } else { size };
    [planned, barest].into_iter().find(|&segment| segment <= room)
}

/// The least that a request must be to go into a segment that was bought for a block of `size`.
pub fn smallest_request(segment: u64, size: u64) -> u64 {
    if is_shared(size) { 0 } else { (segment / MOST_PINNED).min(size) }
}

pub fn has_outgrown(size: u64, segment: u64) -> bool {
    segment < size && size <= close_fit(segment)
}
