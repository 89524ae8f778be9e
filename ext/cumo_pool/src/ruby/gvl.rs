//! Waiting without the global lock.

use super::protected;
use magnus::Error;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Runs `work`, which must not touch Ruby, while other threads run. An interrupt that is due before it
/// starts is the error. A later one stays queued, so the caller can always record what `work` did.
pub fn without<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    unsafe extern "C" fn call(task: *mut c_void) -> *mut c_void {
        // SAFETY: `task` is the closure below, which outlives the call.
        unsafe { (*task.cast::<&mut dyn FnMut()>())() };
        std::ptr::null_mut()
    }

    let (mut work, mut outcome) = (Some(work), None);
    loop {
        let mut task: &mut dyn FnMut() = &mut || outcome = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
        // SAFETY: `call` lets no panic out. This variant never raises, and skips `call` if an interrupt is due.
        unsafe { rb_sys::rb_thread_call_without_gvl2(Some(call), (&raw mut task).cast(), None, std::ptr::null_mut()) };
        match outcome.take() {
            Some(outcome) => return Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic))),
            // SAFETY: the GVL is held.
            None => protected(|| unsafe { rb_sys::rb_thread_check_ints() })?,
        }
    }
}
