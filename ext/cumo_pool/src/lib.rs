//! The Ruby side of the pool. Keywords and defaults are in `lib/`; these methods are
//! positional, and private to the gem.
//!
//! Two rules hold throughout. No Ruby code and no GC runs under a lock, because a GC
//! frees blocks. No Ruby exception crosses a Rust frame that has anything to drop.

mod allocator;
mod argument;
mod attach;
mod buffer;
mod c_api;
mod compose;
mod error;
mod gc;
mod gvl;
mod memory_pool;
mod observe;
mod process;
mod retry;
mod route;
mod stream;

use magnus::{Error, Module, Ruby};

#[magnus::init(name = "cumo_pool")]
fn init(ruby: &Ruby) -> Result<(), Error> {
    // SAFETY: every method below keeps its state behind atomics or locks.
    unsafe { rb_sys::rb_ext_ractor_safe(true) };
    let gem = ruby.define_module("CumoPool")?;
    let native = gem.define_module("Native")?;
    error::init(ruby);
    process::init(ruby, native)?;
    gc::init(ruby, native)?;
    memory_pool::init(native)?;
    stream::init(ruby, native)?;
    buffer::init(ruby, gem, native)?;
    allocator::init(ruby, native)?;
    compose::init(native)?;
    c_api::init(ruby, native)?;
    attach::init(native)?;
    route::init(ruby, native)?;
    observe::init(ruby, native)
}
