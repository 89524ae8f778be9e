//! One queue's arena behind its lock.

use crate::arena::{Arena, Class};
use crate::sync::{AtomicBool, AtomicU64, Mutex};
use crate::{Owner, Queue};
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

pub struct State {
    pub queue: Queue,
    pub arena: Arena,
    /// Blocks in use on other queues of the same context.
    pub lent: HashSet<u64>,
    /// A lent block has come back, and its borrower's work may be pending: the context
    /// must be waited for before anything is handed out.
    pub unsettled: bool,
}

impl State {
    /// Fails if the lane is another queue's, or has no block ready.
    #[inline]
    pub fn allocate(&mut self, queue: &Queue, size: u64, class: Class, owner: Owner) -> Option<u64> {
        let ready = self.queue.id == queue.id && self.queue.context.id == queue.context.id && !self.unsettled;
        if ready { self.arena.allocate(size, class, owner) } else { None }
    }

    pub fn resize(&mut self, address: u64, size: u64) -> bool {
        !self.unsettled && !self.lent.contains(&address) && self.arena.resize(address, size)
    }
}

/// Aligned so that two lanes share neither a cache line nor its prefetched twin.
#[repr(align(128))]
pub struct Lane {
    pub state: Mutex<State>,
    /// The arena's used bytes, readable without the lock.
    pub used: AtomicU64,
    /// The lane's share of the pool's peak.
    pub ceiling: AtomicU64,
    /// The lane has stopped sharing the peak; its ceiling is its own highest level.
    pub racing: AtomicBool,
}

impl Lane {
    pub fn new(queue: Queue) -> Self {
        let state = State { queue, arena: Arena::new(), lent: HashSet::new(), unsettled: false };
        Self {
            state: Mutex::new(state),
            used: AtomicU64::new(0),
            ceiling: AtomicU64::new(0),
            racing: AtomicBool::new(false),
        }
    }

    /// Returns the used bytes.
    #[inline]
    pub fn publish(&self, state: &State) -> u64 {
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
            state.unsettled = true;
        }
        Some(size)
    }
}
