//! The allocator that serves when none is chosen: the current device's pool, or the driver while that is off.

use super::Settings;
use crate::allocator::{Allocator, Block, Direct, Request};
use crate::base::sync::AtomicU32;
use crate::base::{Kind, Owner, Queue, Result, StreamHandle};
use crate::driver::Driver;
use crate::pool::{Pool, PoolOptions};
use crate::source::Machine;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct DefaultPools {
    settings: Arc<Settings>,
    machine: Arc<Machine>,
    /// One for each device, or one on the host.
    pools: Vec<Arc<Pool>>,
    direct: Direct,
    /// Where the last free found its block, and so where the next one looks first.
    last_freed: AtomicU32,
    /// Nothing on the host backend and in a forked child.
    driver: Option<&'static Driver>,
}

impl DefaultPools {
    pub(super) fn new(machine: &Arc<Machine>, settings: Arc<Settings>) -> Result<Self> {
        let devices = machine.driver().map(Driver::devices).ok();
        let source = |device| {
            if devices.is_some() { machine.source(settings.kind, device) } else { machine.source(Kind::Host, None) }
        };
        let pool = |device| Pool::new(source(Some(device as u32))?, PoolOptions::default()).map(Arc::new);
        let pools = (0..devices.map_or(1, <[_]>::len)).map(pool).collect::<Result<_>>()?;
        let (direct, driver) = (Direct::new(source(None)?), machine.driver().ok());
        Ok(Self { direct, machine: machine.clone(), pools, settings, last_freed: 0.into(), driver })
    }

    /// By device.
    pub fn pools(&self) -> &[Arc<Pool>] {
        &self.pools
    }

    pub fn current(&self) -> Result<&Arc<Pool>> {
        Ok(&self.pools[self.machine.current_device()? as usize])
    }

    /// The warm path on a card, with a bare address. Whatever else happens is left to `allocate`.
    #[inline(always)]
    pub(super) fn try_allocate(&self, request: &Request) -> Option<u64> {
        let queue = self.driver.filter(|_| self.settings.is_enabled())?.queue(request.stream).ok()?;
        self.pools.get(queue.context.device as usize)?.try_allocate(&queue, request)
    }

    #[inline(always)]
    pub(super) fn try_free(&self, address: u64, owner: Owner) -> Option<u64> {
        self.pools.get(self.last_freed.load(Relaxed) as usize)?.try_free(address, owner)
    }

    /// The live block that holds `address`, and its owner.
    pub fn block_around(&self, address: u64) -> Option<(Block, Owner)> {
        self.pools.iter().find_map(|pool| pool.block_around(address)).or_else(|| self.direct.block_around(address))
    }

    #[inline]
    fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        self.machine.optional_driver()?.map_or(Ok(Queue::without_driver(stream)), |driver| driver.queue(stream))
    }
}

impl Allocator for DefaultPools {
    #[inline]
    fn allocate(&self, request: Request) -> Result<Block> {
        let queue = self.queue(request.stream)?;
        if self.settings.is_enabled() {
            self.pools[queue.context.device as usize].allocate_on(&queue, request)
        } else {
            self.direct.allocate(request)
        }
    }

    #[inline]
    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        let pooled = self.try_free(address, owner).or_else(|| {
            let mut pools = self.pools.iter().zip(0..);
            pools.find_map(|(pool, device)| {
                pool.free_anywhere(address, owner).inspect(|_| self.last_freed.store(device, Relaxed))
            })
        });
        pooled.map_or_else(|| self.direct.free(address, owner), Ok)
    }

    fn owns(&self, address: u64) -> bool {
        self.pools.iter().any(|pool| pool.owns(address)) || self.direct.owns(address)
    }

    fn gives(&self, kind: Kind) -> bool {
        self.direct.gives(kind)
    }

    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool {
        self.direct.find_queue(request, found)
    }

    fn free_would_wait(&self, address: u64) -> bool {
        self.direct.owns(address) && self.direct.free_would_wait(address)
    }

    fn resize_in_place(&self, address: u64, size: u64) -> Option<u64> {
        let pooled = self.pools.iter().find_map(|pool| pool.resize_in_place(address, size));
        pooled.or_else(|| self.direct.resize_in_place(address, size))
    }
}
