//! The peak of used bytes over all lanes, without a shared counter.
//!
//! The lanes' ceilings add up to at most the peak. While each lane stays under its
//! own, no new peak is possible and nothing shared is written.
//!
//! Threads that run at the same instant would pass the room under the peak back and
//! forth forever. So a lane that meets another here keeps its ceiling from then on, and
//! the peak is taken whenever that lane reaches a new height. Only then can it read low.

use super::{Lane, Pool};
use crate::base::sync::{AtomicU64, Mutex};
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub struct Peak {
    bytes: AtomicU64,
    /// Held to change `bytes` or any ceiling.
    sharing: Mutex<()>,
}

impl Pool {
    pub(super) fn used(&self) -> u64 {
        self.all_lanes().map(|lane| lane.used.load(Relaxed)).sum()
    }

    pub(super) fn peak_used(&self) -> u64 {
        self.peak.bytes.load(Relaxed)
    }

    /// Raises the peak if need be and shares out the room under it again: half to the
    /// lane that ran out at `level`, the rest evenly.
    #[cold]
    pub(super) fn update_peak(&self, full_lane: &Lane, level: u64) {
        let _sharing = self.peak.sharing.try_lock().unwrap_or_else(|| {
            full_lane.racing.store(true, Relaxed);
            self.peak.sharing.lock()
        });
        let level_of = |lane: &Lane| if std::ptr::eq(lane, full_lane) { level } else { lane.used.load(Relaxed) };
        let (used, lanes) = self.all_lanes().fold((0, 0), |(used, lanes), lane| (used + level_of(lane), lanes + 1));
        let room = self.peak_used().saturating_sub(used);
        self.peak.bytes.store(used + room, Relaxed);
        let share = room / 2 / lanes;
        for lane in self.all_lanes() {
            let ceiling = if lane.racing.load(Relaxed) {
                level_of(lane).max(lane.ceiling.load(Relaxed))
            } else {
                level_of(lane) + if std::ptr::eq(lane, full_lane) { room - share * (lanes - 1) } else { share }
            };
            lane.ceiling.store(ceiling, Relaxed);
        }
    }

    pub fn reset_peaks(&self) {
        let _growth = self.growth.lock();
        self.counts.peak_reserved.store(self.reserved(), Relaxed);
        let _sharing = self.peak.sharing.lock();
        for lane in self.all_lanes() {
            lane.ceiling.store(0, Relaxed);
            lane.racing.store(false, Relaxed);
        }
        self.peak.bytes.store(self.used(), Relaxed);
    }
}
