//! The limits, and the memory that they are about.

use crate::gc;
use crate::ruby::error::OrRaise;
use crate::ruby::process::{runtime, settings, would_start_cuda};
use crate::ruby::{argument, gvl, hash};
use cumo_pool_core::base::{Error as CoreError, Limits};
use cumo_pool_core::source::Backend;
use magnus::prelude::*;
use magnus::{Error, RHash, RModule, Ruby, Value};
use crate::ruby::{function};

fn limit(ruby: &Ruby) -> Result<u64, Error> {
    let measured = || runtime()?.defaults.current()?.source().current_limit();
    settings().limits.plain().filter(|_| would_start_cuda()).map_or_else(measured, Ok).or_raise(ruby)
}

fn set_limit(ruby: &Ruby, limit: Value) -> Result<(), Error> {
    settings().set_limit(argument::limit(ruby, limit)?);
    gc::reconsider();
    Ok(())
}

/// Before the first use nobody knows which devices there are, and a worker may see other ones than its master.
fn set_device_limit(ruby: &Ruby, limit: Value, device: Value) -> Result<(), Error> {
    let (limit, device) = (argument::limit(ruby, limit)?, argument::exact::<u32>(ruby, "device", device)?);
    if !would_start_cuda() {
        let machine = &runtime().or_raise(ruby)?.machine;
        if (machine.backend(), device) != (Backend::Host, 0) {
            machine.driver().and_then(|driver| driver.device(device)).or_raise(ruby)?;
        }
    }
    if device as usize >= Limits::DEVICES {
        return Err(CoreError::Argument(format!("device must be under {}, but is {device}", Limits::DEVICES)))
            .or_raise(ruby);
    }
    settings().limits.set(limit, Some(device as usize));
    gc::reconsider();
    Ok(())
}

fn set_garbage_limit(ruby: &Ruby, limit: Value) -> Result<(), Error> {
    settings().set_garbage_limit(argument::limit(ruby, limit)?).or_raise(ruby)?;
    gc::reconsider();
    Ok(())
}

fn card_memory(ruby: &Ruby) -> Result<RHash, Error> {
    let capacity = gvl::without(|| runtime()?.machine.capacity())?.or_raise(ruby)?;
    Ok(hash!(ruby, { free: capacity.free, total: capacity.total }))
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("limit", function!(limit, 0))?;
    native.define_singleton_method("limit=", function!(set_limit, 1))?;
    native.define_singleton_method("set_device_limit", function!(set_device_limit, 2))?;
    native.define_singleton_method("garbage_limit", function!(|| settings().garbage_limit(), 0))?;
    native.define_singleton_method("garbage_limit=", function!(set_garbage_limit, 1))?;
    native.define_singleton_method("card_memory", function!(card_memory, 0))
}
