//! Waiting without the global lock.

use magnus::Error;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Runs `work`, which must not touch Ruby, while other threads run. An interrupt is
/// returned as the error, before `work` starts or after it ends; never in between.
pub fn without<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    unsafe extern "C" fn call(task: *mut c_void) -> *mut c_void {
        // SAFETY: `task` is the closure below, which outlives the call.
        unsafe { (*task.cast::<&mut dyn FnMut()>())() };
        std::ptr::null_mut()
    }

    let (mut work, mut outcome) = (Some(work), None);
    let mut task: &mut dyn FnMut() = &mut || outcome = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
    let task = std::ptr::from_mut(&mut task).cast();
    magnus::rb_sys::protect(|| {
        // SAFETY: `call` lets no panic out, and an exception skips no frame that owns anything.
        unsafe { rb_sys::rb_thread_call_without_gvl(Some(call), task, None, std::ptr::null_mut()) };
        rb_sys::Qnil.into()
    })?;
    Ok(outcome.expect("Ruby either runs the function or raises").unwrap_or_else(|panic| resume_unwind(panic)))
}
