//! Guessing the lane for a queue or an address.
//!
//! The warm path reads a guess without a lock. The lane confirms it under its own, so a stale guess costs only time.

use crate::base::Queue;
use crate::base::sync::{AtomicU32, Mutex};
use crate::source::Segment;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

/// The model check has few slots, so that guesses collide.
const QUEUE_SLOTS: usize = if cfg!(feature = "model-check") { 2 } else { 1024 };

/// One guess for each 512 KiB. They repeat every 8 GiB.
const ADDRESS_SHIFT: u32 = 19;
const ADDRESS_SLOTS: usize = if cfg!(feature = "model-check") { 2 } else { 16384 };

/// The guess where segments meet, as streams' small first ones do. Each thread then goes by its own last answer, and
/// so does not keep locking the lanes of the others.
const MIXED: u32 = u32::MAX;

thread_local! {
    static LAST_MIXED: Cell<u32> = const { Cell::new(0) };
}

pub struct Directory {
    by_queue: [AtomicU32; QUEUE_SLOTS],
    by_address: Box<[AtomicU32; ADDRESS_SLOTS]>,
    /// Changes only under the growth lock.
    pub lanes: Mutex<FxHashMap<Queue, usize>>,
}

impl Directory {
    pub fn new() -> Self {
        Self {
            by_queue: [const { AtomicU32::new(0) }; QUEUE_SLOTS],
            by_address: Box::new([const { AtomicU32::new(0) }; ADDRESS_SLOTS]),
            lanes: Mutex::default(),
        }
    }

    /// Ids count up, so neighbours get different slots. Handles, which stand in for ids
    /// on old drivers, differ in their higher bytes.
    #[inline]
    pub fn guess_for_queue(&self, queue: &Queue) -> &AtomicU32 {
        let key = queue.id.wrapping_add(queue.context.id.wrapping_mul(97));
        &self.by_queue[(key ^ key >> 8 ^ key >> 16) as usize % QUEUE_SLOTS]
    }

    #[inline]
    pub fn guess_for_address(&self, address: u64) -> usize {
        match self.slot_of(address).load(Relaxed) {
            MIXED => LAST_MIXED.get() as usize,
            lane => lane as usize,
        }
    }

    pub fn correct_address(&self, address: u64, segment: &Segment, lane: usize) {
        let whole = segment.address.div_ceil(1 << ADDRESS_SHIFT)..(segment.address + segment.size) >> ADDRESS_SHIFT;
        let is_mixed = !whole.contains(&(address >> ADDRESS_SHIFT));
        if is_mixed {
            LAST_MIXED.set(lane as u32);
        }
        self.slot_of(address).store(if is_mixed { MIXED } else { lane as u32 }, Relaxed);
    }

    #[inline]
    fn slot_of(&self, address: u64) -> &AtomicU32 {
        &self.by_address[(address >> ADDRESS_SHIFT) as usize % ADDRESS_SLOTS]
    }

    /// The lane of `queue`, if it has one. Corrects the guess.
    pub fn find_queue(&self, queue: &Queue) -> Option<usize> {
        self.lanes.lock().get(queue).copied().inspect(|&lane| self.guess_for_queue(queue).store(lane as u32, Relaxed))
    }
}
