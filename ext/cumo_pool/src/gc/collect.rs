//! The ways to make Ruby collect, and what each one risks.

use super::heap;
use crate::ruby::gvl::protected;
use cumo_pool_core::pacer::Collection;
use magnus::prelude::*;
use magnus::value::LazyId;
use magnus::{Error, Ruby, Value, kwargs};

static START: LazyId = LazyId::new("start");

pub fn init(ruby: &Ruby) {
    LazyId::force(&START, ruby);
}

/// Also finishes a lazy sweep, which is what disabling does first.
pub fn is_disabled(ruby: &Ruby) -> bool {
    let disabled = ruby.gc_disable();
    if !disabled {
        ruby.gc_enable();
    }
    disabled
}

/// `GC.start`. Unlike the C function on Ruby 3.1, it runs the finalizers too.
pub fn by_method(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    let options = kwargs!(ruby, "full_mark" => collection == Collection::Major);
    ruby.module_gc().funcall::<_, _, Value>(*START, (options,)).map(drop)
}

/// Makes the one malloc in which Ruby checks its own limit.
pub fn let_ruby_decide() -> Result<(), Error> {
    // SAFETY: the GVL is held, and neither call checks for interrupts.
    protected(|| unsafe { rb_sys::ruby_xfree(rb_sys::ruby_xmalloc(1)) })
}

/// Before Ruby 3.4 this leaves Cumo's finalizers for later.
pub fn full_without_interrupts() -> Result<(), Error> {
    // SAFETY: the GVL is held, and finalizers run with interrupts masked.
    protected(|| unsafe { rb_sys::rb_gc() })
}

/// A Ruby method checks for interrupts, and a postponed job discards what they raise.
/// So a method is called only when no other thread exists to send one.
pub fn in_job(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    if ruby.thread_alone() {
        return by_method(ruby, collection);
    }
    if collection == Collection::Major {
        full_without_interrupts()?;
    } else {
        // The C API has no minor collection, but a malloc over Ruby's limit starts one. The
        // first few times Ruby follows up with a major one, until its limit for old objects
        // has grown past this one.
        let over_the_limit = heap::malloc_limit(ruby) as isize + 1;
        ruby.gc_adjust_memory_usage(over_the_limit);
        let collected = let_ruby_decide();
        ruby.gc_adjust_memory_usage(-over_the_limit);
        collected?;
    }
    is_disabled(ruby);
    Ok(())
}
