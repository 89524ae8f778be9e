//! A ledger, a timeline and the segments of the peak, kept in step.

use super::{Allocation, Extent, Ledger, SegmentMap, Timeline};
use crate::pool::Pool;
use std::sync::Arc;

/// A peak lasts until the next free, so the segments are listed only then, and only if the driver
/// has been called since they were last listed.
#[derive(Clone, Default)]
pub struct Recording {
    pub ledger: Ledger,
    pub timeline: Timeline,
    at_peak: bool,
    peak_segments: Vec<Extent>,
    /// The driver calls made when `peak_segments` was listed.
    listed_after: u64,
}

impl Recording {
    #[inline]
    pub fn allocate(&mut self, key: u64, allocation: Allocation) {
        self.at_peak |= self.ledger.allocate(key, allocation);
    }

    /// Call it before the block goes back to its pool.
    #[inline]
    pub fn free(&mut self, key: u64, by_hand: bool, pools: &[Arc<Pool>]) -> Option<Allocation> {
        let allocation = self.ledger.free(key, by_hand)?;
        self.leave_peak(pools);
        Some(allocation)
    }

    /// The blocks and segments of the peak.
    pub fn map(&mut self, pools: &[Arc<Pool>]) -> SegmentMap {
        self.leave_peak(pools);
        self.ledger.map(self.peak_segments.clone())
    }

    #[inline]
    fn leave_peak(&mut self, pools: &[Arc<Pool>]) {
        if !std::mem::take(&mut self.at_peak) {
            return;
        }
        let calls =
            pools.iter().map(|pool| pool.stats()).map(|stats| stats.driver_allocations + stats.driver_frees).sum();
        if calls != self.listed_after {
            self.listed_after = calls;
            let segments = pools.iter().flat_map(|pool| pool.segments());
            self.peak_segments = segments.map(|(address, size)| Extent { address, size }).collect();
        }
    }
}
