//! A card that exists only as addresses, for replays, tests and benchmarks.

use super::{Budget, Placement, Segment, Segments, Source};
use crate::base::size::{GRAIN, MAX_BLOCK, PAGE};
use crate::base::{Capacity, Context, Kind, Limit, Limits, Queue, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Only the limit ever refuses.
const ALL_FREE: Capacity = Capacity { free: MAX_BLOCK, total: MAX_BLOCK };

/// Its addresses must never be followed.
pub struct SimulatedSource {
    kind: Kind,
    budget: Budget,
    segments: Segments,
    next: AtomicU64,
}

impl SimulatedSource {
    pub fn with_capacity(kind: Kind, capacity: u64) -> Self {
        let budget = Budget::new(Arc::new(Limits::new(Limit::Bytes(capacity.min(MAX_BLOCK)))), 0, false);
        Self { kind, budget, segments: Segments::default(), next: AtomicU64::new(0) }
    }
}

impl Default for SimulatedSource {
    /// Managed memory without a bound.
    fn default() -> Self {
        Self::with_capacity(Kind::Managed, MAX_BLOCK)
    }
}

impl Source for SimulatedSource {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn acquire(&self, size: u64, queue: &Queue, placement: Placement) -> Result<u64> {
        self.budget.charge(self.kind, size, ALL_FREE)?;
        // The real driver starts large allocations on a page, and packs small ones side by side.
        let alignment = if size > PAGE / 2 { PAGE } else { GRAIN };
        loop {
            // Addresses start again long before they could overflow.
            let start = self.next.fetch_add(size.next_multiple_of(alignment) + alignment - GRAIN, Relaxed) % (1 << 63);
            let address = (PAGE + start).next_multiple_of(alignment);
            if self.segments.add(Segment { address, size, kind: self.kind, context: queue.context, placement }) {
                return Ok(address);
            }
        }
    }

    fn release(&self, address: u64) -> Result<()> {
        self.segments.remove(address).map(|segment| self.budget.refund(self.kind, segment.size))
    }

    fn segments(&self) -> &Segments {
        &self.segments
    }

    fn budget(&self, _: &Context) -> &Budget {
        &self.budget
    }

    fn measure(&self, _: &Context) -> Result<Capacity> {
        Ok(ALL_FREE)
    }
}
