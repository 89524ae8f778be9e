//! Making Ruby collect.
//!
//! Every method call checks for interrupts, and Ruby drops an exception that is delivered in a postponed job. So only
//! [`now`] calls a method. The others may leave Cumo's finalizers to Ruby's next check for interrupts.

use super::{has_ractors, malloc, protected, slots, stacks, statistics};
use cumo_pool_core::pacer::Collection;
use magnus::prelude::*;
use magnus::{Error, Ruby, Value};
use rb_sys::VALUE;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// Bytes that were reported to Ruby only to start a collection, and are yet to be taken back.
static PRETENDED: AtomicIsize = AtomicIsize::new(0);

/// From Ruby 4.1 frees take its count of bytes below zero, so a report may have to be doubled this often.
const DOUBLINGS: u32 = 8;

/// Tells Ruby that its objects hold `change` more bytes. It never collects, so the GC may call it.
#[inline]
pub fn report(change: isize) {
    // SAFETY: it only adds to a counter.
    unsafe { rb_sys::rb_gc_adjust_memory_usage(change as _) };
}

/// Has Ruby collect at its first chance, which is after `GC.enable` where the GC is disabled.
pub fn when_enabled(ruby: &Ruby) {
    report(statistics::malloc_limit(ruby) as isize + 1);
}

/// Makes the one malloc in which Ruby checks its own limit.
pub fn let_ruby_decide(_gvl: &Ruby) -> Result<(), Error> {
    // SAFETY: the GVL is held, and neither call checks for interrupts.
    protected(|| unsafe { rb_sys::ruby_xfree(rb_sys::ruby_xmalloc(1)) })
}

/// It also finishes a collection that is under way. Ruby has no getter, and its switch shares a word with flags that
/// a collection on another Ractor writes. So with Ractors this finds out by trying a minor collection.
pub fn is_disabled(ruby: &Ruby) -> bool {
    if has_ractors() {
        let before = ruby.gc_count();
        return statistics::malloc_limit(ruby) > 0 && by_malloc(ruby).is_ok() && ruby.gc_count() == before;
    }
    let disabled = ruby.gc_disable();
    if !disabled {
        ruby.gc_enable();
    }
    disabled
}

/// Collects at once, and runs the finalizers. It may raise an interrupt. A major collection ignores Ruby's
/// settings; before a minor one, call [`is_disabled`].
pub fn now(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    let collected = match collection {
        Collection::Major => ruby.module_gc().funcall::<_, _, Value>("start", ()).map(drop),
        Collection::Minor => without_interrupts(ruby, collection).and_then(|()| ruby.thread_check_ints()),
    };
    // The sweep has left the addresses of dead objects there, and new ones are about to take their slots.
    stacks::wipe();
    collected
}

pub fn full_without_interrupts(_gvl: &Ruby) -> Result<(), Error> {
    // SAFETY: the GVL is held, and finalizers run with interrupts masked.
    protected(|| unsafe { rb_sys::rb_gc() })
}

/// Call [`is_disabled`] first. A collector without a limit on malloc, such as MMTk, gets full collections.
pub fn without_interrupts(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    malloc::keep_freed_pages();
    if collection == Collection::Major || statistics::malloc_limit(ruby) == 0 {
        full_without_interrupts(ruby)?;
    } else if has_ractors() {
        // It finishes the sweep of the collection that `is_disabled` began. Adding a hook would write those flags.
        by_malloc(ruby)?;
    } else {
        by_unseen_malloc(ruby)?;
        is_disabled(ruby);
    }
    slots::keep_spare(ruby)
}

/// The C API has no minor collection, but a malloc over Ruby's limit starts one.
fn by_malloc(ruby: &Ruby) -> Result<(), Error> {
    let (before, over_limit) = (ruby.gc_count(), statistics::malloc_limit(ruby) as isize + 1);
    let collected = (0..DOUBLINGS).take_while(|_| ruby.gc_count() == before).try_for_each(|doubling| {
        PRETENDED.fetch_add(over_limit << doubling, Relaxed);
        report(over_limit << doubling);
        let_ruby_decide(ruby)
    });
    take_back();
    collected
}

/// Takes the bytes back as the collection begins, before Ruby raises its limits or plans a major one for them.
/// That saves a transformer three or four of its five major collections.
fn by_unseen_malloc(ruby: &Ruby) -> Result<(), Error> {
    unsafe extern "C" fn on_enter(_: rb_sys::rb_event_flag_t, _: VALUE, _: VALUE, _: rb_sys::ID, _: VALUE) {
        take_back();
    }

    // SAFETY: the GVL is held. The hook makes no object, and is removed again.
    unsafe {
        let event = rb_sys::RUBY_INTERNAL_EVENT_GC_ENTER;
        protected(|| rb_sys::rb_add_event_hook(Some(on_enter), event, rb_sys::Qnil.into()))?;
        let collected = by_malloc(ruby);
        rb_sys::rb_remove_event_hook(Some(on_enter));
        collected
    }
}

fn take_back() {
    report(-PRETENDED.swap(0, Relaxed));
}
