//! The default pool: its switch and counters, for the current device.

use super::stream;
use crate::gc;
use crate::ruby::error::{self, OrRaise};
use crate::ruby::function;
use crate::ruby::process::{self, runtime, settings};
use crate::ruby::{gvl, hash};
use cumo_pool_core::allocator::Effort;
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::pool::{Pool, Stats};
use cumo_pool_core::source::Backend;
use magnus::prelude::*;
use magnus::{Error, RHash, RModule, Ruby, Symbol, Value};
use std::sync::atomic::Ordering::Relaxed;

/// Reads the current device's pool. Before the first use every counter is zero, and the driver stays closed.
fn read_pool<T: Default>(ruby: &Ruby, read: fn(&Pool) -> T) -> Result<T, Error> {
    if process::is_unused() {
        return Ok(T::default());
    }
    let runtime = runtime().or_raise(ruby)?;
    runtime.quarantine.poll(Effort::Grow);
    Ok(read(runtime.defaults.current().or_raise(ruby)?))
}

fn current_stats(ruby: &Ruby) -> Result<Stats, Error> {
    read_pool(ruby, Pool::stats)
}

pub fn stats_hash(ruby: &Ruby, stats: &Stats) -> Result<RHash, Error> {
    let tally = gc::tally();
    Ok(hash!(ruby, {
        used_bytes: stats.used_bytes,
        free_bytes: stats.free_bytes,
        reserved_bytes: stats.reserved_bytes,
        peak_used_bytes: stats.peak_used_bytes,
        peak_reserved_bytes: stats.peak_reserved_bytes,
        allocations: stats.allocations,
        driver_allocations: stats.driver_allocations,
        driver_frees: stats.driver_frees,
        minor_collections: tally.minor,
        major_collections: tally.major,
        collection_seconds: tally.time.as_secs_f64(),
        out_of_memory_errors: process::started().map_or(0, |runtime| runtime.out_of_memory_errors.load(Relaxed)),
    }))
}

fn backend(ruby: &Ruby) -> Result<Symbol, Error> {
    let on_card = runtime().or_raise(ruby)?.machine.backend() == Backend::Cuda;
    Ok(ruby.to_symbol(if on_card { "cuda" } else { "host" }))
}

/// Returns the bytes that went back. Before the first use there are none, and the driver stays closed.
fn trim(ruby: &Ruby) -> Result<u64, Error> {
    let Some(runtime) = process::started() else { return Ok(0) };
    let before = runtime.reserved();
    gc::collect_now(ruby, runtime, Collection::Major)?;
    gvl::without(|| runtime.caches.empty_all())?.or_raise(ruby)?;
    Ok(before.saturating_sub(runtime.reserved()))
}

/// Keeps the GVL, as Cumo's own does: a stream's finalizer calls it.
fn free_all_blocks(ruby: &Ruby, stream: Value) -> Result<(), Error> {
    let stream = stream::last_handle(ruby, stream)?;
    if process::is_unused() {
        return Ok(());
    }
    let runtime = runtime().or_raise(ruby)?;
    let pool = runtime.defaults.current().or_raise(ruby)?;
    match stream.filter(|handle| !handle.is_null()) {
        // Cumo ends each stream in this way.
        Some(handle) => pool.end_stream(|queue| queue.stream == handle, false).or_raise(ruby),
        None => runtime.caches.empty(&**pool, stream).or_raise(ruby),
    }
}

fn reset_peaks() {
    process::started().into_iter().flat_map(|runtime| runtime.defaults.pools()).for_each(|pool| pool.reset_peaks());
}

fn check(ruby: &Ruby) -> Result<(), Error> {
    let checked = process::started().map_or(Ok(()), |runtime| runtime.caches.check());
    checked.map_err(|why| Error::new(ruby.get_inner(&error::GENERAL), why))
}

/// Like Cumo's own, those behind `Cumo::CUDA::MemoryPool` keep the GVL and check for no interrupt. They call a Ruby
/// method only to ask an object for its stream handle.
pub fn init(native: RModule) -> Result<(), Error> {
    macro_rules! counter {
        ($name:literal, $read:expr) => {
            native.define_singleton_method($name, function!(|ruby: &Ruby| current_stats(ruby).map($read), 0))?
        };
    }
    counter!("used_bytes", |stats| stats.used_bytes);
    counter!("free_bytes", |stats| stats.free_bytes);
    counter!("total_bytes", |stats| stats.used_bytes + stats.free_bytes);
    native.define_singleton_method("n_free_blocks", function!(|ruby: &Ruby| read_pool(ruby, Pool::free_blocks), 0))?;
    native.define_singleton_method("enabled?", function!(|| settings().is_enabled(), 0))?;
    native.define_singleton_method("switch", function!(|on: bool| settings().set_enabled(on), 1))?;
    native.define_singleton_method("free_all_blocks", function!(free_all_blocks, 1))?;
    native.define_singleton_method("trim", function!(trim, 0))?;
    native.define_singleton_method("stats", function!(|ruby: &Ruby| stats_hash(ruby, &current_stats(ruby)?), 0))?;
    native.define_singleton_method("backend", function!(backend, 0))?;
    native.define_singleton_method("reset_peaks", function!(reset_peaks, 0))?;
    native.define_singleton_method("check", function!(check, 0))
}
