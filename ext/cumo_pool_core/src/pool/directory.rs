//! Finding the lane for a queue or an address.
//!
//! The warm path reads a guess without a lock. The lane confirms it under its own, so
//! a stale guess costs only time.

use crate::base::Queue;
use crate::base::sync::{AtomicU32, RwLock};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

/// The model check has few slots, so that guesses collide.
const QUEUE_SLOTS: usize = if cfg!(feature = "model-check") { 2 } else { 1024 };

/// One guess for each 2 MiB, the driver's usual boundary; they repeat every 16 GiB.
const ADDRESS_SHIFT: u32 = 21;
const ADDRESS_SLOTS: usize = if cfg!(feature = "model-check") { 2 } else { 8192 };

pub struct Directory {
    by_queue: [AtomicU32; QUEUE_SLOTS],
    by_address: Box<[AtomicU32; ADDRESS_SLOTS]>,
    lanes: RwLock<FxHashMap<Queue, usize>>,
    /// The end and the lane of each segment, by its start.
    segments: RwLock<BTreeMap<u64, (u64, usize)>>,
}

impl Directory {
    pub fn new() -> Self {
        Self {
            by_queue: [const { AtomicU32::new(0) }; QUEUE_SLOTS],
            by_address: Box::new([const { AtomicU32::new(0) }; ADDRESS_SLOTS]),
            lanes: RwLock::default(),
            segments: RwLock::default(),
        }
    }

    /// Ids count up, so neighbours get different slots. Handles, which stand in for ids
    /// on old drivers, differ in their higher bytes.
    #[inline]
    fn queue_slot(&self, queue: &Queue) -> &AtomicU32 {
        let key = queue.id.wrapping_add(queue.context.id.wrapping_mul(97));
        &self.by_queue[(key ^ key >> 8 ^ key >> 16) as usize % QUEUE_SLOTS]
    }

    #[inline]
    fn address_slot(&self, address: u64) -> &AtomicU32 {
        &self.by_address[(address >> ADDRESS_SHIFT) as usize % ADDRESS_SLOTS]
    }

    #[inline]
    pub fn guess_queue(&self, queue: &Queue) -> usize {
        self.queue_slot(queue).load(Relaxed) as usize
    }

    /// The lane of `queue`, if it has one. Corrects the guess.
    pub fn find_queue(&self, queue: &Queue) -> Option<usize> {
        self.lanes.read().get(queue).copied().inspect(|&lane| self.queue_slot(queue).store(lane as u32, Relaxed))
    }

    /// Gives `lane` to `queue`, and takes it from the queue that had it.
    pub fn assign(&self, lane: usize, queue: &Queue, previous: Option<Queue>) {
        let mut lanes = self.lanes.write();
        previous.map(|previous| lanes.remove(&previous));
        lanes.insert(*queue, lane);
    }

    #[inline]
    pub fn guess_address(&self, address: u64) -> usize {
        self.address_slot(address).load(Relaxed) as usize
    }

    /// The lane whose segment holds `address`. Corrects the guess.
    pub fn find(&self, address: u64) -> Option<usize> {
        let (_, &(end, lane)) = self.segments.read().range(..=address).next_back()?;
        (address < end).then(|| {
            self.address_slot(address).store(lane as u32, Relaxed);
            lane
        })
    }

    pub fn add(&self, address: u64, size: u64, lane: usize) {
        self.segments.write().insert(address, (address + size, lane));
    }

    pub fn remove(&self, address: u64) {
        self.segments.write().remove(&address);
    }

    /// The address and the size of every segment.
    pub fn extents(&self) -> Vec<(u64, u64)> {
        self.segments.read().iter().map(|(&start, &(end, _))| (start, end - start)).collect()
    }

    pub fn len(&self) -> usize {
        self.segments.read().len()
    }
}
