//! The native half of `CumoPool::Allocator` and `CumoPool::Pool`.

use crate::buffer::Buffer;
use crate::error::OrRaise;
use crate::retry::{Source, retrying};
use crate::{argument, compose, gvl, memory_pool, process, stream};
use cumo_pool_core::compose::Meter;
use cumo_pool_core::{Kind, Limit, Pool, PoolOptions};
use magnus::prelude::*;
use magnus::typed_data::DataTypeBuilder;
use magnus::value::Lazy;
use magnus::{DataType, DataTypeFunctions, Error, RClass, RHash, RModule, Ruby, TypedData, Value, function, method};
use std::sync::Arc;

pub struct Allocator {
    pub inner: Arc<dyn cumo_pool_core::Allocator>,
    pool: Option<Arc<Pool>>,
    meter: Option<Arc<Meter>>,
}

impl DataTypeFunctions for Allocator {}

/// Anonymous, because `Native` is a private constant that a path could not name.
static CLASS: Lazy<RClass> = Lazy::new(|ruby| {
    let class = RClass::new(ruby.class_object()).expect("Object can be subclassed");
    class.undef_default_alloc_func();
    class
});

// SAFETY: the class is used for this type alone, and has no allocator.
unsafe impl TypedData for Allocator {
    fn class(ruby: &Ruby) -> RClass {
        ruby.get_inner(&CLASS)
    }

    fn data_type() -> &'static DataType {
        static TYPE: DataType =
            DataTypeBuilder::<Allocator>::new(c"CumoPool::Allocator").free_immediately().frozen_shareable().build();
        &TYPE
    }
}

impl Allocator {
    pub fn new(inner: Arc<dyn cumo_pool_core::Allocator>) -> Self {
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
                process::runtime().and_then(|runtime| runtime.total(kind, device)).or_raise(ruby)?,
            )),
        };
        let pool = retrying(ruby, Source::Chosen, |runtime| {
            gvl::without(|| runtime.new_pool(kind, device, PoolOptions { initial_size, limit }))
        })?;
        Ok(Self { pool: Some(pool.clone()), ..Self::new(pool) })
    }

    fn pool(&self, ruby: &Ruby) -> Result<&Pool, Error> {
        let pool = self
            .pool
            .as_deref()
            .ok_or_else(|| Error::new(ruby.exception_type_error(), "this allocator is not a pool"))?;
        pool.check_process().and_then(|()| process::runtime()).or_raise(ruby)?.poll();
        Ok(pool)
    }

    fn owns(&self, buffer: &Buffer) -> bool {
        buffer.inner.address().is_ok_and(|address| self.inner.owns(address))
    }

    fn free_all_blocks(ruby: &Ruby, this: &Self, stream: Value) -> Result<(), Error> {
        let stream = stream::last_handle(ruby, stream)?;
        gvl::without(|| process::runtime()?.free_all_blocks(&*this.inner, stream))?.or_raise(ruby)
    }

    fn stats(ruby: &Ruby, this: &Self) -> Result<RHash, Error> {
        match &this.meter {
            Some(meter) => compose::usage_hash(ruby, meter),
            None => memory_pool::stats_hash(ruby, &this.pool(ruby)?.stats()),
        }
    }

    fn close(ruby: &Ruby, this: &Self) -> Result<(), Error> {
        let pool = this.pool(ruby)?;
        gvl::without(|| process::runtime()?.close(pool))?.or_raise(ruby)
    }
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    let class = Allocator::class(ruby);
    native.define_singleton_method("new_pool", function!(Allocator::new_pool, 4))?;
    class.define_method("owns?", method!(Allocator::owns, 1))?;
    class.define_method("free_all_blocks", method!(Allocator::free_all_blocks, 1))?;
    class.define_method("stats", method!(Allocator::stats, 0))?;
    class.define_method("close", method!(Allocator::close, 0))?;
    class.define_method(
        "closed?",
        method!(|this: &Allocator| this.pool.as_ref().is_some_and(|pool| pool.is_closed()), 0),
    )
}
