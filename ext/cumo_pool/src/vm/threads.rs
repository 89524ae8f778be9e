//! Whether the calling native thread may run Ruby, and whether another may be running it too.

use magnus::Ruby;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

unsafe extern "C" {
    /// Exported by every Ruby, and public from 4.0. magnus links to it too.
    fn ruby_thread_has_gvl_p() -> c_int;
}

/// Static destructors may still call, on a thread that Ruby has torn down.
static RUBY_HAS_ENDED: AtomicBool = AtomicBool::new(false);

static HAS_RACTORS: AtomicBool = AtomicBool::new(false);

pub(super) fn has_ended() -> bool {
    RUBY_HAS_ENDED.load(Relaxed)
}

/// Ruby, if this thread may run it now.
pub fn ruby_if_usable() -> Option<Ruby> {
    // SAFETY: the first call works on any thread while Ruby lives, and vouches for the others.
    unsafe {
        let may_run = !has_ended() && ruby_thread_has_gvl_p() != 0 && rb_sys::rb_during_gc() == 0;
        may_run.then(|| Ruby::get_unchecked())
    }
}

pub fn expect_ractors() {
    HAS_RACTORS.store(true, Relaxed);
}

/// Whether a second Ractor may exist.
pub fn has_ractors() -> bool {
    HAS_RACTORS.load(Relaxed)
}

pub fn init() {
    unsafe extern "C" fn note_end(_: *mut rb_sys::ruby_vm_t) {
        RUBY_HAS_ENDED.store(true, Relaxed);
    }

    // SAFETY: this library is never unloaded.
    unsafe { rb_sys::ruby_vm_at_exit(Some(note_end)) };
}
