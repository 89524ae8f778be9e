//! One process's default pools, budgets and gauge.

use crate::budget::{Budget, LimitCell};
use crate::driver::{Context, Driver};
use crate::pacer::Gauge;
use crate::quarantine::Quarantine;
use crate::source::{Cards, CudaSource, HostSource, Source, host_capacity};
use crate::sync::Mutex;
use crate::{
    Allocator, Block, Buffer, Direct, Error, Kind, Limit, Owner, Pool, PoolOptions, Queue, Request, Result, Settings,
    StreamHandle, StreamRef,
};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Cuda,
    Host,
}

pub struct Runtime {
    settings: Arc<Settings>,
    /// On the host backend or in a forked child, why there are none.
    cards: Result<Arc<Cards>>,
    host: Arc<HostSource>,
    /// One for each device, or one on the host.
    pools: Vec<Arc<Pool>>,
    /// Serves while the pool is off.
    direct: Arc<Direct>,
    /// Blocks from other allocators whose holders know only the address.
    routed: Mutex<HashMap<u64, Arc<dyn Allocator>>>,
    /// Every allocator that may be caching memory under the limit, upstream ones first.
    caches: Mutex<Vec<Weak<dyn Allocator>>>,
    quarantine: Quarantine,
    gauge: Gauge,
}

impl Runtime {
    /// Opens the driver, unless the settings ask for the host.
    pub fn new(settings: impl Into<Arc<Settings>>) -> Result<Self> {
        let settings = settings.into();
        let driver = match settings.backend {
            Some(Backend::Host) => Err(Error::NoDevice("CUMO_MEMORY_POOL_BACKEND is host".into())),
            chosen => match Driver::get() {
                Err(error @ Error::NoDevice(_)) if chosen.is_none() => Err(error),
                // The child of a CUDA process can still make host pools.
                Err(error @ Error::Forked(_)) => Err(error),
                other => Ok(other?),
            },
        };
        // The user's limit is about the backend's memory; beside a card, the host keeps its default.
        let host_limit = if driver.is_ok() { Arc::new(LimitCell::new(Limit::Default)) } else { settings.limit.clone() };
        let host_budget = Arc::new(Budget::new(host_limit));
        let cards = driver.map(|driver| Arc::new(Cards::new(driver, &settings.limit, host_budget.clone())));
        let host = Arc::new(HostSource::new(host_budget));
        let source = |device| -> Arc<dyn Source> {
            match &cards {
                Ok(cards) => Arc::new(CudaSource::new(cards.clone(), settings.kind, device)),
                Err(_) => host.clone(),
            }
        };
        let devices = cards.as_ref().map_or(1, |cards| cards.driver.devices().len() as u32);
        let pools = (0..devices).map(|device| Pool::new(source(Some(device)), PoolOptions::default()).map(Arc::new));
        let (pools, direct) = (pools.collect::<Result<Vec<_>>>()?, Arc::new(Direct::new(source(None))));
        let caches = Mutex::new(pools.iter().map(|pool| Arc::downgrade(pool) as Weak<dyn Allocator>).collect());
        Ok(Self {
            settings,
            cards,
            host,
            pools,
            direct,
            caches,
            routed: Mutex::default(),
            quarantine: Quarantine::default(),
            gauge: Gauge::default(),
        })
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn backend(&self) -> Backend {
        if matches!(self.cards, Err(Error::NoDevice(_))) { Backend::Host } else { Backend::Cuda }
    }

    /// On the host backend, fails with the reason for it.
    pub fn driver(&self) -> Result<&'static Driver> {
        self.cards.as_ref().map(|cards| cards.driver).map_err(Clone::clone)
    }

    #[inline]
    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    pub(crate) fn quarantine(&self) -> &Quarantine {
        &self.quarantine
    }

    /// A source under this process's limits. Without a device, it follows the calling thread's.
    pub fn source(&self, kind: Kind, device: Option<u32>) -> Result<Arc<dyn Source>> {
        if !kind.is_cuda() {
            return match device {
                Some(device) => Err(Error::Argument(format!("device: {device} makes no sense for host memory"))),
                None => Ok(self.host.clone()),
            };
        }
        let cards = self.cards.clone()?;
        device.map(|device| cards.driver.device(device)).transpose()?;
        Ok(Arc::new(CudaSource::new(cards, kind, device)))
    }

