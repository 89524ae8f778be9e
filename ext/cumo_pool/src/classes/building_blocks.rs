//! The native half of the building blocks in `CumoPool::Allocator`.

use super::allocator::RubyAllocator;
use crate::ruby::error::OrRaise;
use crate::ruby::{argument, process};
use cumo_pool_core::allocator::{Cache, Direct, Meter, Router};
use cumo_pool_core::base::{Error as CoreError, Result as CoreResult};
use magnus::prelude::*;
use magnus::{Error, RArray, RModule, Ruby, Value};
use crate::ruby::{function};
use std::sync::Arc;

fn direct(ruby: &Ruby, kind: Value, device: Value) -> Result<RubyAllocator, Error> {
    let (kind, device) = (argument::kind(ruby, kind)?, argument::device(ruby, device)?);
    let source = process::runtime().and_then(|runtime| runtime.machine.source(kind, device)).or_raise(ruby)?;
    Ok(RubyAllocator::new(Arc::new(Direct::new(source))))
}

fn registered(ruby: &Ruby, cache: CoreResult<Cache>) -> Result<RubyAllocator, Error> {
    let cache = Arc::new(cache.or_raise(ruby)?);
    process::runtime().or_raise(ruby)?.caches.register(&cache);
    Ok(RubyAllocator::new(cache))
}

fn fixed(ruby: &Ruby, upstream: &RubyAllocator, min: Value, max: Value, keep: Value) -> Result<RubyAllocator, Error> {
    let (min, max) = (argument::exact(ruby, "min", min)?, argument::exact(ruby, "max", max)?);
    let keep = argument::exact(ruby, "keep", keep)?;
    registered(ruby, Cache::fixed(upstream.inner.clone(), min, max, keep))
}

fn tree(ruby: &Ruby, upstream: &RubyAllocator, max_bytes: Value, threshold: f64) -> Result<RubyAllocator, Error> {
    let max_bytes = argument::bytes(ruby, "max_bytes", max_bytes)?;
    registered(ruby, Cache::tree(upstream.inner.clone(), max_bytes, threshold))
}

fn buckets(ruby: &Ruby, min: Value, max: Value, step: Value) -> Result<RArray, Error> {
    let (min, max) = (argument::exact(ruby, "min", min)?, argument::exact(ruby, "max", max)?);
    let buckets = Router::buckets(min, max, argument::exact(ruby, "step", step)?).or_raise(ruby)?;
    Ok(ruby.ary_from_iter(buckets.into_iter().map(|sizes| sizes.into_inner())))
}

/// `children` has an allocator for each of `buckets`.
fn bucketizer(ruby: &Ruby, min: u64, max: u64, step: u64, children: RArray) -> Result<RubyAllocator, Error> {
    let children =
        children.into_iter().map(|child| <&RubyAllocator>::try_convert(child).map(|child| child.inner.clone()));
    let mut children = children.collect::<Result<Vec<_>, _>>()?.into_iter();
    let next = |sizes| children.next().ok_or_else(|| CoreError::Argument(format!("no allocator for {sizes:?}")));
    Ok(RubyAllocator::new(Arc::new(Router::bucketizer(min, max, step, next).or_raise(ruby)?)))
}

fn segregator(
    ruby: &Ruby,
    threshold: Value,
    small: &RubyAllocator,
    large: &RubyAllocator,
) -> Result<RubyAllocator, Error> {
    let threshold = argument::bytes(ruby, "threshold", threshold)?;
    Ok(RubyAllocator::new(Arc::new(Router::segregator(threshold, small.inner.clone(), large.inner.clone()))))
}

fn fallback(primary: &RubyAllocator, secondary: &RubyAllocator) -> RubyAllocator {
    RubyAllocator::new(Arc::new(Router::fallback(primary.inner.clone(), secondary.inner.clone())))
}

fn meter(upstream: &RubyAllocator) -> RubyAllocator {
    RubyAllocator::of_meter(Arc::new(Meter::new(upstream.inner.clone())))
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("new_direct", function!(direct, 2))?;
    native.define_singleton_method("new_fixed", function!(fixed, 4))?;
    native.define_singleton_method("new_tree", function!(tree, 3))?;
    native.define_singleton_method("buckets", function!(buckets, 3))?;
    native.define_singleton_method("new_bucketizer", function!(bucketizer, 4))?;
    native.define_singleton_method("new_segregator", function!(segregator, 3))?;
    native.define_singleton_method("new_fallback", function!(fallback, 2))?;
    native.define_singleton_method("new_meter", function!(meter, 1))
}
