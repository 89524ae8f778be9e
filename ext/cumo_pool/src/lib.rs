//! The Ruby side of the pool. Keywords and defaults are in `lib/`; these methods are
//! positional, and private to the gem.
//!
//! Two rules hold throughout. No Ruby code and no GC runs under a lock, because a GC
//! frees blocks. No Ruby exception crosses a Rust frame that has anything to drop.

mod allocate;
mod attach;
mod c_api;
mod classes;
mod cumo;
#[forbid(unsafe_code)]
mod gc;
#[forbid(unsafe_code)]
mod observe;
mod ruby;
#[forbid(unsafe_code)]
mod scope;
mod vm;

use magnus::{Error, Module, Object, Ruby};

#[magnus::init(name = "cumo_pool")]
fn init(ruby: &Ruby) -> Result<(), Error> {
    // SAFETY: every method below keeps its state behind atomics or locks.
    unsafe { rb_sys::rb_ext_ractor_safe(true) };
    let gem = ruby.define_module("CumoPool")?;
    let native = gem.define_module("Native")?;
    ruby::init(ruby, native)?;
    vm::init(ruby, native)?;
    observe::init(native)?;
    gc::init(native)?;
    scope::init(ruby, native)?;
    classes::init(ruby, gem, native)?;
    native.define_singleton_method("with_limit", ruby::function!(allocate::quota::with_limit, 1))?;
    allocate::rescues::init(ruby, gem)?;
    attach::init(native)?;
    c_api::init(native)
}
