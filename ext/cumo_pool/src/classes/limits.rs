//! One device's limit, and its free memory.

use crate::gc;
use crate::ruby::error::OrRaise;
use crate::ruby::process::{preview, runtime, settings};
use crate::ruby::{argument, gvl, hash};
use cumo_pool_core::source::Backend;
use magnus::prelude::*;
use magnus::{Error, RHash, RModule, Ruby, Value};
use crate::ruby::{function};

fn set_device_limit(ruby: &Ruby, limit: Value, device: Value) -> Result<(), Error> {
    let (limit, device) = (argument::limit(ruby, limit)?, argument::exact(ruby, "device", device)?);
    if let Some(set) = preview(|it| it.set_device_limit(device, limit))? {
        return set.or_raise(ruby);
    }
    let machine = &runtime().or_raise(ruby)?.machine;
    if machine.backend() == Backend::Host && device == 0 {
        // The host is the only device there, and the settings last through a fork.
        settings().set_limit(limit);
    } else {
        machine.set_device_limit(device, limit).or_raise(ruby)?;
    }
    gc::reconsider();
    Ok(())
}

fn card_memory(ruby: &Ruby) -> Result<RHash, Error> {
    let capacity = match preview(|it| it.capacity())? {
        Some(capacity) => capacity,
        None => gvl::without(|| runtime()?.machine.capacity())?.or_raise(ruby)?,
    };
    Ok(hash!(ruby, { free: capacity.free, total: capacity.total }))
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("set_device_limit", function!(set_device_limit, 2))?;
    native.define_singleton_method("card_memory", function!(card_memory, 0))
}
