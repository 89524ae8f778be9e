//! Telling the single values that the host will read from other tiny blocks.
//!
//! A managed page that the host reads leaves the card, and faults back with the next
//! kernel. Kept on the host, it never moves. But atomics on host memory cross the bus one
//! by one, and `count_true` and `bincount` do one for each element into 8 or 16 bytes. So
//! at those sizes the class of the array decides.

use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{RClass, RModule, Ruby};
use std::sync::OnceLock;

/// Up to here a block is one value or one word of bits, and takes few atomics.
const NARROW: u64 = 4;

/// Without `UInt64`, which is what Cumo counts into.
const WIDE: [(&str, u64); 4] = [("DFloat", 8), ("Int64", 8), ("SComplex", 8), ("DComplex", 16)];

static CLASSES: OnceLock<Vec<(rb_sys::VALUE, u64)>> = OnceLock::new();

pub fn find_classes(ruby: &Ruby) {
    let Ok(cumo) = ruby.class_object().const_get::<_, RModule>("Cumo") else { return };
    let classes = WIDE.into_iter().filter_map(|(name, size)| {
        let class: RClass = cumo.const_get(name).ok()?;
        // Keeps compaction from moving it.
        ruby.gc_register_mark_object(class);
        Some((class.as_raw(), size))
    });
    _ = CLASSES.set(classes.collect());
}

/// Whether Cumo's request of `size` bytes, made right now, is for a single value.
#[inline]
pub fn is_wanted(size: u64) -> bool {
    if size != 8 && size != 16 {
        return size <= NARROW;
    }
    let mut class = rb_sys::Qnil.into();
    // An array gets its memory in its own method `allocate`.
    // SAFETY: the GVL is held. The call only reads the current frame, and fails without one.
    let in_method = unsafe { rb_sys::rb_frame_method_id_and_class(std::ptr::null_mut(), &mut class) } != 0;
    in_method && CLASSES.get().is_some_and(|classes| classes.contains(&(class, size)))
}