    /// The size of the card or the host that memory of `kind` would come from.
    pub fn total(&self, kind: Kind, device: Option<u32>) -> Result<u64> {
        if matches!(kind, Kind::Pinned | Kind::Host) {
            return Ok(host_capacity::measure().total);
        }
        Ok(self.driver()?.device(device.map_or_else(|| self.current_device(), Ok)?)?.total_bytes)
    }

    /// A new pool, on `device` or the calling thread's, whose cache yields to others at the limit.
    pub fn new_pool(&self, kind: Kind, device: Option<u32>, options: PoolOptions) -> Result<Arc<Pool>> {
        let device = if kind.is_cuda() && device.is_none() {
            Some(self.driver().and_then(|_| self.current_device())?)
        } else {
            device
        };
        let source = self.source(kind, device)?;
        let pool = Arc::new(self.reclaiming(|| Pool::new(source.clone(), options))?);
        self.register(Arc::downgrade(&pool) as Weak<dyn Allocator>);
        Ok(pool)
    }

    /// Has an allocator's cache released when memory runs out, and checked by `check`.
    pub fn register(&self, allocator: Weak<dyn Allocator>) {
        let mut caches = self.caches.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(allocator);
    }

    fn caches(&self) -> Vec<Arc<dyn Allocator>> {
        self.caches.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The default pools, by device.
    pub fn pools(&self) -> &[Arc<Pool>] {
        self.quarantine.poll();
        &self.pools
    }

    /// Binds no context, so reading a counter costs no memory on the card.
    pub fn current_device(&self) -> Result<u32> {
        match self.default_driver()? {
            Some(driver) if self.pools.len() > 1 => Ok(driver.bound_context()?.map_or(0, |context| context.device)),
            _ => Ok(0),
        }
    }

    /// The driver behind the default pools; none on the host backend.
    #[inline]
    fn default_driver(&self) -> Result<Option<&'static Driver>> {
        match &self.cards {
            Ok(cards) => Ok(Some(cards.driver)),
            Err(Error::NoDevice(_)) => Ok(None),
            Err(error) => Err(error.clone()),
        }
    }

    pub fn current_pool(&self) -> Result<&Arc<Pool>> {
        Ok(&self.pools()[self.current_device()? as usize])
    }

