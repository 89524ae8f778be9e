//! One queue's arena behind its lock.

use crate::arena::{Arena, Class};
use crate::base::sync::{AtomicU64, BriefMutex};
use crate::base::{Owner, Queue};

pub struct LaneState {
    pub queue: Queue,
    pub arena: Arena,
    /// Once its stream has ended, the arena's stamp at that moment.
    pub ended: Option<u64>,
    /// The most that it has had in use.
    pub peak: u64,
}

impl LaneState {
    #[inline]
    pub fn allocate(&mut self, queue: &Queue, size: u64, class: Class, owner: Owner) -> Option<u64> {
        let is_own = self.queue.id == queue.id && self.queue.context.id == queue.context.id && self.ended.is_none();
        if is_own { self.arena.allocate(size, class, owner) } else { None }
    }

    /// Whether its stream has ended, and that stream's work is done. Its free blocks can then serve any other.
    pub fn is_spare(&self) -> bool {
        self.ended.is_some_and(|stamp| self.arena.has_settled(stamp))
    }
}

/// Aligned so that two lanes share neither a cache line nor its prefetched twin.
#[repr(align(128))]
pub struct Lane {
    pub state: BriefMutex<LaneState>,
    /// The arena's used bytes, readable without its lock.
    pub used: AtomicU64,
}

impl Lane {
    pub fn new(queue: Queue) -> Self {
        let state = LaneState { queue, arena: Arena::new(), ended: None, peak: 0 };
        Self { state: BriefMutex::new(state), used: AtomicU64::new(0) }
    }
}
