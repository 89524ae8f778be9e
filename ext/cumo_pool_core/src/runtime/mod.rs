//! What one process has of everything: its machine, default pools, caches and gauge.

mod defaults;
mod reclaim;
mod settings;

pub use defaults::DefaultPools;
pub use reclaim::Caches;
pub use settings::Settings;

use crate::allocator::{Allocator, Block, Request, Shared};
use crate::base::sync::Mutex;
use crate::base::{Error, Kind, Owner, Result};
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
    /// The allocator of each of Cumo's blocks that is not from the default pools. Cumo frees by address alone.
    routed: Mutex<HashMap<u64, Shared>>,
}

impl Runtime {
    /// Opens the driver, unless the settings ask for the host.
    pub fn new(settings: Arc<Settings>) -> Result<Self> {
        let machine = Arc::new(Machine::new(settings.backend, &settings.limit)?);
        let (defaults, quarantine) = (Arc::new(DefaultPools::new(&machine, settings)?), Arc::<Quarantine>::default());
        let caches = Caches::new(machine.clone(), quarantine.clone());
        defaults.pools().iter().for_each(|pool| caches.register_pool(pool));
        Ok(Self { machine, defaults, caches, quarantine, gauge: Gauge::default(), routed: Mutex::default() })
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

    /// One attempt, on the `chosen` allocator or else the default pools.
    #[inline]
    pub fn allocate(&self, chosen: Option<&Shared>, request: Request) -> Result<Block> {
        self.quarantine.poll(request.effort);
        let block = chosen.map_or_else(|| self.defaults.allocate(request), |chosen| chosen.allocate(request))?;
        if request.owner == Owner::Cumo {
            self.gauge.rise(block.size);
            if let Some(chosen) = chosen.filter(|_| block.address != 0) {
                self.routed.lock().insert(block.address, chosen.clone());
            }
        }
        Ok(block)
    }

    /// Returns one of Cumo's blocks to whoever gave it, whatever the switch or the device is by now.
    #[inline]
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
