//! Reading the state of Ruby's heap. Nothing here calls a Ruby method.

use magnus::rb_sys::{AsRawValue, protect};
use magnus::value::Lazy;
use magnus::{Ruby, StaticSymbol};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether this is Ruby's default GC, with all the keys below. Another, such as MMTk, has its own.
static HAS_KEYS: AtomicBool = AtomicBool::new(false);

macro_rules! statistics {
    ($($(#[$note:meta])* $name:ident = $key:literal;)*) => {
        $($(#[$note])* pub fn $name(ruby: &Ruby) -> u64 {
            static KEY: Lazy<StaticSymbol> = Lazy::new(|ruby| ruby.sym_new($key));
            if is_known() { ruby.gc_stat(ruby.get_inner(&KEY)).unwrap_or(0) as u64 } else { 0 }
        })*

        pub fn init(ruby: &Ruby) {
            HAS_KEYS.store([$($key),*].into_iter().all(|key| ruby.gc_stat(key).is_ok()), Relaxed);
            $($name(ruby);)*
            was_short_of_slots(ruby);
        }
    };
}

statistics! {
    minor_count = "minor_gc_count";
    major_count = "major_gc_count";
    slots = "heap_available_slots";
    live_slots = "heap_live_slots";
    final_slots = "heap_final_slots";
    /// Ruby collects when so many bytes have been allocated since it last did.
    malloc_limit = "malloc_increase_bytes_limit";
    /// So many since the last major collection make the next one major.
    old_malloc_limit = "oldmalloc_increase_bytes_limit";
}

pub fn is_known() -> bool {
    HAS_KEYS.load(Relaxed)
}

/// Whether dead objects are waiting for their finalizers, which free Cumo's arrays.
pub fn is_finalizing(ruby: &Ruby) -> bool {
    final_slots(ruby) > 0
}

/// Whether the latest collection was major because few slots were free.
pub fn was_short_of_slots(ruby: &Ruby) -> bool {
    static MAJOR_BY: Lazy<StaticSymbol> = Lazy::new(|ruby| ruby.sym_new("major_by"));
    static NO_FREE: Lazy<StaticSymbol> = Lazy::new(|ruby| ruby.sym_new("nofree"));
    let (key, no_free) = (ruby.get_inner(&MAJOR_BY).as_raw(), ruby.get_inner(&NO_FREE).as_raw());
    // SAFETY: the GVL is held.
    is_known() && protect(|| unsafe { rb_sys::rb_gc_latest_gc_info(key) }).is_ok_and(|reason| reason == no_free)
}
