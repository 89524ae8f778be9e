//! Whether the calling native thread may run Ruby, and whether another may be running it too.

use super::{Checked, private};
use magnus::Ruby;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// `ruby_thread_has_gvl_p`, which is in the public headers only from Ruby 4.0.
static HAS_GVL: OnceLock<unsafe extern "C" fn() -> c_int> = OnceLock::new();

/// Static destructors may still call, on a thread that Ruby has torn down.
static RUBY_HAS_ENDED: AtomicBool = AtomicBool::new(false);

static HAS_RACTORS: AtomicBool = AtomicBool::new(false);

/// Ruby, if this thread is known to be able to run it now.
pub fn ruby_if_usable() -> Option<Ruby> {
    let has_gvl = HAS_GVL.get().filter(|_| !RUBY_HAS_ENDED.load(Relaxed))?;
    // SAFETY: the first call works on any thread while Ruby lives, and vouches for the others.
    unsafe { (has_gvl() != 0 && rb_sys::rb_during_gc() == 0).then(|| Ruby::get_unchecked()) }
}

pub fn expect_ractors() {
    HAS_RACTORS.store(true, Relaxed);
}

/// Whether a second Ractor may exist.
pub fn has_ractors() -> bool {
    HAS_RACTORS.load(Relaxed)
}

pub fn try_out() -> Checked {
    unsafe extern "C" fn note_end(_: *mut rb_sys::ruby_vm_t) {
        RUBY_HAS_ENDED.store(true, Relaxed);
    }

    // SAFETY: that is the function's signature, and this library is never unloaded.
    unsafe {
        _ = HAS_GVL.set(private(c"ruby_thread_has_gvl_p")?);
        rb_sys::ruby_vm_at_exit(Some(note_end));
    }
    Ok(())
}
