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
    pub peak_reserved: AtomicU64,
    pub driver_allocations: AtomicU64,
    pub driver_frees: AtomicU64,
}

/// `used_bytes + free_bytes <= reserved_bytes`; the rest is uncut tails.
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
        for lane in self.all_lanes() {
            let state = lane.state.lock();
            let counters = state.arena.counters();
            stats.used_bytes += counters.used;
            stats.free_bytes += counters.cut - counters.used;
            stats.reserved_bytes += counters.reserved;
            stats.allocations += counters.allocations;
            stats.live_blocks += state.arena.live_blocks();
        }
        Stats {
            peak_used_bytes: stats.used_bytes.max(self.peak.bytes()),
            peak_reserved_bytes: stats.reserved_bytes.max(self.counts.peak_reserved.load(Relaxed)),
            driver_allocations: self.counts.driver_allocations.load(Relaxed),
            driver_frees: self.counts.driver_frees.load(Relaxed),
            ..stats
        }
    }

    pub fn reset_peaks(&self) {
        self.counts.peak_reserved.store(self.reserved(), Relaxed);
        self.peak.reset();
    }

    pub(super) fn used(&self) -> u64 {
        self.all_lanes().map(|lane| lane.share.used.load(Relaxed)).sum()
    }

    /// Reserved and not used, in the lanes of one device.
    pub fn unused_on(&self, device: u32) -> u64 {
        let states =
            self.all_lanes().map(|lane| lane.state.lock()).filter(|state| state.queue.context.device == device);
        states.map(|state| state.arena.counters().reserved - state.arena.counters().used).sum()
    }

    pub fn free_blocks(&self) -> u64 {
        let count = |arena: &mut Arena| {
            arena.merge_recent();
            arena.counters().free_blocks
        };
        self.all_lanes().map(|lane| count(&mut lane.state.lock().arena)).sum()
    }

    /// The reserved bytes, without a lock.
    pub fn reserved(&self) -> u64 {
        self.counts.reserved.load(Relaxed)
    }

    pub fn largest_free_block(&self) -> u64 {
        self.all_lanes().map(|lane| lane.state.lock().arena.largest_free_block()).max().unwrap_or(0)
    }

    /// The address and the size of every segment.
    pub fn segments(&self) -> Vec<(u64, u64)> {
        self.directory.extents()
    }

    /// Every segment, in order of address.
    pub fn snapshot(&self) -> Vec<SegmentReport> {
        let mut segments = Vec::new();
        for lane in self.all_lanes() {
            let mut state = lane.state.lock();
            let stream = state.queue.stream;
            segments.extend(state.arena.segments().map(|(span, blocks)| SegmentReport {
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
        let (mut reserved, mut segments) = (0, 0);
        for (index, lane) in self.lanes.iter() {
            let mut state = lane.state.lock();
            state.arena.check()?;
            ensure!(lane.share.used.load(Relaxed) == state.arena.counters().used);
            ensure!(state.lent.iter().all(|&address| state.arena.block_at(address).is_some()));
            for (span, _) in state.arena.segments() {
                ensure!(self.directory.find(span.address + span.size - 1) == Some(index));
                reserved += span.size;
                segments += 1;
            }
        }
        ensure!(reserved == self.reserved() && segments == self.directory.len());
        ensure!(reserved <= self.limit.unwrap_or(u64::MAX));
        Ok(())
    }
}
