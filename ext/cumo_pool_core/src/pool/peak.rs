//! The peak of used bytes over all lanes, without a shared counter, in constant time.
//!
//! The few lanes that are active have ceilings, which with the other lanes' bytes add up to at most the
//! peak. While each stays under its own, no new peak is possible and nothing shared is written. An
//! inactive lane has a ceiling of zero, so its next allocation or free makes it active.
//!
//! Threads that run at the same instant would pass the room under the peak back and forth forever. So a
//! lane that meets another here stays active and keeps its ceiling, and the peak is taken whenever that
//! lane reaches a new height. Only then can it read low.

use crate::base::sync::{AtomicBool, AtomicU64, Mutex};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Covers the streams that one thread takes turns on, and keeps an update short.
const ACTIVE_LANES: usize = if cfg!(feature = "model-check") { 2 } else { 8 };

/// One lane's part in the peak, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct PeakShare {
    /// The arena's used bytes, readable without its lock.
    pub used: AtomicU64,
    ceiling: AtomicU64,
    /// While the lane is inactive, its part of `inactive_bytes`.
    counted: AtomicU64,
    racing: AtomicBool,
}

impl PeakShare {
    /// Whether the peak must be updated, now that the lane has this many used bytes.
    #[inline]
    pub fn is_exceeded_by(&self, used: u64) -> bool {
        used >= self.ceiling.load(Relaxed)
    }
}

#[derive(Default)]
struct Sharing {
    /// The longest active first.
    active: Vec<Arc<PeakShare>>,
    inactive_bytes: u64,
}

impl Sharing {
    fn deactivate(&mut self, index: usize) {
        let share = self.active.remove(index);
        share.ceiling.store(0, Relaxed);
        share.racing.store(false, Relaxed);
        let used = share.used.load(Relaxed);
        share.counted.store(used, Relaxed);
        self.inactive_bytes += used;
    }
}

#[derive(Default)]
pub struct Peak {
    bytes: AtomicU64,
    sharing: Mutex<Sharing>,
}

impl Peak {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Raises the peak if need be and shares out the room under it again: half to the lane that
    /// reached `level`, the rest evenly.
    #[cold]
    pub fn update(&self, lane: &Arc<PeakShare>, level: u64) {
        let (mut sharing, raced) =
            self.sharing.try_lock().map_or_else(|| (self.sharing.lock(), true), |guard| (guard, false));
        lane.racing.fetch_or(raced, Relaxed);
        if lane.ceiling.load(Relaxed) == 0 {
            let calm = sharing.active.iter().position(|share| !share.racing.load(Relaxed));
            if let Some(index) = calm.filter(|_| sharing.active.len() >= ACTIVE_LANES) {
                sharing.deactivate(index);
            }
            sharing.inactive_bytes -= lane.counted.load(Relaxed);
            sharing.active.push(lane.clone());
        }
        let level_of = |share: &Arc<PeakShare>| if Arc::ptr_eq(share, lane) { level } else { share.used.load(Relaxed) };
        let used = sharing.inactive_bytes + sharing.active.iter().map(level_of).sum::<u64>();
        let (room, lanes) = (self.bytes().saturating_sub(used), sharing.active.len() as u64);
        self.bytes.store(used + room, Relaxed);
        let even = room / 2 / lanes;
        for share in &sharing.active {
            // One more than the highest level that is allowed, so that it is never zero.
            let ceiling = if share.racing.load(Relaxed) {
                (level_of(share) + 1).max(share.ceiling.load(Relaxed))
            } else {
                level_of(share) + 1 + if Arc::ptr_eq(share, lane) { room - even * (lanes - 1) } else { even }
            };
            share.ceiling.store(ceiling, Relaxed);
        }
    }

    pub fn reset(&self) {
        let mut sharing = self.sharing.lock();
        while let Some(last) = sharing.active.len().checked_sub(1) {
            sharing.deactivate(last);
        }
        self.bytes.store(sharing.inactive_bytes, Relaxed);
    }
}
