//! One queue's arena behind its lock.

use crate::arena::{Arena, Class};
use crate::base::sync::{AtomicBool, AtomicU64, Mutex};
use crate::base::{Owner, Queue};
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

pub struct LaneState {
    pub queue: Queue,
    pub arena: Arena,
    /// Blocks in use on other queues of the same context.
    pub lent: HashSet<u64>,
    /// Lent blocks that have come back. Their borrowers' work may be pending, so nothing is handed
    /// out until the context has been waited for.
    pub returned_loans: u64,
}

impl LaneState {
    /// Fails if the lane is another queue's, or has no block ready.
    #[inline]
    pub fn allocate(&mut self, queue: &Queue, size: u64, class: Class, owner: Owner) -> Option<u64> {
        let ready = self.queue.id == queue.id && self.queue.context.id == queue.context.id && self.returned_loans == 0;
        if ready { self.arena.allocate(size, class, owner) } else { None }
    }

    pub fn resize(&mut self, address: u64, size: u64) -> bool {
        self.returned_loans == 0 && !self.lent.contains(&address) && self.arena.resize(address, size)
    }
}

/// Aligned so that two lanes share neither a cache line nor its prefetched twin.
#[repr(align(128))]
pub struct Lane {
    pub state: Mutex<LaneState>,
    /// The arena's used bytes, readable without the lock.
    pub used: AtomicU64,
    /// The lane's share of the pool's peak.
    pub ceiling: AtomicU64,
    /// The lane has stopped sharing the peak; its ceiling is its own highest level.
    pub racing: AtomicBool,
}

impl Lane {
    pub fn new(queue: Queue) -> Self {
        let state = LaneState { queue, arena: Arena::new(), lent: HashSet::new(), returned_loans: 0 };
        Self { state: Mutex::new(state), used: 0.into(), ceiling: 0.into(), racing: false.into() }
    }

    /// Returns the used bytes.
    #[inline]
    pub fn publish(&self, state: &LaneState) -> u64 {
        let used = state.arena.counters().used;
        self.used.store(used, Relaxed);
        used
    }

    #[inline]
    pub fn free(&self, address: u64, owner: Owner) -> Option<u64> {
        let mut state = self.state.lock();
        let size = state.arena.free(address, owner)?;
        self.publish(&state);
        if !state.lent.is_empty() && state.lent.remove(&address) {
            state.returned_loans += 1;
        }
        Some(size)
    }
}
