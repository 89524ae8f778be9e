//! The few calls of the operating system and of Ruby that have no safe wrapper.

use magnus::Ruby;
use rb_sys::{ID, VALUE};

pub fn page_size() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn thread_id() -> u64 {
    // SAFETY: it takes no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u64 }
}

/// The handler runs after Ruby has ended, and can rely on no thread-local.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: this library is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Calls `HolderWatch.after_census` when the next C method returns, with the program's frames still on the stack.
/// A postponed job cannot make that call itself, as Ruby would discard an interrupt that arrived meanwhile.
pub fn tell_holder_watch(_gvl: &Ruby) {
    unsafe extern "C" fn hook(_: rb_sys::rb_event_flag_t, _: VALUE, _: VALUE, _: ID, _: VALUE) {
        // SAFETY: Ruby calls this with the GVL. An exception may cross this frame, which has nothing to drop.
        unsafe {
            rb_sys::rb_remove_event_hook(Some(hook));
            let watch = rb_sys::rb_path2class(c"CumoPool::HolderWatch".as_ptr());
            rb_sys::rb_funcallv(watch, rb_sys::rb_intern(c"after_census".as_ptr()), 0, std::ptr::null());
        }
    }

    // SAFETY: the GVL is held.
    unsafe { rb_sys::rb_add_event_hook(Some(hook), rb_sys::RUBY_EVENT_C_RETURN, rb_sys::Qnil.into()) };
}
