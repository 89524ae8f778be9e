//! Cleaning up after a block whose fiber is abandoned. Ruby never unwinds such a fiber; it only collects what
//! its stack referred to.

use super::types::DataType;
use magnus::rb_sys::protect;
use magnus::{Error, Ruby};
use std::ffi::c_void;

type Held = Option<Box<dyn Send>>;

static SENTINEL: DataType = DataType::new(c"CumoPool sentinel").freed_by(collected);

unsafe extern "C" fn collected(held: *mut c_void) {
    // SAFETY: it is the box from `holding`, and Ruby calls this once.
    drop(unsafe { Box::from_raw(held.cast::<Held>()) });
}

/// Runs `work`, and drops `held` when that returns or its fiber is collected. So the drop must not call Ruby.
/// Nothing outside `work` checks for interrupts.
pub fn holding<T>(_gvl: &Ruby, held: impl Send + 'static, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let held: *mut Held = Box::into_raw(Box::new(Some(Box::new(held))));
    // SAFETY: the GVL is held. The sentinel owns the box from here, and stays on this stack until the last use.
    unsafe {
        let made = protect(|| rb_sys::rb_data_typed_object_wrap(0, held.cast(), SENTINEL.as_ptr()));
        let sentinel = made.inspect_err(|_| collected(held.cast()))?;
        std::hint::black_box(&sentinel);
        let outcome = work();
        *held = None;
        std::hint::black_box(&sentinel);
        outcome
    }
}
