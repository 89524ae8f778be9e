//! Telling the tiny arrays that are best kept on the host from those that must be on the card.
//!
//! A managed page that the host reads leaves the card and faults back with the next kernel; kept
//! on the host, it never moves. But `count_true` and `bincount` do an atomic for each element, a
//! hundred times slower across the bus, and a matrix product reads a small matrix over and over.
//! Size alone cannot tell these apart, so only single values and the results of reductions stay.
//! A count gets a page's worth of room instead, so that reading it takes no other array to the host.

use cumo_pool_core::allocator::Request;
use cumo_pool_core::base::size::{GRAIN, KIB};
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue};
use magnus::{RClass, RModule, RString, Ruby, Value};
use std::sync::OnceLock;

/// Up to here a block is one value or one word of bits, and takes few atomics.
const ONE_WORD: u64 = 4;

/// The classes with larger values, but for `UInt64`, which Cumo counts into.
const WIDE_VALUES: [(&str, u64); 4] = [("DFloat", 8), ("Int64", 8), ("SComplex", 8), ("DComplex", 16)];

#[rustfmt::skip]
const REDUCTIONS: [&str; 16] = [
    "sum", "mean", "min", "max", "prod", "var", "stddev", "rms", "ptp", "minmax", "mulsum", "median",
    "min_index", "max_index", "argmin", "argmax",
];

const COUNTS: [&str; 2] = ["count_true", "count_false"];
const HOST_PAGE: u64 = 4 * KIB;

/// The methods through which an operation reaches the memory of its result.
const GO_BETWEENS: [&str; 2] = ["allocate", "store"];

static CLASSES: OnceLock<Vec<(rb_sys::VALUE, u64)>> = OnceLock::new();

pub fn find_classes(ruby: &Ruby) {
    let Ok(cumo) = ruby.class_object().const_get::<_, RModule>("Cumo") else { return };
    let classes = WIDE_VALUES.into_iter().filter_map(|(name, size)| {
        let class: RClass = cumo.const_get(name).ok()?;
        // Keeps compaction from moving it.
        ruby.gc_register_mark_object(class);
        Some((class.as_raw(), size))
    });
    _ = CLASSES.set(classes.collect());
}

#[inline]
pub fn is_tiny(size: u64) -> bool {
    size <= GRAIN
}

/// Places Cumo's request for a tiny block, made right now with the GVL.
pub fn adjust(request: &mut Request) {
    if request.size <= ONE_WORD || is_wide_value(request.size) {
        request.for_host = true;
    } else if let Some(operation) = operation() {
        request.for_host = is_among(operation, &REDUCTIONS);
        if is_among(operation, &COUNTS) {
            request.size = HOST_PAGE;
        }
    }
}

/// An array gets its memory in a method of its own class.
fn is_wide_value(size: u64) -> bool {
    let mut class = rb_sys::Qnil.into();
    // SAFETY: the GVL is held. The call only reads the current frame, and fails without one.
    let in_method = unsafe { rb_sys::rb_frame_method_id_and_class(std::ptr::null_mut(), &mut class) } != 0;
    in_method && CLASSES.get().is_some_and(|classes| classes.contains(&(class, size)))
}

/// The name of the method whose result is being allocated.
fn operation() -> Option<RString> {
    let mut frames = [0; GO_BETWEENS.len() + 1];
    // SAFETY: the GVL is held and the buffer has room.
    let count = unsafe { rb_sys::rb_profile_frames(0, frames.len() as _, frames.as_mut_ptr(), std::ptr::null_mut()) };
    // SAFETY: the frame is live. Its name is a string that exists already, so no GC can start.
    let name_of = |&frame| RString::from_value(unsafe { Value::from_raw(rb_sys::rb_profile_frame_method_name(frame)) });
    let mut names = frames[..count as usize].iter().map_while(name_of);
    // With no go-between the block is a reduction's scratch, which the host never reads.
    names.next().filter(|&name| is_among(name, &GO_BETWEENS))?;
    names.find(|&name| !is_among(name, &GO_BETWEENS))
}

fn is_among(name: RString, names: &[&str]) -> bool {
    // SAFETY: Ruby does not run while the bytes are borrowed.
    let name = unsafe { name.as_slice() };
    names.iter().any(|known| known.as_bytes() == name)
}
