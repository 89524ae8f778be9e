//! Reading the calling thread's Ruby stack.

use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue, protect};
use magnus::{Error, RModule, RString, Ruby, Value, function};
use rb_sys::VALUE;
use std::ffi::c_void;

/// A frame of Ruby code, which is still on the stack.
pub struct RawFrame<'a> {
    pub path: &'a [u8],
    pub line: i32,
    frame: VALUE,
}

impl RawFrame<'_> {
    pub fn label(&self) -> &[u8] {
        // SAFETY: the frame is on the stack, which keeps its label alive.
        unsafe { bytes(rb_sys::rb_profile_frame_label(self.frame)) }.unwrap_or_default()
    }
}

/// Room to read a stack into. It runs inside Cumo's allocator, where a GC is unsafe, so it allocates
/// no Ruby object. Nothing in it is used after the call, so there is nothing for the GC to mark or move.
#[derive(Clone, Default)]
pub struct StackReader {
    frames: Vec<VALUE>,
    lines: Vec<i32>,
}

impl StackReader {
    /// Gives `each` the Ruby frames among the innermost `depth`, innermost first, and says whether
    /// those were the whole stack. `each` must not run Ruby.
    #[inline]
    pub fn read(&mut self, _gvl: &Ruby, depth: usize, mut each: impl FnMut(RawFrame)) -> bool {
        if self.frames.len() < depth {
            (self.frames, self.lines) = (vec![0; depth], vec![0; depth]);
        }
        let (frames, lines) = (self.frames.as_mut_ptr(), self.lines.as_mut_ptr());
        // SAFETY: the GVL is held, and both arrays have room for `depth` entries.
        let count = unsafe { rb_sys::rb_profile_frames(0, depth as i32, frames, lines) } as usize;
        for (&frame, &line) in self.frames.iter().zip(&self.lines).take(count) {
            // SAFETY: the frame is on this thread's stack, which keeps its strings alive, and no Ruby
            // code runs while they are borrowed. A C function has no path, and is passed over before
            // the call that would allocate a name for it.
            let path = unsafe {
                let Some(path) = bytes(rb_sys::rb_profile_frame_path(frame)) else { continue };
                bytes(rb_sys::rb_profile_frame_absolute_path(frame)).unwrap_or(path)
            };
            each(RawFrame { path, line, frame });
        }
        count < depth
    }
}

/// # Safety
///
/// `value` is a live object, and stays alive and unchanged for `'a`.
#[inline]
unsafe fn bytes<'a>(value: VALUE) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for the object and for the lifetime.
    unsafe { RString::from_value(Value::from_raw(value)).map(|string| &*std::ptr::from_ref(string.as_slice())) }
}

/// The binding of each frame of the calling fiber, innermost first; nil for a C function.
fn bindings(ruby: &Ruby) -> Result<Value, Error> {
    unsafe extern "C" fn collect(inspector: *const rb_sys::rb_debug_inspector_t, list: *mut c_void) -> VALUE {
        // SAFETY: Ruby calls this with the GVL and an inspector that has a frame for each location.
        // Nothing here has a destructor.
        unsafe {
            for index in 0..rb_sys::RARRAY_LEN(rb_sys::rb_debug_inspector_backtrace_locations(inspector)) {
                rb_sys::rb_ary_push(list as VALUE, rb_sys::rb_debug_inspector_frame_binding_get(inspector, index));
            }
        }
        list as VALUE
    }

    let list = ruby.ary_new();
    // SAFETY: the GVL is held, and `list` stays on this stack, which keeps and pins it.
    protect(|| unsafe { rb_sys::rb_debug_inspector_open(Some(collect), list.as_raw() as *mut c_void) })?;
    Ok(list.as_value())
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("bindings", function!(bindings, 0))
}
