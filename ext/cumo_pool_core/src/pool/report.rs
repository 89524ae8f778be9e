//! What a pool can tell about itself. In a forked child, ask `check_process` first.

use super::Pool;
use crate::arena::{Arena, BlockReport, ensure};
use crate::base::StreamHandle;
use crate::base::sync::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Readable while a driver call holds the growth lock.
#[derive(Default)]
pub struct Counts {
    pub reserved: AtomicU64,
    pub peak_used: AtomicU64,
    pub peak_reserved: AtomicU64,
    pub driver_allocations: AtomicU64,
    pub driver_frees: AtomicU64,
}

/// `used_bytes + free_bytes <= reserved_bytes`; the rest is uncut.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stats {
    pub used_bytes: u64,
    pub free_bytes: u64,
    pub reserved_bytes: u64,
    pub peak_used_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub live_blocks: u64,
    pub allocations: u64,
    pub driver_allocations: u64,
    pub driver_frees: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SegmentReport {
    pub address: u64,
    pub size: u64,
    pub stream: StreamHandle,
    pub blocks: Vec<BlockReport>,
}

impl Pool {
    /// Constant time for each lane.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        for state in self.states() {
            let counters = state.arena.counters();
            stats.used_bytes += counters.used;
            stats.free_bytes += counters.cut - counters.used;
            stats.reserved_bytes += counters.reserved;
            stats.allocations += counters.allocations;
            stats.live_blocks += state.arena.live_blocks();
        }
        Stats {
            peak_used_bytes: stats.used_bytes.max(self.counts.peak_used.load(Relaxed)),
            peak_reserved_bytes: stats.reserved_bytes.max(self.counts.peak_reserved.load(Relaxed)),
            driver_allocations: self.counts.driver_allocations.load(Relaxed),
            driver_frees: self.counts.driver_frees.load(Relaxed),
            ..stats
        }
    }

    pub fn reset_peaks(&self) {
        self.counts.peak_reserved.store(self.reserved(), Relaxed);
        self.states().for_each(|mut state| state.peak = state.arena.counters().used);
        self.counts.peak_used.store(self.used(), Relaxed);
    }

    /// The peak is taken whenever a lane reaches a new height of its own, so that the warm path writes nothing shared.
    #[cold]
    pub(super) fn note_peak(&self) {
        self.counts.peak_used.fetch_max(self.used(), Relaxed);
    }

    pub(super) fn used(&self) -> u64 {
        self.all_lanes().map(|lane| lane.used.load(Relaxed)).sum()
    }

    /// Reserved and not used, in the lanes of one device.
    pub fn unused_on(&self, device: u32) -> u64 {
        let states = self.states().filter(|state| state.queue.context.device == device);
        states.map(|state| state.arena.counters().reserved - state.arena.counters().used).sum()
    }

    pub fn free_blocks(&self) -> u64 {
        let count = |arena: &mut Arena| {
            arena.merge_recent();
            arena.counters().free_blocks
        };
        self.states().map(|mut state| count(&mut state.arena)).sum()
    }

    /// The reserved bytes, without a lock.
    pub fn reserved(&self) -> u64 {
        self.counts.reserved.load(Relaxed)
    }

    pub fn largest_free_block(&self) -> u64 {
        self.states().map(|mut state| state.arena.largest_free_block()).max().unwrap_or(0)
    }

    /// The address and the size of every segment.
    pub fn segments(&self) -> Vec<(u64, u64)> {
        let mut extents: Vec<_> = self.states().flat_map(|state| state.arena.extents()).collect();
        extents.sort_unstable();
        extents
    }

    /// Every segment, in order of address.
    pub fn snapshot(&self) -> Vec<SegmentReport> {
        let mut segments = Vec::new();
        for mut state in self.states() {
            let stream = state.queue.stream;
            segments.extend(state.arena.segments().into_iter().map(|(span, blocks)| SegmentReport {
                address: span.address,
                size: span.size,
                stream,
                blocks,
            }));
        }
        segments.sort_by_key(|segment| segment.address);
        segments
    }

    pub(super) fn check_invariants(&self) -> Result<(), String> {
        let _still = (self.releasing.lock(), self.growth.lock());
        let mut reserved = 0;
        for (index, lane) in self.lanes.iter() {
            let state = lane.state.lock();
            state.arena.check()?;
            ensure!(lane.used.load(Relaxed) == state.arena.counters().used);
            for (address, size) in state.arena.extents() {
                ensure!(
                    self.source.segments().find(address).is_some_and(|(it, lane)| (it.size, lane) == (size, index))
                );
                reserved += size;
            }
        }
        ensure!(reserved == self.reserved() && reserved <= self.limit.unwrap_or(u64::MAX));
        Ok(())
    }
}
