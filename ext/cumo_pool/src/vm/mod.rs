//! Calls into Ruby's C API that magnus does not offer: the collector, postponed jobs, frames and object types.
//!
//! Its functions are safe. They use only what Ruby's public headers declare, and read no private struct.

pub mod collect;
pub mod frames;
mod holder;
pub mod job;
mod malloc;
pub mod objects;
pub mod signal;
mod slots;
pub mod stacks;
pub mod statistics;
mod threads;
pub mod types;

pub use holder::{Held, holding};
pub use threads::{has_ractors, ruby_if_usable};

use crate::ruby::{function, protected};
use magnus::prelude::*;
use magnus::{Error, RModule, RString, Ruby, Value};

pub fn copy_bytes(string: RString) -> Vec<u8> {
    // SAFETY: no Ruby code runs while the bytes are copied.
    unsafe { string.as_slice() }.to_vec()
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    threads::init();
    statistics::init(ruby);
    slots::init(ruby)?;
    native.define_singleton_method("bindings", function!(frames::bindings, 0))?;
    native.define_singleton_method("wipe_stack", stacks::wipe_method as unsafe extern "C" fn(Value) -> Value)?;
    native.define_singleton_method("claim_signal", function!(signal::claim, 0))?;
    native.define_singleton_method("expect_ractors", function!(threads::expect_ractors, 0))
}
