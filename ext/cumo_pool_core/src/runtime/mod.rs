//! What one process has of everything: its machine, default pools, caches and gauge.

mod defaults;
mod reclaim;
mod settings;

pub use defaults::DefaultPools;
pub use reclaim::Caches;
pub use settings::{Settings, parse_switch};

use crate::allocator::{Allocator, Block, Effort, Request, Shared};
use crate::base::sync::{AtomicU64, Mutex};
use crate::base::{Context, Error, Kind, Owner, Result, size};
use crate::buffer::Quarantine;
use crate::pacer::Gauge;
use crate::pool::{Pool, PoolOptions};
use crate::source::Machine;
use std::collections::HashMap;
use std::sync::Arc;

pub struct Runtime {
    pub machine: Arc<Machine>,
    pub defaults: Arc<DefaultPools>,
    pub caches: Caches,
    pub quarantine: Arc<Quarantine>,
    pub gauge: Gauge,
    /// How many requests no step of the slow path could help.
    pub out_of_memory_errors: AtomicU64,
    /// The allocator of each of Cumo's blocks that is not from the default pools. Cumo frees by address alone.
    routed: Mutex<HashMap<u64, Shared>>,
}

impl Runtime {
    /// Opens the driver, unless the settings ask for the host.
    pub fn new(settings: Arc<Settings>) -> Result<Self> {
        let machine = Arc::new(Machine::new(settings.backend, &settings.limits)?);
        let (defaults, quarantine) = (Arc::new(DefaultPools::new(&machine, settings)?), Arc::<Quarantine>::default());
        let caches = Caches::new(machine.clone(), quarantine.clone());
        defaults.pools().iter().for_each(|pool| caches.register_pool(pool));
        let (gauge, out_of_memory_errors, routed) = Default::default();
        Ok(Self { machine, defaults, caches, quarantine, gauge, out_of_memory_errors, routed })
    }

    /// A new pool, on `device` or the calling thread's, whose cache is emptied when others run out.
    pub fn new_pool(&self, kind: Kind, mut device: Option<u32>, options: PoolOptions) -> Result<Arc<Pool>> {
        if kind.is_cuda() && device.is_none() {
            device = Some(self.machine.current_device()?);
        }
        let pool = Arc::new(Pool::new(self.machine.source(kind, device)?, options)?);
        self.caches.register_pool(&pool);
        Ok(pool)
    }

    /// The warm path for one of Cumo's arrays in the default pools. Whatever else happens is left to `allocate`.
    #[inline(always)]
    pub fn try_allocate_array(&self, request: &Request) -> Option<u64> {
        self.quarantine.poll(Effort::Cached);
        self.defaults.try_allocate(request).inspect(|_| self.gauge.rise(size::round(request.size)))
    }

    /// The warm path of `free_array`. Says whether it freed the block.
    #[inline(always)]
    pub fn try_free_array(&self, address: u64) -> bool {
        self.defaults.try_free(address, Owner::Cumo).inspect(|&size| self.gauge.fall(size)).is_some()
    }

    /// The bytes that the current device could still give, with those that its pools hold unused. Makes no
    /// context, and so fails before the device's first use.
    pub fn room(&self) -> Result<u64> {
        let device = self.machine.current_device()?;
        let (source, context) = (self.defaults.pools()[device as usize].source(), Context::any_of(device));
        let pools =
            self.caches.pools().into_iter().filter(|pool| pool.kind().is_on_card() == source.kind().is_on_card());
        let unused: u64 = pools.map(|pool| pool.unused_on(device)).sum();
        Ok(source.limit(&context)?.saturating_add(unused).saturating_sub(source.reserved(&context)))
    }

    /// What all allocators hold, on every card and on the host.
    pub fn reserved(&self) -> u64 {
        self.machine.reserved()
    }

    /// One attempt, on the `chosen` allocator or else the default pools.
    #[inline]
    pub fn allocate(&self, chosen: Option<&Shared>, request: Request) -> Result<Block> {
        self.quarantine.poll(request.effort);
        let request = Request { young: self.gauge.risen(), ..request };
        let block = chosen.map_or_else(|| self.defaults.allocate(request), |chosen| chosen.allocate(request))?;
        if request.owner == Owner::Cumo {
            self.gauge.rise(block.size);
            if let Some(chosen) = chosen.filter(|_| block.address != 0) {
                self.routed.lock().insert(block.address, chosen.clone());
            }
        }
        Ok(block)
    }

    /// The addresses of Cumo's blocks that are not from the default pools.
    pub fn routed_addresses(&self) -> Vec<u64> {
        self.routed.lock().keys().copied().collect()
    }

    /// Returns one of Cumo's blocks to whoever gave it, whatever the switch or the device is by now.
    pub fn free_array(&self, address: u64) -> Result<()> {
        let size = match self.defaults.free(address, Owner::Cumo) {
            Err(unknown @ Error::UnknownBlock(_)) => {
                let chosen = self.routed.lock().remove(&address);
                chosen.ok_or(unknown)?.free(address, Owner::Cumo)
            }
            freed => freed,
        };
        size.map(|size| self.gauge.fall(size))
    }
}
