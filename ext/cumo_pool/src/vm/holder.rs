//! Hidden objects through which native state hears from the collector.

use super::types::DataType;
use magnus::rb_sys::protect;
use magnus::{Error, Ruby};
use rb_sys::VALUE;
use std::ffi::c_void;

/// Neither its drop nor `marked` may call Ruby.
pub trait Held: Send + 'static {
    /// Runs in every collection, after the last moment at which a new object can still be swept by it.
    fn marked(&self) {}
}

type Slot = Option<Box<dyn Held>>;

/// It has no write barrier, so Ruby marks it in minor collections too, and again as an incremental one ends.
static HOLDER: DataType = DataType::new(c"CumoPool holder", marked, collected);

unsafe extern "C" fn marked(slot: *mut c_void) {
    // SAFETY: it is the box from `wrap`, and its owner is not running.
    unsafe { &*slot.cast::<Slot>() }.iter().for_each(|held| held.marked());
}

unsafe extern "C" fn collected(slot: *mut c_void) {
    // SAFETY: it is the box from `wrap`, and Ruby calls this once.
    drop(unsafe { Box::from_raw(slot.cast::<Slot>()) });
}

pub(super) fn wrap(_gvl: &Ruby, held: impl Held) -> Result<(VALUE, *mut Slot), Error> {
    let slot: *mut Slot = Box::into_raw(Box::new(Some(Box::new(held))));
    // SAFETY: the GVL is held, and the holder owns the box from here.
    unsafe {
        let made = protect(|| rb_sys::rb_data_typed_object_wrap(0, slot.cast(), HOLDER.as_ptr()));
        Ok((made.inspect_err(|_| collected(slot.cast()))?, slot))
    }
}

/// Runs `work`, and drops `held` when that returns. Ruby never unwinds an abandoned fiber, so then the drop comes
/// when the fiber is collected. Nothing outside `work` checks for interrupts.
pub fn holding<T>(ruby: &Ruby, held: impl Held, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let (holder, slot) = wrap(ruby, held)?;
    std::hint::black_box(&holder);
    let outcome = work();
    // SAFETY: the holder is on this stack until the next line, and so the box lasts.
    unsafe { *slot = None };
    std::hint::black_box(&holder);
    outcome
}
