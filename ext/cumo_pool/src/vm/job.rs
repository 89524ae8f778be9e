//! Asking Ruby to call back at its next safe point.

use magnus::Ruby;
use std::ffi::c_void;

/// A postponed job. Ruby discards what one raises, so `work` must call no Ruby method, which could swallow
/// an interrupt.
pub struct Job {
    work: fn(&Ruby),
    entry: extern "C" fn(*mut c_void),
    #[cfg(ruby_gte_3_3)]
    handle: std::sync::OnceLock<rb_sys::rb_postponed_job_handle_t>,
}

/// Ruby tells jobs apart by their C function, so each job gets its own.
macro_rules! job {
    (static $name:ident = $work:expr;) => {
        static $name: $crate::vm::job::Job = {
            extern "C" fn entry(_: *mut std::ffi::c_void) {
                $name.run();
            }
            $crate::vm::job::Job::new($work, entry)
        };
    };
}
pub(crate) use job;

impl Job {
    pub const fn new(work: fn(&Ruby), entry: extern "C" fn(*mut c_void)) -> Self {
        Self {
            work,
            entry,
            #[cfg(ruby_gte_3_3)]
            handle: std::sync::OnceLock::new(),
        }
    }

    pub fn run(&self) {
        _ = std::panic::catch_unwind(|| Ruby::get().map(|ruby| (self.work)(&ruby)));
    }

    pub fn register(&self) {
        #[cfg(ruby_gte_3_3)]
        // SAFETY: the job takes no data.
        self.handle
            .get_or_init(|| unsafe { rb_sys::rb_postponed_job_preregister(0, Some(self.entry), std::ptr::null_mut()) });
    }

    /// Needs the GVL, and runs nothing. With Ruby's table of jobs full, the job never runs.
    pub fn schedule(&self) {
        #[cfg(ruby_gte_3_3)]
        if let Some(&handle) = self.handle.get().filter(|&&handle| handle != u32::MAX) {
            // SAFETY: the handle is registered.
            unsafe { rb_sys::rb_postponed_job_trigger(handle) };
        }
        #[cfg(not(ruby_gte_3_3))]
        // SAFETY: the job takes no data.
        unsafe {
            rb_sys::rb_postponed_job_register_one(0, Some(self.entry), std::ptr::null_mut())
        };
    }
}
