//! The part of pacing that is on the warm path.

use crate::base::sync::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// The bytes that Ruby's objects hold, and how far they may rise before a decision is due.
///
/// Updates are plain loads and stores, a few nanoseconds cheaper than locked ones.
/// Ractors can lose one, which only shifts a collection: all decisions use differences.
#[derive(Default)]
#[repr(align(128))]
pub struct Gauge {
    level: AtomicI64,
    /// The lowest level since it was armed.
    lowest: AtomicI64,
    allowance: AtomicI64,
    latest: AtomicI64,
}

impl Gauge {
    #[inline]
    pub fn rise(&self, size: u64) {
        self.level.store(self.level().wrapping_add_unsigned(size), Relaxed);
        self.latest.store(size as i64, Relaxed);
    }

    /// The size of the last block that it rose by.
    pub fn latest(&self) -> u64 {
        self.latest.load(Relaxed) as u64
    }

    #[inline]
    pub fn fall(&self, size: u64) {
        let level = self.level().wrapping_sub_unsigned(size);
        self.level.store(level, Relaxed);
        self.lowest.store(self.lowest.load(Relaxed).min(level), Relaxed);
    }

    #[inline]
    pub fn level(&self) -> i64 {
        self.level.load(Relaxed)
    }

    /// How far the level is above its lowest since it was armed.
    pub fn risen(&self) -> u64 {
        self.level().saturating_sub(self.lowest.load(Relaxed)).max(0) as u64
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.level().wrapping_sub(self.lowest.load(Relaxed)) > self.allowance.load(Relaxed)
    }

    /// Whether a collection now could well free `size` bytes, and would come at most half an allowance early.
    pub fn is_nearly_due_for(&self, size: u64) -> bool {
        let risen = self.risen();
        risen >= size && risen as i64 >= self.allowance.load(Relaxed) / 2
    }

    /// Makes it due once the level is over `allowance` above its lowest from now on.
    pub fn arm(&self, allowance: u64) {
        self.lowest.store(self.level(), Relaxed);
        self.allowance.store(allowance.try_into().unwrap_or(i64::MAX), Relaxed);
    }

    pub fn allowance(&self) -> u64 {
        self.allowance.load(Relaxed) as u64
    }
}
