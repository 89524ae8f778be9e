//! A ledger, a timeline and the segments of the peak, kept in step.

use super::{Allocation, Ledger, Timeline};
use crate::base::size::round;
use crate::pool::Pool;
use std::cmp::Reverse;
use std::sync::Arc;

/// Blocks that start in the same one of a segment's cells share a span of the map.
const CELLS: u64 = 256;

/// The offset, size, used bytes and number of some neighbouring blocks; then the stack of the largest, and whether
/// that one was garbage.
pub type Span = (u64, u64, u64, usize, u32, bool);

#[derive(Clone, Default)]
pub struct Recording {
    pub ledger: Ledger,
    pub timeline: Timeline,
    /// The address and size of each segment at the peak.
    segments: Vec<(u64, u64)>,
    /// The driver calls that had been made when they were listed.
    listed_after: u64,
}

impl Recording {
    /// Call it before the block goes back to its pool.
    pub fn free(&mut self, key: u64, by_hand: bool, pools: &[Arc<Pool>]) -> Option<Allocation> {
        self.ledger.free(key, by_hand).inspect(|_| self.leave_peak(pools))
    }

    /// A peak lasts until the next free, so its segments are listed only then, and only if they have changed.
    pub fn leave_peak(&mut self, pools: &[Arc<Pool>]) {
        let calls = || pools.iter().map(|pool| pool.stats()).map(|it| it.driver_allocations + it.driver_frees).sum();
        if std::mem::take(&mut self.ledger.has_new_peak) && calls() != self.listed_after {
            self.listed_after = calls();
            self.segments = pools.iter().flat_map(|pool| pool.segments()).collect();
        }
    }

    /// The size of each segment of the peak, largest first, and the spans of the first `drawn`.
    pub fn map(&self, drawn: usize) -> (Vec<u64>, Vec<Vec<Span>>) {
        let mut segments = self.segments.clone();
        segments.sort_unstable_by_key(|&(address, size)| (Reverse(size), address));
        let mut blocks: Vec<_> = self.ledger.at_peak().filter(|block| block.requested > 0).collect();
        blocks.sort_unstable_by_key(|block| block.address);
        let below = |address: u64| blocks.partition_point(|block| block.address < address);
        let spans = |&(start, size): &(u64, u64)| {
            let cell = |block: &Allocation| (block.address - start) / size.div_ceil(CELLS);
            let groups = blocks[below(start)..below(start + size)].chunk_by(|left, right| cell(left) == cell(right));
            groups.map(|group| span(start, group)).collect()
        };
        (segments.iter().map(|&(_, size)| size).collect(), segments.iter().take(drawn).map(spans).collect())
    }
}

fn span(segment: u64, blocks: &[&Allocation]) -> Span {
    let (first, last) = (blocks[0], blocks[blocks.len() - 1]);
    let largest = blocks.iter().max_by_key(|block| block.requested).unwrap_or(&first);
    let size = last.address + round(last.requested) - first.address;
    let used = blocks.iter().map(|block| round(block.requested)).sum();
    (first.address - segment, size, used, blocks.len(), largest.stack, largest.is_garbage)
}
