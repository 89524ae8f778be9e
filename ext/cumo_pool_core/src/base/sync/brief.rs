//! A lock for work that never waits. Nobody queues for it, so unlocking is a plain store, and a warm
//! allocation takes one locked instruction instead of two.

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub type BriefMutex<T> = lock_api::Mutex<BriefLock, T>;

/// A warm allocation or free ends within this many pauses.
const SPINS: u32 = 64;

pub struct BriefLock(AtomicBool);

impl BriefLock {
    #[cold]
    fn wait(&self) {
        let mut spins = 0..SPINS;
        while self.0.load(Relaxed) || !self.try_lock() {
            if spins.next().is_some() { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }
}

// SAFETY: only the thread whose swap finds the flag clear holds the lock, and acquire pairs with release.
unsafe impl RawMutex for BriefLock {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}
