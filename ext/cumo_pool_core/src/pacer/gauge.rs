//! The part of pacing that is on the warm path.

use crate::base::sync::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// The bytes that Ruby's objects hold, and the level at which a decision is due.
///
/// Updates are plain loads and stores, a few nanoseconds cheaper than locked ones.
/// Ractors can lose one, which only shifts a collection: all decisions use differences.
#[derive(Default)]
#[repr(align(128))]
pub struct Gauge {
    level: AtomicI64,
    alarm: AtomicI64,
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
        self.alarm.store(self.alarm.load(Relaxed).min(level + self.allowance.load(Relaxed)), Relaxed);
    }

    #[inline]
    pub fn level(&self) -> i64 {
        self.level.load(Relaxed)
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.level() > self.alarm.load(Relaxed)
    }

    /// Makes it due once the level is over `allowance` above its lowest from now on.
    pub fn arm(&self, allowance: u64) {
        self.allowance.store(allowance as i64, Relaxed);
        self.alarm.store(self.level() + allowance as i64, Relaxed);
    }
}
