//! Giving Ruby's heap room, where the lack of it turns minor collections into major ones.
//!
//! When under a fifth of its slots are free, Ruby makes every fourth collection major, and from 3.4 it grows
//! the heap only once objects have filled it. A program of large arrays makes few objects, so that would go
//! on forever. Throw-away objects end it.

use super::{collect, heap};
use crate::ruby::gvl::protected;
use magnus::rb_sys::AsRawValue;
use magnus::value::Lazy;
use magnus::{Error, RArray, Ruby};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Half of the live slots is a third of all, which leaves a margin over Ruby's fifth.
const SPARE_DIVISOR: u64 = 2;

/// Ruby stops counting a page that is wholly empty. A page has over this many of the smallest slots, and
/// one object in so many stays.
const OBJECTS_PER_KEEPER: u64 = 1024;

static KEEPERS: Lazy<RArray> = Lazy::new(Ruby::ary_new);

/// Ractors share the list.
static PADDING: AtomicBool = AtomicBool::new(false);

pub fn init(ruby: &Ruby) {
    Lazy::force(&KEEPERS, ruby);
}

/// Call it after a collection, when the count of live slots is right.
pub fn pad(ruby: &Ruby) -> Result<(), Error> {
    if PADDING.swap(true, Relaxed) {
        return Ok(());
    }
    let (live, keepers) = (heap::live_slots(ruby), ruby.get_inner(&KEEPERS).as_raw());
    let wanted = live + live / SPARE_DIVISOR;
    // The slots that are free already fill first, which bounds the rounds.
    let mut rounds = (0..wanted / OBJECTS_PER_KEEPER).take_while(|_| heap::slots(ruby) < wanted);
    let padded = collect::paused(ruby, || {
        rounds.try_for_each(|_| {
            // SAFETY: the GVL is held, and no other Ractor is at the list. The objects are hidden from Ruby code.
            protected(|| unsafe {
                (1..OBJECTS_PER_KEEPER).for_each(|_| _ = rb_sys::rb_ary_new());
                rb_sys::rb_ary_push(keepers, rb_sys::rb_obj_hide(rb_sys::rb_ary_new()));
            })
        })
    });
    PADDING.store(false, Relaxed);
    padded
}
