//! One queue's arena behind its lock.

use super::peak::PeakShare;
use crate::arena::{Arena, Class};
use crate::base::sync::BriefMutex;
use crate::base::{Owner, Queue};
use rustc_hash::FxHashSet;

pub struct LaneState {
    pub queue: Queue,
    pub arena: Arena,
    /// Blocks in use on other queues of the same context.
    pub lent: FxHashSet<u64>,
    /// How many lent blocks have ever come back.
    pub returned_loans: u64,
    /// A borrower's work may be pending, so nothing is handed out until the context has been waited for.
    pub needs_wait: bool,
}

impl LaneState {
    #[inline]
    pub fn is_ready_for(&self, queue: &Queue) -> bool {
        self.queue.id == queue.id && self.queue.context.id == queue.context.id && !self.needs_wait
    }

    #[inline]
    pub fn allocate(&mut self, queue: &Queue, size: u64, class: Class, owner: Owner) -> Option<u64> {
        if self.is_ready_for(queue) { self.arena.allocate(size, class, owner) } else { None }
    }

    #[inline]
    pub fn free(&mut self, address: u64, owner: Owner) -> Option<u64> {
        let size = self.arena.free(address, owner)?;
        if !self.lent.is_empty() {
            self.end_loan(address);
        }
        Some(size)
    }

    #[cold]
    fn end_loan(&mut self, address: u64) {
        if self.lent.remove(&address) {
            self.returned_loans += 1;
            self.needs_wait = true;
        }
    }

    pub fn resize(&mut self, address: u64, size: u64) -> bool {
        !self.needs_wait && !self.lent.contains(&address) && self.arena.resize(address, size)
    }
}

/// Aligned so that two lanes share neither a cache line nor its prefetched twin.
#[repr(align(128))]
pub struct Lane {
    pub state: BriefMutex<LaneState>,
    pub share: std::sync::Arc<PeakShare>,
}

impl Lane {
    pub fn new(queue: Queue) -> Self {
        let state =
            LaneState { queue, arena: Arena::new(), lent: Default::default(), returned_loans: 0, needs_wait: false };
        Self { state: BriefMutex::new(state), share: Default::default() }
    }
}