    /// The queue that `stream` means for the calling thread.
    #[inline]
    pub fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        match self.default_driver()? {
            Some(driver) => driver.queue(stream),
            None => Ok(Queue::without_driver(stream)),
        }
    }

    /// The limit of a default pool's device, in bytes.
    pub fn limit(&self, pool: &Pool) -> Result<u64> {
        pool.source().limit(&pool.source().queue(StreamHandle::NULL)?.context)
    }

    /// The bytes that the current device's default pool could still hand out. Makes no
    /// context, and so fails before the device's first use.
    pub fn room(&self) -> Result<u64> {
        let device = self.current_device()?;
        let (pool, context) = (&self.pools[device as usize], Context::any_of(device));
        let (source, stats) = (pool.source(), pool.stats());
        let idle = stats.reserved_bytes - stats.used_bytes;
        Ok((source.limit(&context)? + idle).saturating_sub(source.reserved(&context)))
    }

    /// Allocates from the current device's default pool, or directly while that is off.
    #[inline]
    pub fn allocate(&self, request: Request) -> Result<Block> {
        self.allocate_as(request, false)
    }

    /// Like `allocate`. `for_host` says that the host is likely to read the block and no kernel
    /// counts into it. If it is tiny, the pool keeps it on the host, where neither side faults on it.
    #[inline]
    pub fn allocate_as(&self, request: Request, for_host: bool) -> Result<Block> {
        let Request { size, stream, owner } = request;
        self.quarantine.poll();
        let queue = self.queue(stream)?;
        let block = if self.settings.is_enabled() {
            let pool = &self.pools[queue.context.device as usize];
            let class = pool.class_of(size, for_host);
            match pool.try_allocate(&queue, size, class, owner) {
                Some(block) => block,
                None => self.reclaiming(|| pool.allocate_slowly(&queue, size, class, owner))?,
            }
        } else {
            self.reclaiming(|| self.direct.allocate(request))?
        };
        if request.owner == Owner::Cumo {
            self.gauge.rise(block.size);
        }
        Ok(block)
    }

    /// Allocates from `allocator` a block that [`Self::free`] can find by its address.
    pub fn allocate_from(&self, allocator: &Arc<dyn Allocator>, request: Request) -> Result<Block> {
        self.quarantine.poll();
        let block = self.reclaiming(|| allocator.allocate(request))?;
        if block.address != 0 {
            self.routed.lock().insert(block.address, allocator.clone());
        }
        if request.owner == Owner::Cumo {
            self.gauge.rise(block.size);
        }
        Ok(block)
    }

    /// Returns a block to whoever gave it, whatever the switch or the device is by now.
    #[inline]
    pub fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        let size = match self.pools.iter().find_map(|pool| pool.try_free(address, owner)) {
            Some(size) => size,
            None => self.free_elsewhere(address, owner)?,
        };
        if owner == Owner::Cumo {
            self.gauge.fall(size);
        }
        Ok(size)
    }

    #[cold]
    fn free_elsewhere(&self, address: u64, owner: Owner) -> Result<u64> {
        let Some(allocator) = self.routed.lock().remove(&address) else { return self.direct.free(address, owner) };
        allocator.free(address, owner).inspect_err(|error| {
            if matches!(error, Error::UnknownBlock(_)) {
                self.routed.lock().insert(address, allocator.clone());
            }
        })
    }

    /// The block from [`Self::allocate`] that holds `address`, and its owner.
    pub fn block_around(&self, address: u64) -> Option<(Block, Owner)> {
        self.pools.iter().find_map(|pool| pool.block_around(address)).or_else(|| self.direct.block_around(address))
    }

    /// A buffer from `allocator`, or from where [`Self::allocate`] would take it.
    pub fn buffer(
        &'static self,
        allocator: Option<&Arc<dyn Allocator>>,
        size: u64,
        stream: &StreamRef,
    ) -> Result<(Buffer, Block)> {
        self.reclaiming(|| self.buffer_at_once(allocator, size, stream))
    }

    /// Like [`Self::buffer`], but runs out of memory without waiting for other caches.
    pub fn buffer_at_once(
        &'static self,
        allocator: Option<&Arc<dyn Allocator>>,
        size: u64,
        stream: &StreamRef,
    ) -> Result<(Buffer, Block)> {
        self.quarantine.poll();
        stream.now(|handle| {
            let allocator: Arc<dyn Allocator> = match allocator {
                Some(allocator) => allocator.clone(),
                None => match self.queue(handle)?.context.device {
                    device if self.settings.is_enabled() => self.pools[device as usize].clone(),
                    _ => self.direct.clone(),
                },
            };
            let block = allocator.allocate(Request { size, stream: handle, owner: Owner::Buffer })?;
            Ok((Buffer::new(self, allocator, block, size, stream.clone()), block))
        })
    }

    /// Runs `attempt`, and once more after emptying every cache if it ran out of memory.
    /// Call it with no allocator's lock held.
    #[inline(never)]
    pub fn reclaiming<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let mut reclaimed = false;
        loop {
            match attempt() {
                Err(Error::OutOfMemory(details)) if !reclaimed && details.requested <= details.limit => {
                    // A failed release is not this request's failure.
                    _ = self.release_caches(None);
                    reclaimed = true;
                }
                done => return done,
            }
        }
    }

    /// Empties the cache of every allocator, for one stream handle or for all.
    #[cold]
    pub fn release_caches(&self, stream: Option<StreamHandle>) -> Result<()> {
        if stream.is_none() {
            self.settle();
        }
        // Downstream ones first, as they free into their upstreams.
        self.caches().iter().rev().map(|cache| cache.free_all_blocks(stream)).fold(Ok(()), Result::and)
    }

    /// Empties one allocator's cache, for one stream handle or for all.
    pub fn free_all_blocks(&self, allocator: &dyn Allocator, stream: Option<StreamHandle>) -> Result<()> {
        self.settle();
        allocator.free_all_blocks(stream)
    }

    /// Closes a pool. Blocks that only wait in caches or for a stream do not count as live.
    pub fn close(&self, pool: &Pool) -> Result<()> {
        self.settle();
        match pool.close() {
            Err(Error::InUse { .. }) => {
                self.caches().iter().rev().try_for_each(|cache| cache.release_to_upstream())?;
                pool.close()
            }
            done => done,
        }
    }

    /// Frees the blocks whose streams have passed them, so that counters are current.
    pub fn poll(&self) {
        self.quarantine.poll();
    }

    /// Finishes the frees that are waiting for a stream, or that the driver refused.
    fn settle(&self) {
        self.quarantine.drain();
        if let Ok(cards) = &self.cards {
            cards.release_strays();
        }
    }

    /// Verifies every live allocator.
    pub fn check(&self) -> Result<(), String> {
        self.caches().iter().try_for_each(|cache| cache.check())
    }
}
