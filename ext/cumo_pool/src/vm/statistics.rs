//! Reading the collector's counters, with no method call. Each is zero where the collector has no such key.

use magnus::rb_sys::{AsRawValue, protect};
use magnus::{Ruby, StaticSymbol};
use std::sync::OnceLock;

macro_rules! statistics {
    ($($(#[$note:meta])* $visibility:vis $name:ident = $key:literal;)*) => {
        struct Keys {
            $($name: Option<StaticSymbol>,)*
        }

        $($(#[$note])* $visibility fn $name(ruby: &Ruby) -> u64 {
            KEYS.get().and_then(|keys| ruby.gc_stat(keys.$name?).ok()).unwrap_or(0) as u64
        })*

        pub(super) fn init(ruby: &Ruby) {
            let known = |key| Some(ruby.sym_new(key)).filter(|&key| ruby.gc_stat(key).is_ok());
            KEYS.get_or_init(|| Keys { $($name: known($key),)* });
        }
    };
}

// SAFETY: a static Symbol is a number, which is never collected and means the same on every thread.
unsafe impl Sync for Keys {}
// SAFETY: as above.
unsafe impl Send for Keys {}

static KEYS: OnceLock<Keys> = OnceLock::new();

statistics! {
    pub minor_count = "minor_gc_count";
    /// The objects that survived the latest collection.
    pub marked_slots = "heap_marked_slots";
    pub(super) slots = "heap_available_slots";
    pub(super) pages = "heap_allocated_pages";
    pub(super) pages_in_use = "heap_eden_pages";
    pub objects_made = "total_allocated_objects";
    final_slots = "heap_final_slots";
    /// Ruby collects when so many bytes have been allocated since it last did.
    pub(super) malloc_limit = "malloc_increase_bytes_limit";
}

/// All that were not minor.
pub fn major_count(ruby: &Ruby) -> u64 {
    (ruby.gc_count() as u64).saturating_sub(minor_count(ruby))
}

/// Whether the latest collection was major for want of free slots, or the next will be. Ruby tells that from 3.3.
pub(super) fn is_major_for_slots(ruby: &Ruby) -> bool {
    // SAFETY: the GVL is held.
    let ask = |key| protect(|| unsafe { rb_sys::rb_gc_latest_gc_info(ruby.sym_new(key).as_raw()) }).ok();
    let keys = &["major_by", "need_major_by"][..if cfg!(ruby_gte_3_3) { 2 } else { 1 }];
    pages(ruby) > 0 && keys.iter().any(|&key| ask(key) == Some(ruby.sym_new("nofree").as_raw()))
}

/// Whether dead objects are waiting for their finalizers, which free Cumo's arrays.
pub fn is_finalizing(ruby: &Ruby) -> bool {
    final_slots(ruby) > 0
}
