//! The peak of used bytes over all lanes, without a shared counter.
//!
//! The lanes' ceilings add up to at most the peak. While each lane stays under its
//! own, no new peak is possible and nothing shared is written.

use super::{Lane, Pool};
use std::sync::atomic::Ordering::Relaxed;

impl Pool {
    pub(super) fn used(&self) -> u64 {
        self.all_lanes().map(|lane| lane.used.load(Relaxed)).sum()
    }

    /// Raises the peak if need be and shares out the room under it again: half to the
    /// lane that ran out, the rest evenly.
    #[cold]
    pub(super) fn update_peak(&self, hungry: &Lane) {
        let mut peak = self.peak_used.lock();
        let (mut used, mut lanes) = (0, 0);
        for lane in self.all_lanes() {
            let level = lane.used.load(Relaxed);
            lane.ceiling.store(level, Relaxed);
            used += level;
            lanes += 1;
        }
        *peak = used.max(*peak);
        let room = *peak - used;
        let share = room / 2 / lanes;
        for lane in self.all_lanes().take(lanes as usize) {
            let extra = if std::ptr::eq(lane, hungry) { room - share * (lanes - 1) } else { share };
            lane.ceiling.store(lane.ceiling.load(Relaxed) + extra, Relaxed);
        }
    }

    pub fn reset_peaks(&self) {
        let _growth = self.growth.lock();
        self.counts.peak_reserved.store(self.reserved(), Relaxed);
        let mut peak = self.peak_used.lock();
        self.all_lanes().for_each(|lane| lane.ceiling.store(0, Relaxed));
        *peak = self.used();
    }
}
