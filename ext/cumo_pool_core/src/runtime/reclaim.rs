//! Getting back memory that nobody is using. All of it may wait for the card.

use crate::allocator::{Allocator, Shared};
use crate::base::sync::Mutex;
use crate::base::{Error, Result, StreamHandle};
use crate::buffer::Quarantine;
use crate::pool::Pool;
use crate::source::Machine;
use std::sync::{Arc, Weak};

/// Every allocator that may be caching memory under the limit.
pub struct Caches {
    machine: Arc<Machine>,
    quarantine: Arc<Quarantine>,
    oldest_first: Mutex<Vec<Weak<dyn Allocator>>>,
    /// Those of them that are pools, the default ones first.
    pools: Mutex<Vec<Weak<Pool>>>,
}

impl Caches {
    pub(super) fn new(machine: Arc<Machine>, quarantine: Arc<Quarantine>) -> Self {
        Self { machine, quarantine, oldest_first: Mutex::default(), pools: Mutex::default() }
    }

    pub fn register(&self, allocator: Shared) {
        let mut caches = self.oldest_first.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(Arc::downgrade(&allocator));
    }

    pub(super) fn register_pool(&self, pool: &Arc<Pool>) {
        self.register(pool.clone());
        let mut pools = self.pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(pool));
    }

    pub fn pools(&self) -> Vec<Arc<Pool>> {
        self.pools.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Newest first, so that a cache comes before the upstream that it frees into.
    fn all(&self) -> Vec<Shared> {
        self.oldest_first.lock().iter().rev().filter_map(Weak::upgrade).collect()
    }

    /// Empties every cache, for one stream handle or for all.
    pub fn empty_all(&self, stream: Option<StreamHandle>) -> Result<()> {
        if stream.is_none() {
            self.finish_frees();
        }
        self.all().iter().map(|cache| cache.free_all_blocks(stream)).fold(Ok(()), Result::and)
    }

    /// Empties every cache but the pool at the address `asked`, which makes its own room.
    pub fn empty_others(&self, asked: Option<usize>) -> Result<()> {
        self.finish_frees();
        let others = self.all().into_iter().filter(|cache| Some(Arc::as_ptr(cache).addr()) != asked);
        others.map(|cache| cache.free_all_blocks(None)).fold(Ok(()), Result::and)
    }

    pub fn empty(&self, allocator: &dyn Allocator, stream: Option<StreamHandle>) -> Result<()> {
        self.finish_frees();
        allocator.free_all_blocks(stream)
    }

    /// Closes a pool. Blocks that only wait in caches or for a stream do not count as live.
    pub fn close(&self, pool: &Pool) -> Result<()> {
        self.finish_frees();
        match pool.close() {
            Err(Error::InUse { .. }) => self.all().iter().try_for_each(|cache| cache.release_to_upstream())?,
            done => return done,
        }
        pool.close()
    }

    /// Finishes the frees that are waiting for a stream, or that the driver refused.
    fn finish_frees(&self) {
        self.quarantine.drain();
        self.machine.retry_releases();
    }

    /// Verifies the bookkeeping of each.
    pub fn check(&self) -> Result<(), String> {
        self.all().iter().try_for_each(|cache| cache.check())
    }
}
