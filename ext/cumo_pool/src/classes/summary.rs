//! The state of the default pools and of the cards, for the summary, the snapshot and the doctor.

use super::memory_pool::stats_hash;
use crate::ruby::error::OrRaise;
use crate::ruby::process::{self, runtime, settings};
use crate::ruby::{fill, hash};
use cumo_pool_core::allocator::Effort;
use cumo_pool_core::base::Owner;
use cumo_pool_core::base::size::Human;
use cumo_pool_core::driver::Device;
use cumo_pool_core::pool::{BlockReport, BlockState, Stats};
use magnus::prelude::*;
use magnus::{Error, RArray, RHash, RModule, Ruby};
use crate::ruby::{function};

/// The devices that have been used, or else the current one. Asking any other for its limit would
/// make a context on it, which takes memory.
fn devices(ruby: &Ruby) -> Result<RArray, Error> {
    if process::would_start_cuda() {
        let limit = settings().limits.plain();
        return ruby.ary_try_from_iter([device_hash(ruby, 0, Some("not used yet"), &Stats::default(), limit, 0)]);
    }
    let runtime = runtime().or_raise(ruby)?;
    runtime.quarantine.poll(Effort::Grow);
    let pools = runtime.defaults.pools();
    let mut listed: Vec<usize> = (0..pools.len()).filter(|&device| pools[device].stats().allocations > 0).collect();
    if listed.is_empty() {
        listed.push(runtime.machine.current_device().or_raise(ruby)? as usize);
    }
    ruby.ary_try_from_iter(listed.into_iter().map(|device| {
        let pool = &pools[device];
        let name = runtime.machine.driver().ok().map(|driver| driver.devices()[device].name.as_str());
        // After a fault on the card it cannot be asked, and the other figures still matter.
        let limit = pool.source().current_limit().ok();
        device_hash(ruby, device, name, &pool.stats(), limit, pool.largest_free_block())
    }))
}

fn device_hash(
    ruby: &Ruby,
    device: usize,
    name: Option<&str>,
    stats: &Stats,
    limit: Option<u64>,
    largest_free: u64,
) -> Result<RHash, Error> {
    Ok(fill!(ruby, stats_hash(ruby, stats)?, {
        device: device,
        name: name,
        limit_bytes: limit,
        largest_free_bytes: largest_free,
    }))
}

fn block(ruby: &Ruby, block: &BlockReport) -> Result<RHash, Error> {
    let (state, owner) = match block.state {
        BlockState::Used(Owner::Cumo) => ("used", Some("cumo")),
        BlockState::Used(Owner::Buffer) => ("used", Some("buffer")),
        BlockState::Used(Owner::Native) => ("used", Some("native")),
        BlockState::Free => ("free", None),
        BlockState::Uncut => ("uncut", None),
    };
    Ok(hash!(ruby, {
        address: block.address,
        size: block.size,
        state: ruby.sym_new(state),
        owner: owner.map(|owner| ruby.sym_new(owner)),
    }))
}

fn snapshot(ruby: &Ruby) -> Result<RArray, Error> {
    let segments = ruby.ary_new();
    process::started().inspect(|runtime| runtime.quarantine.poll(Effort::Grow));
    for (device, pool) in process::started().into_iter().flat_map(|runtime| runtime.defaults.pools()).enumerate() {
        for segment in pool.snapshot() {
            segments.push(hash!(ruby, {
                device: device,
                stream: segment.stream.0,
                address: segment.address,
                size: segment.size,
                blocks: ruby.ary_try_from_iter(segment.blocks.iter().map(|report| block(ruby, report)))?,
            }))?;
        }
    }
    Ok(segments)
}

/// Raises `NoDeviceError`, with the reason, on the host backend.
fn driver(ruby: &Ruby) -> Result<RHash, Error> {
    let driver = runtime().and_then(|runtime| runtime.machine.driver()).or_raise(ruby)?;
    let card = |card: &Device| -> Result<RHash, Error> {
        Ok(hash!(ruby, {
            name: card.name.as_str(),
            total_bytes: card.total_bytes,
            managed: card.has_managed_memory,
            prefetch: card.has_concurrent_managed_access,
        }))
    };
    Ok(hash!(ruby, { version: driver.version(), cards: ruby.ary_try_from_iter(driver.devices().iter().map(card))? }))
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("devices", function!(devices, 0))?;
    native.define_singleton_method("snapshot", function!(snapshot, 0))?;
    native.define_singleton_method("driver", function!(driver, 0))?;
    native.define_singleton_method("format_bytes", function!(|bytes: u64| Human(bytes).to_string(), 1))?;
    native.define_singleton_method("idle_seconds", function!(|| settings().idle.map(|idle| idle.as_secs_f64()), 0))?;
    native.define_singleton_method("pacing?", function!(|| settings().pacing, 0))
}
