//! Getting back memory that nobody is using. All of it may wait for the card.

use crate::allocator::{Allocator, Cache, Effort};
use crate::base::sync::Mutex;
use crate::base::{Error, Queue, Result, StreamHandle};
use crate::buffer::Quarantine;
use crate::pool::{Pool, Progress};
use crate::source::Machine;
use std::sync::{Arc, Weak};

/// Those that still exist, the oldest first.
struct WeakList<T>(Mutex<Vec<Weak<T>>>);

impl<T> WeakList<T> {
    fn add(&self, item: &Arc<T>) {
        let mut items = self.0.lock();
        items.retain(|item| item.strong_count() > 0);
        items.push(Arc::downgrade(item));
    }

    fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

/// Every allocator that may be caching memory under the limit.
pub struct Caches {
    machine: Arc<Machine>,
    quarantine: Arc<Quarantine>,
    building_blocks: WeakList<Cache>,
    pools: WeakList<Pool>,
}

impl Caches {
    pub(super) fn new(machine: Arc<Machine>, quarantine: Arc<Quarantine>) -> Self {
        Self { machine, quarantine, building_blocks: WeakList(Mutex::default()), pools: WeakList(Mutex::default()) }
    }

    pub fn register(&self, cache: &Arc<Cache>) {
        self.building_blocks.add(cache);
    }

    pub(super) fn register_pool(&self, pool: &Arc<Pool>) {
        self.pools.add(pool);
    }

    /// The default ones first.
    pub fn pools(&self) -> Vec<Arc<Pool>> {
        self.pools.all()
    }

    /// Newest first, so that a cache comes before the upstream that it frees into.
    fn empty_building_blocks(&self, stream: Option<StreamHandle>) -> Result<()> {
        self.building_blocks.all().iter().rev().map(|it| it.release_to_upstream(stream)).fold(Ok(()), Result::and)
    }

    /// Empties every cache but the pool at the address `asked`, which makes its own room.
    pub fn empty_others(&self, asked: Option<usize>) -> Result<()> {
        self.finish_frees();
        let emptied = self.empty_building_blocks(None);
        let others = self.pools().into_iter().filter(|pool| Some(Arc::as_ptr(pool).addr()) != asked);
        others.map(|pool| pool.free_all_blocks(None)).fold(emptied, Result::and)
    }

    pub fn empty_all(&self) -> Result<()> {
        self.empty_others(None)
    }

    pub fn empty(&self, allocator: &dyn Allocator, stream: Option<StreamHandle>) -> Result<()> {
        self.finish_frees();
        allocator.free_all_blocks(stream)
    }

    /// For a stream of ours that has finished its work and been closed.
    pub fn end_stream(&self, queue: &Queue) -> Result<()> {
        self.quarantine.poll(Effort::Grow);
        let emptied = self.empty_building_blocks(Some(queue.stream));
        self.pools().iter().map(|pool| pool.end_stream(|its| its == queue, true)).fold(emptied, Result::and)
    }

    /// [`Pool::age`] for every pool. It never waits.
    pub fn age(&self) {
        self.quarantine.poll(Effort::Cached);
        self.pools().iter().for_each(|pool| pool.age());
    }

    /// One step of [`Pool::release_idle`] for every pool.
    pub fn release_idle(&self) -> Progress {
        self.pools().iter().map(|pool| pool.release_idle()).max().unwrap_or(Progress::Done)
    }

    /// Closes a pool. Blocks that only wait in caches or for a stream do not count as live.
    pub fn close(&self, pool: &Pool) -> Result<()> {
        self.finish_frees();
        match pool.close() {
            Err(Error::InUse { .. }) => self.empty_building_blocks(None)?,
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
        self.building_blocks.all().iter().try_for_each(|cache| cache.check())?;
        self.pools().iter().try_for_each(|pool| pool.check())
    }
}
