//! Asking Ruby to call the pacer at its next safe point.

#[cfg(ruby_gte_3_3)]
static HANDLE: std::sync::OnceLock<rb_sys::rb_postponed_job_handle_t> = std::sync::OnceLock::new();

pub fn register() {
    #[cfg(ruby_gte_3_3)]
    // SAFETY: the job takes no data.
    HANDLE
        .get_or_init(|| unsafe { rb_sys::rb_postponed_job_preregister(0, Some(super::run_job), std::ptr::null_mut()) });
}

/// With Ruby's table of jobs full this does nothing, and running out of memory still collects.
pub fn schedule() {
    #[cfg(ruby_gte_3_3)]
    // SAFETY: the handle is registered.
    HANDLE
        .get()
        .filter(|&&handle| handle != u32::MAX)
        .inspect(|&&handle| unsafe { rb_sys::rb_postponed_job_trigger(handle) });
    #[cfg(not(ruby_gte_3_3))]
    // SAFETY: the job takes no data.
    unsafe {
        rb_sys::rb_postponed_job_register_one(0, Some(super::run_job), std::ptr::null_mut())
    };
}
