//! A bit for each page that the host may have taken off the card.

use crate::cumo::page_size;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// With pages of 4 KiB, addresses share a bit when they are 8 GiB apart. Only words that get set take memory.
static AWAY: [AtomicU64; 1 << 15] = [const { AtomicU64::new(0) }; 1 << 15];

static PAGE_SHIFT: AtomicU32 = AtomicU32::new(0);

pub fn init() {
    PAGE_SHIFT.store(page_size().ilog2(), Relaxed);
}

#[inline]
fn first_and_last(address: u64, size: u64) -> [u64; 2] {
    [address, address + size.max(1) - 1].map(|byte| byte >> PAGE_SHIFT.load(Relaxed))
}

#[inline]
fn word(page: u64) -> &'static AtomicU64 {
    &AWAY[(page / 64) as usize % AWAY.len()]
}

/// It looks at both ends only, to take constant time.
#[inline]
pub fn may_be_away(address: u64, size: u64) -> bool {
    first_and_last(address, size).into_iter().any(|page| word(page).load(Relaxed) >> (page % 64) & 1 == 1)
}

pub fn set_away(address: u64, size: u64, is_away: bool) {
    let [mut page, last] = first_and_last(address, size);
    while page <= last {
        let count = (64 - page % 64).min(last - page + 1);
        let (bits, old) = (u64::MAX >> (64 - count) << (page % 64), word(page).load(Relaxed));
        word(page).store(if is_away { old | bits } else { old & !bits }, Relaxed);
        page += count;
    }
}
