//! Reading the state of Ruby's heap, and giving it room. Nothing here calls a Ruby method.

use crate::ruby::gvl::protected;
use magnus::rb_sys::AsRawValue;
use magnus::value::Lazy;
use magnus::{Error, Ruby, StaticSymbol};

macro_rules! symbols {
    ($($name:ident = $text:literal;)*) => {
        $(static $name: Lazy<StaticSymbol> = Lazy::new(|ruby| ruby.sym_new($text));)*

        pub fn init(ruby: &Ruby) {
            $(Lazy::force(&$name, ruby);)*
        }
    };
}

symbols! {
    MAJOR_COUNT = "major_gc_count";
    SLOTS = "heap_available_slots";
    LIVE_SLOTS = "heap_live_slots";
    FINAL_SLOTS = "heap_final_slots";
    MALLOC_LIMIT = "malloc_increase_bytes_limit";
    MAJOR_BY = "major_by";
    NO_FREE = "nofree";
}

/// Ruby wants a fifth of its slots free. A third of the live ones is a quarter of all.
const SPARE_DIVISOR: u64 = 3;

fn stat(ruby: &Ruby, key: &Lazy<StaticSymbol>) -> u64 {
    ruby.gc_stat(ruby.get_inner(key)).unwrap_or(0) as u64
}

pub fn major_count(ruby: &Ruby) -> u64 {
    stat(ruby, &MAJOR_COUNT)
}

pub fn slots(ruby: &Ruby) -> u64 {
    stat(ruby, &SLOTS)
}

pub fn malloc_limit(ruby: &Ruby) -> u64 {
    stat(ruby, &MALLOC_LIMIT)
}

/// Whether dead objects are waiting for their finalizers, which free Cumo's arrays.
pub fn is_finalizing(ruby: &Ruby) -> bool {
    stat(ruby, &FINAL_SLOTS) > 0
}

/// When few slots are free, Ruby turns every fourth minor collection into a major one, and
/// grows the heap only once objects have filled it. A program of large arrays makes few
/// objects, so that goes on forever. Throw-away objects end it, for 13 bytes a live slot.
pub fn pad_if_cramped(ruby: &Ruby) -> Result<(), Error> {
    // SAFETY: the GVL is held, and every supported Ruby knows the key.
    let reason = unsafe { rb_sys::rb_gc_latest_gc_info(ruby.get_inner(&MAJOR_BY).as_raw()) };
    let live = stat(ruby, &LIVE_SLOTS);
    let spare = live / SPARE_DIVISOR;
    if reason != ruby.get_inner(&NO_FREE).as_raw() || slots(ruby) >= live + spare {
        return Ok(());
    }
    let was_disabled = ruby.gc_disable();
    // SAFETY: the GVL is held.
    let padded = protected(|| (0..spare).for_each(|_| _ = unsafe { rb_sys::rb_ary_new() }));
    if !was_disabled {
        ruby.gc_enable();
    }
    padded
}
