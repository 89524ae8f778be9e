//! Reading the collector's counters. Nothing here calls a Ruby method, and each gives zero without its capability.

use super::threads::has_ractors;
use super::{Capability, Checked};
use magnus::rb_sys::{AsRawValue, protect};
use magnus::value::Lazy;
use magnus::{Ruby, StaticSymbol};

macro_rules! statistics {
    ($($(#[$note:meta])* $visibility:vis $name:ident = $key:literal;)*) => {
        #[expect(non_upper_case_globals, reason = "each has the name of its function")]
        mod keys {
            use super::{Lazy, StaticSymbol};
            $(pub static $name: Lazy<StaticSymbol> = Lazy::new(|ruby| ruby.sym_new($key));)*
        }

        $($(#[$note])* $visibility fn $name(ruby: &Ruby) -> u64 {
            let read = || ruby.gc_stat(ruby.get_inner(&keys::$name)).unwrap_or(0) as u64;
            if Capability::Statistics.is_on() { read() } else { 0 }
        })*

        /// Another collector, such as MMTk, has other keys.
        pub(super) fn try_out(ruby: &Ruby) -> Checked {
            // A Ractor that waited for another to make a key would hold up a collection for ever.
            $(Lazy::force(&keys::$name, ruby);)*
            let missing = [$($key),*].into_iter().find(|&key| ruby.gc_stat(key).is_err());
            missing.map_or(Ok(()), |key| Err(format!("the collector is not Ruby's default: GC.stat has no {key}")))
        }
    };
}

statistics! {
    pub minor_count = "minor_gc_count";
    pub major_count = "major_gc_count";
    /// The objects that survived the latest collection.
    pub marked_slots = "heap_marked_slots";
    final_slots = "heap_final_slots";
    /// Ruby collects when so many bytes have been allocated since it last did.
    pub(super) malloc_limit = "malloc_increase_bytes_limit";
    old_bytes = "oldmalloc_increase_bytes";
    old_bytes_limit = "oldmalloc_increase_bytes_limit";
    old_objects = "old_objects";
    old_objects_limit = "old_objects_limit";
    unprotected = "remembered_wb_unprotected_objects";
    unprotected_limit = "remembered_wb_unprotected_objects_limit";
}

/// Whether dead objects are waiting for their finalizers, which free Cumo's arrays.
pub fn is_finalizing(ruby: &Ruby) -> bool {
    final_slots(ruby) > 0
}

/// Whether the latest collection was a major one that Ruby began for want of free slots.
pub(super) fn ran_out_of_slots(ruby: &Ruby) -> bool {
    !has_ractors() && latest_is(ruby, "major_by", "nofree") && latest_is(ruby, "gc_by", "newobj")
}

/// Whether Ruby means its next collection to be major, for no other reason than that few slots are free.
pub(super) fn is_only_short_of_slots(ruby: &Ruby) -> bool {
    !has_ractors()
        && latest_is(ruby, "need_major_by", "nofree")
        && old_bytes(ruby) <= old_bytes_limit(ruby)
        && old_objects(ruby) <= old_objects_limit(ruby)
        && unprotected(ruby) <= unprotected_limit(ruby)
}

fn latest_is(ruby: &Ruby, key: &str, word: &str) -> bool {
    let (key, word) = (ruby.sym_new(key).as_raw(), ruby.sym_new(word).as_raw());
    // SAFETY: the GVL is held.
    protect(|| unsafe { rb_sys::rb_gc_latest_gc_info(key) }).is_ok_and(|found| found == word)
}
