//! Reading the calling fiber's Ruby stack.

use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue, protect};
use magnus::{Error, RString, Ruby, Value};
use rb_sys::{ID, VALUE};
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

/// Fills both from the innermost frame outwards, and gives the count. It makes no Ruby object.
#[inline]
fn read_into(_gvl: &Ruby, frames: &mut [VALUE], lines: &mut [i32]) -> usize {
    let room = frames.len().min(lines.len());
    // SAFETY: the GVL is held, and both have that much room.
    unsafe { rb_sys::rb_profile_frames(0, room as i32, frames.as_mut_ptr(), lines.as_mut_ptr()) as usize }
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
    pub fn read(&mut self, ruby: &Ruby, depth: usize, mut each: impl FnMut(RawFrame)) -> bool {
        let count = self.fill(ruby, depth);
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

    fn fill(&mut self, ruby: &Ruby, depth: usize) -> usize {
        if self.frames.len() < depth {
            (self.frames, self.lines) = (vec![0; depth], vec![0; depth]);
        }
        read_into(ruby, &mut self.frames[..depth], &mut self.lines)
    }
}

/// A number for the innermost `DEPTH` frames with their lines, and those of [`innermost`]. Other frames may get
/// the same ones, as when code has been collected or moved, so they serve only for guesses.
#[inline]
pub fn fingerprint<const DEPTH: usize>(ruby: &Ruby) -> (u64, [u64; DEPTH]) {
    use std::hash::BuildHasher;
    let (mut frames, mut lines) = ([0; DEPTH], [0; DEPTH]);
    read_into(ruby, &mut frames, &mut lines);
    (rustc_hash::FxBuildHasher.hash_one((frames, lines)), frames)
}

/// Numbers that tell the innermost methods apart, as long as no compaction moves them. Zero stands for none.
#[inline]
pub fn innermost<const DEPTH: usize>(_gvl: &Ruby) -> [u64; DEPTH] {
    let mut frames = [0; DEPTH];
    // SAFETY: the GVL is held, there is room, and lines need not be asked for.
    unsafe { rb_sys::rb_profile_frames(0, DEPTH as i32, frames.as_mut_ptr(), std::ptr::null_mut()) };
    frames
}

/// The name and the class of the innermost method. It makes no Ruby object.
#[inline]
pub fn current_method(_gvl: &Ruby) -> Option<(ID, VALUE)> {
    let (mut name, mut class) = (0, 0);
    // SAFETY: the GVL is held. The call only reads the current frame, and fails without one.
    (unsafe { rb_sys::rb_frame_method_id_and_class(&mut name, &mut class) } != 0).then_some((name, class))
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
pub fn bindings(ruby: &Ruby) -> Result<Value, Error> {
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
