//! The full collections that a profile asks for, to tell a line's survivors from its garbage.
//!
//! They run as a postponed job, never inside the allocator.

use super::with_observers;
use magnus::Ruby;
use std::ffi::c_void;
use std::sync::OnceLock;

/// Runs a full collection unless the program has disabled the GC, and says whether it did. It must call
/// no Ruby method, because a postponed job would swallow an interrupt.
pub static COLLECT: OnceLock<fn(&Ruby) -> bool> = OnceLock::new();

#[cfg(ruby_gte_3_3)]
static JOB: OnceLock<rb_sys::rb_postponed_job_handle_t> = OnceLock::new();

pub fn register() {
    #[cfg(ruby_gte_3_3)]
    // SAFETY: `run` takes no data.
    JOB.get_or_init(|| unsafe { rb_sys::rb_postponed_job_preregister(0, Some(run), std::ptr::null_mut()) });
}

/// Needs the GVL, and runs nothing.
pub fn schedule() {
    #[cfg(ruby_gte_3_3)]
    if let Some(&job) = JOB.get().filter(|&&job| job != u32::MAX) {
        // SAFETY: the job is registered.
        unsafe { rb_sys::rb_postponed_job_trigger(job) };
    }
    #[cfg(not(ruby_gte_3_3))]
    // SAFETY: `run` takes no data.
    unsafe {
        rb_sys::rb_postponed_job_register_one(0, Some(run), std::ptr::null_mut())
    };
}

unsafe extern "C" fn run(_: *mut c_void) {
    _ = std::panic::catch_unwind(|| {
        // SAFETY: a postponed job has the GVL.
        let ruby = unsafe { Ruby::get_unchecked() };
        if COLLECT.get().is_some_and(|collect| collect(&ruby)) {
            with_observers(|observers| observers.each_profiler(|profiler| profiler.open_census(&ruby)));
        }
    });
}
