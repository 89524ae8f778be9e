//! Telling the tiny arrays that can stay on the host from those that must be on the card.
//!
//! Tiny arrays are mostly results, and the host reads them. A managed page that the host reads
//! leaves the card and faults back with the next kernel; kept on the host, it never moves. But
//! atomics on host memory cross the bus one by one, a hundred times slower, and `count_true`,
//! `bincount` and every store of bits do one for each element. Size alone cannot tell these apart.

use cumo_pool_core::size::GRAIN;
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue};
use magnus::{RClass, RModule, RString, Ruby, Value};
use std::sync::OnceLock;

/// Up to here a block is one value or one word of bits, and takes few atomics.
const ONE_WORD: u64 = 4;

/// Without `Bit`, and without `UInt32` and `UInt64`, which Cumo counts into.
const CLASS_NAMES: [&str; 10] =
    ["DFloat", "SFloat", "Int32", "Int64", "DComplex", "SComplex", "Int16", "Int8", "UInt16", "UInt8"];

/// With weights it counts into floats. It is this many calls from the allocation at most.
const COUNTING_METHOD: &[u8] = b"bincount";
const FRAMES: usize = 4;

static CLASSES: OnceLock<Vec<rb_sys::VALUE>> = OnceLock::new();

pub fn find_classes(ruby: &Ruby) {
    let Ok(cumo) = ruby.class_object().const_get::<_, RModule>("Cumo") else { return };
    let classes = CLASS_NAMES.into_iter().filter_map(|name| {
        let class: RClass = cumo.const_get(name).ok()?;
        // Keeps compaction from moving it.
        ruby.gc_register_mark_object(class);
        Some(class.as_raw())
    });
    _ = CLASSES.set(classes.collect());
}

/// Whether Cumo's request of `size` bytes, made right now with the GVL, is best kept on the host.
#[inline]
pub fn is_for_host(size: u64) -> bool {
    size <= ONE_WORD || (size <= GRAIN && is_plain_array() && !is_counting())
}

/// An array gets its memory in a method of its own class.
fn is_plain_array() -> bool {
    let mut class = rb_sys::Qnil.into();
    // SAFETY: the GVL is held. The call only reads the current frame, and fails without one.
    let in_method = unsafe { rb_sys::rb_frame_method_id_and_class(std::ptr::null_mut(), &mut class) } != 0;
    in_method && CLASSES.get().is_some_and(|classes| classes.contains(&class))
}

fn is_counting() -> bool {
    let mut frames = [0; FRAMES];
    // SAFETY: the GVL is held and the buffer has room. A method's name is a string that
    // exists already, so nothing here can start a GC.
    unsafe {
        let count = rb_sys::rb_profile_frames(0, FRAMES as _, frames.as_mut_ptr(), std::ptr::null_mut());
        frames[..count as usize].iter().any(|&frame| {
            let name = RString::from_value(Value::from_raw(rb_sys::rb_profile_frame_method_name(frame)));
            name.is_some_and(|name| name.as_slice() == COUNTING_METHOD)
        })
    }
}
