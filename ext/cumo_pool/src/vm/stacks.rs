//! Clearing the machine stack. The GC takes any word on it for a reference, also one that a finished call left.

use rb_sys::VALUE;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

/// More than a collection uses of the stack before it scans it, and little of a fiber's.
const STALE_BYTES: usize = 32 << 10;

/// An address that the calls of a collection from here would not pass.
#[inline(never)]
pub fn depth() -> usize {
    let here = 0u8;
    std::ptr::from_ref(std::hint::black_box(&here)).addr() - STALE_BYTES
}

/// Overwrites the words that finished calls have left just below the caller's frame.
#[inline(never)]
pub fn wipe() {
    std::hint::black_box(&mut [0u8; STALE_BYTES]);
}

/// As a Ruby method, with no frame to speak of. The next method's frames then lie on clean words.
pub extern "C" fn wipe_method(receiver: magnus::Value) -> magnus::Value {
    wipe();
    receiver
}

/// Has each later thread of this Ractor wipe its stack before it runs its block.
pub fn wipe_new_threads(_gvl: &magnus::Ruby) -> Result<(), magnus::Error> {
    unsafe extern "C" fn begins(_: rb_sys::rb_event_flag_t, _: VALUE, _: VALUE, _: rb_sys::ID, _: VALUE) {
        wipe();
    }

    // SAFETY: the GVL is held, and the hook calls nothing of Ruby's.
    super::protected(|| unsafe {
        rb_sys::rb_remove_event_hook(Some(begins));
        rb_sys::rb_add_event_hook(Some(begins), rb_sys::RUBY_EVENT_THREAD_BEGIN, rb_sys::Qnil.into());
    })
}

/// Wipes down to a [`depth`] that this stack has had.
#[inline(never)]
pub fn wipe_to(deepest: usize) {
    let mut zeros = [0u8; STALE_BYTES / 8];
    if std::hint::black_box(&mut zeros).as_ptr().addr() > deepest {
        wipe_to(deepest);
    }
    std::hint::black_box(&zeros);
}

/// A call that has yet to return: its function's stack pointer, and where that function goes on.
#[derive(Debug, Clone, Copy)]
pub struct NativeFrame {
    pub bottom: usize,
    pub resumes_at: usize,
}

/// The caller's frame, and then those of its callers, as far as they have unwind tables.
#[inline(never)]
pub fn callers() -> Vec<NativeFrame> {
    unsafe extern "C" {
        fn _Unwind_Backtrace(visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int, data: *mut c_void);
        fn _Unwind_GetCFA(context: *mut c_void) -> usize;
        fn _Unwind_GetIP(context: *mut c_void) -> usize;
    }

    unsafe extern "C" fn visit(context: *mut c_void, frames: *mut c_void) -> c_int {
        // SAFETY: the unwinder has just passed the context, and the list below.
        unsafe {
            let frame = NativeFrame { bottom: _Unwind_GetCFA(context), resumes_at: _Unwind_GetIP(context) };
            (*frames.cast::<Vec<NativeFrame>>()).push(frame);
        }
        0
    }

    let mut frames = Vec::<NativeFrame>::new();
    // SAFETY: it only reads the stack.
    unsafe { _Unwind_Backtrace(visit, (&raw mut frames).cast()) };
    frames.into_iter().skip(1).collect()
}

/// Runs `work` while the words from `bottom` to `top` are zero, and then puts them back.
///
/// # Safety
/// They are frames of this call's callers, which hold the only reference to no object that is still needed.
#[inline(never)]
pub unsafe fn blanked(bottom: usize, top: usize, work: fn()) {
    let start = std::ptr::with_exposed_provenance_mut::<MaybeUninit<u8>>(bottom);
    // SAFETY: no caller runs before this function returns, and `work` borrows nothing from one.
    unsafe {
        let saved = std::slice::from_raw_parts(start, top - bottom).to_vec();
        start.write_bytes(0, saved.len());
        wipe();
        std::hint::black_box(work)();
        start.copy_from_nonoverlapping(saved.as_ptr(), saved.len());
    }
}
