//! The native half of `CumoPool::Allocator` and `CumoPool::Pool`.

use super::{define_class, memory_pool, stream};
use crate::allocate::{self, Caller, route};
use crate::ruby::error::{self, OrRaise};
use crate::ruby::{argument, gvl, hash, process};
use cumo_pool_core::allocator::{Effort, Meter, Shared};
use cumo_pool_core::base::{Error as CoreError, Kind, Limit};
use cumo_pool_core::pool::{Pool, PoolOptions};
use magnus::prelude::*;
use magnus::{Error, RHash, RModule, Ruby, Value};
use crate::ruby::{function, method};
use std::sync::Arc;

#[magnus::wrap(class = "CumoPool::Native::Allocator", free_immediately, frozen_shareable)]
pub struct RubyAllocator {
    pub inner: Shared,
    pool: Option<Arc<Pool>>,
    meter: Option<Arc<Meter>>,
}

impl RubyAllocator {
    pub fn new(inner: Shared) -> Self {
        Self { inner, pool: None, meter: None }
    }

    pub fn of_meter(meter: Arc<Meter>) -> Self {
        Self { meter: Some(meter.clone()), ..Self::new(meter) }
    }

    /// Whether any of its blocks can be in the card's memory.
    pub fn is_on_card(&self) -> bool {
        self.inner.gives(Kind::Managed) || self.inner.gives(Kind::Device)
    }

    fn new_pool(ruby: &Ruby, kind: Value, device: Value, initial_size: Value, limit: Value) -> Result<Self, Error> {
        let (kind, device) = (argument::kind(ruby, kind)?, argument::device(ruby, device)?);
        let initial_size = argument::bytes(ruby, "initial_size", initial_size)?;
        let limit = match argument::limit(ruby, limit)? {
            Limit::Default => None,
            Limit::Bytes(bytes) => Some(bytes),
            Limit::Share(share) => Some(Limit::share_of(
                share,
                process::runtime().and_then(|runtime| runtime.machine.total(kind, device)).or_raise(ruby)?,
            )),
        };
        let pool = allocate::new_pool(Caller::Buffer(ruby), kind, device, PoolOptions { initial_size, limit })
            .or_raise(ruby)?;
        Ok(Self { pool: Some(pool.clone()), ..Self::new(pool) })
    }

    fn pool(&self, ruby: &Ruby) -> Result<&Pool, Error> {
        let pool = self
            .pool
            .as_deref()
            .ok_or_else(|| Error::new(ruby.exception_type_error(), "this allocator is not a pool"))?;
        pool.check_process().and_then(|()| process::runtime()).or_raise(ruby)?.quarantine.poll(Effort::Grow);
        Ok(pool)
    }

    fn free_all_blocks(ruby: &Ruby, this: &Self, stream: Value) -> Result<(), Error> {
        let stream = stream::last_handle(ruby, stream)?;
        gvl::without(|| process::runtime()?.caches.empty(&*this.inner, stream))?.or_raise(ruby)
    }

    fn stats(ruby: &Ruby, this: &Self) -> Result<RHash, Error> {
        let Some(meter) = &this.meter else { return memory_pool::stats_hash(ruby, &this.pool(ruby)?.stats()) };
        process::runtime().or_raise(ruby)?.quarantine.poll(Effort::Grow);
        let usage = meter.usage().or_raise(ruby)?;
        Ok(hash!(ruby, {
            allocations: usage.allocations,
            frees: usage.frees,
            failures: usage.failures,
            allocated_bytes: usage.allocated_bytes,
            freed_bytes: usage.freed_bytes,
            used_bytes: usage.used_bytes,
            peak_used_bytes: usage.peak_used_bytes,
            allocation_seconds: usage.allocation_time.as_secs_f64(),
            free_seconds: usage.free_time.as_secs_f64(),
        }))
    }

    fn close(ruby: &Ruby, this: &Self) -> Result<(), Error> {
        let pool = this.pool(ruby)?;
        let closed = gvl::without(|| process::runtime()?.caches.close(pool))?;
        if let Err(in_use @ CoreError::InUse { .. }) = &closed
            && let Some(cure) = held_by_cumo(pool)
        {
            return Err(Error::new(ruby.get_inner(&error::GENERAL), format!("{in_use}. {cure}")));
        }
        closed.or_raise(ruby)
    }
}

/// What to do about the blocks of `pool` that Cumo holds, if there are any.
fn held_by_cumo(pool: &Pool) -> Option<String> {
    let addresses = process::started()?.routed_addresses();
    let sizes: Vec<_> = addresses.into_iter().filter_map(|at| pool.block_around(at)).map(|(it, _)| it.size).collect();
    (!sizes.is_empty()).then(|| {
        format!(
            "Cumo holds {} of them ({} bytes), taken inside with_allocator. Free those arrays, or drop them and run \
             GC.start. What remains is a workspace that Cumo keeps until exit, as cuSOLVER's: make the first such \
             call before with_allocator, or leave the pool open and call free_all_blocks",
            sizes.len(),
            sizes.iter().sum::<u64>(),
        )
    })
}

fn with_allocator(ruby: &Ruby, chosen: &RubyAllocator) -> Result<Value, Error> {
    route::with_allocator(ruby, chosen.inner.clone())
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    route::init(ruby);
    define_class::<route::Choice>(ruby, native, "Choice")?;
    let class = define_class::<RubyAllocator>(ruby, native, "Allocator")?;
    native.define_singleton_method("new_pool", function!(RubyAllocator::new_pool, 4))?;
    native.define_singleton_method("with_allocator", function!(with_allocator, 1))?;
    class.define_method("free_all_blocks", method!(RubyAllocator::free_all_blocks, 1))?;
    class.define_method("stats", method!(RubyAllocator::stats, 0))?;
    class.define_method("close", method!(RubyAllocator::close, 0))?;
    class.define_method("closed?", method!(|this: &RubyAllocator| this.pool.as_deref().is_some_and(Pool::is_closed), 0))
}
