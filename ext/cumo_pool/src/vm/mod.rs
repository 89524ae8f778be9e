//! The only code that relies on Ruby's internals: private symbols, the layout of objects and fibers, stack
//! frames, and making the collector run.
//!
//! Its functions are safe. Each stands behind a [`Capability`], and falls back on public calls or gives
//! nothing where that is missing.

#[forbid(unsafe_code)]
mod capability;
pub mod collect;
pub mod fibers;
pub mod frames;
mod hashes;
pub mod job;
mod malloc;
pub mod objects;
pub mod release;
mod sentinel;
pub mod stacks;
pub mod statistics;
mod threads;
pub mod types;
pub mod watchlist;

pub use capability::Capability;
pub use sentinel::holding;
pub use threads::ruby_if_usable;

use magnus::prelude::*;
use magnus::{Error, RModule, RString, Ruby, function};
use std::ffi::CStr;

/// Why a capability is missing.
type Checked<T = ()> = Result<T, String>;

/// Runs calls into Ruby that may raise, and returns the exception. `calls` owns nothing that needs a drop.
pub fn protected(calls: impl FnOnce()) -> Result<(), Error> {
    let with_value = || {
        calls();
        rb_sys::Qnil.into()
    };
    magnus::rb_sys::protect(with_value).map(drop)
}

pub fn copy_bytes(string: RString) -> Vec<u8> {
    // SAFETY: no Ruby code runs while the bytes are copied.
    unsafe { string.as_slice() }.to_vec()
}

/// A function that Ruby exports but does not promise. Linking to it would stop the load where it is missing.
///
/// # Safety
/// `F` is the function pointer type of `name`.
unsafe fn private<F: Copy>(name: &CStr) -> Checked<F> {
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        let missing = || format!("Ruby does not export {}", name.to_string_lossy());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address)).ok_or_else(missing)
    }
}

/// Passes if a self-test has found `what` as this layer expects it.
fn expect<T>(found: Option<T>, what: &str) -> Checked<T> {
    found.ok_or_else(|| format!("a self-test did not find {what} as expected"))
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    collect::init(ruby);
    threads::init();
    release::init(ruby);
    capability::settle(ruby);
    native.define_singleton_method("capabilities", function!(capability::describe_all, 0))?;
    native.define_singleton_method("bindings", function!(frames::bindings, 0))?;
    native.define_singleton_method("on_wiped_stack", function!(stacks::on_wiped, 0))?;
    native.define_singleton_method("expect_ractors", function!(threads::expect_ractors, 0))
}
