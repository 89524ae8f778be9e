//! The ways to make Ruby collect, and what each one risks.

use super::threads::has_ractors;
use super::{Capability, fibers, malloc, protected, stacks, statistics};
use cumo_pool_core::pacer::Collection;
use magnus::prelude::*;
use magnus::value::LazyId;
use magnus::{Error, RArray, RHash, Ruby, Value, kwargs};
use rb_sys::VALUE;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

static START: LazyId = LazyId::new("start");

/// Bytes that were reported to Ruby only to start a collection, and are yet to be taken back.
static PRETENDED: AtomicIsize = AtomicIsize::new(0);

pub(super) fn init(ruby: &Ruby) {
    LazyId::force(&START, ruby);
}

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

/// Ruby has no getter. Its switch shares a word with flags that a collection on another Ractor writes, so
/// with Ractors this finds out by trying a minor collection.
pub fn is_disabled(ruby: &Ruby) -> bool {
    if has_ractors() {
        let before = ruby.gc_count();
        return Capability::Statistics.is_on() && by_malloc(ruby).is_ok() && ruby.gc_count() == before;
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
    match collection {
        Collection::Minor if cfg!(ruby_gte_3_4) && Capability::Pacing.is_on() => in_job(ruby, collection),
        _ => by_method(ruby, collection),
    }
}

fn by_method(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    let options = kwargs!(ruby, "full_mark" => collection == Collection::Major);
    let collected = ruby.module_gc().funcall::<_, _, Value>(*START, (options,)).map(drop);
    // The sweep has left the addresses of dead objects there, and new ones are about to take their slots.
    stacks::wipe();
    collected
}

/// Makes the one malloc in which Ruby checks its own limit.
pub fn let_ruby_decide(_gvl: &Ruby) -> Result<(), Error> {
    // SAFETY: the GVL is held, and neither call checks for interrupts.
    protected(|| unsafe { rb_sys::ruby_xfree(rb_sys::ruby_xmalloc(1)) })
}

/// Before Ruby 3.4 this leaves Cumo's finalizers for later.
pub fn full_without_interrupts(_gvl: &Ruby) -> Result<(), Error> {
    // SAFETY: the GVL is held, and finalizers run with interrupts masked.
    protected(|| unsafe { rb_sys::rb_gc() })
}

/// Collects in a postponed job, which would discard an interrupt. `GC.config` holds; call [`is_disabled`] first.
pub fn in_job(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    malloc::keep_freed_pages();
    let by_methods = || fibers::uninterrupted(ruby, || within_settings(ruby, collection));
    Capability::Pacing.is_on().then(by_methods).flatten().unwrap_or_else(|| by_public_calls(ruby, collection))
}

fn within_settings(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    let allowed = allows_majors(ruby)?;
    if cfg!(ruby_gte_3_4) && allowed && statistics::ran_out_of_slots(ruby) {
        make_spare_slots(ruby)?;
    }
    if allowed && (collection == Collection::Major || !would_be_major_for_slots(ruby)) {
        return by_method(ruby, collection);
    }
    if has_ractors() {
        return by_malloc(ruby);
    }
    // `GC.start` would ignore the setting. Writing it finishes the sweep.
    let allow = |allowed: bool| {
        ruby.module_gc().funcall::<_, _, Value>("config", (kwargs!(ruby, "rgengc_allow_full_mark" => allowed),))
    };
    allow(false)?;
    let collected = by_unseen_malloc(ruby);
    allow(allowed).and(collected)
}

/// While Ruby wants a major collection, it holds back the last free slots of each size, and so starts that collection
/// itself. It then allows itself more pages, but forgets that at the next collection unless objects have filled them.
/// Garbage fills them as well.
fn make_spare_slots(ruby: &Ruby) -> Result<(), Error> {
    /// Ruby holds back about a thousand, and the rest of their last page.
    const SPARE_SLOTS: usize = 4096;
    /// Up to so many of a size, Ruby adds pages without collecting.
    const FIRST_SLOTS: usize = 10_000;
    /// With the byte that ends a String.
    const STRING_HEADER_BYTES: usize = 32;

    let sizes: RArray = ruby.module_gc().funcall::<_, _, RHash>("stat_heap", ())?.funcall("values", ())?;
    let garbage = ruby.ary_new();
    for size in sizes {
        let read = |key: &str| RHash::try_convert(size)?.fetch::<_, usize>(ruby.sym_new(key));
        let (slots, used) = (read("heap_eden_slots")?, read("total_allocated_objects")? - read("total_freed_objects")?);
        if slots >= FIRST_SLOTS && slots < used + SPARE_SLOTS {
            let capacity = read("slot_size")? - STRING_HEADER_BYTES;
            (0..SPARE_SLOTS).try_for_each(|_| garbage.push(ruby.str_buf_new(capacity)))?;
        }
    }
    garbage.clear()
}

/// While under a fifth of its slots are free, Ruby makes every fourth collection major. From 3.4 it grows the heap
/// only once objects fill it, which a program of large arrays never does. Our collections are not for slots.
fn would_be_major_for_slots(ruby: &Ruby) -> bool {
    cfg!(ruby_gte_3_4) && Capability::Pacing.is_on() && statistics::is_only_short_of_slots(ruby)
}

fn allows_majors(ruby: &Ruby) -> Result<bool, Error> {
    let ask = || ruby.module_gc().funcall::<_, _, RHash>("config", ())?.lookup(ruby.sym_new("rgengc_allow_full_mark"));
    if cfg!(ruby_gte_3_4) { ask() } else { Ok(true) }
}

fn by_public_calls(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    if collection == Collection::Major || !Capability::Statistics.is_on() {
        return full_without_interrupts(ruby);
    }
    by_malloc(ruby)?;
    // Ruby sweeps lazily, and finishes before it switches the GC off.
    if !has_ractors() {
        is_disabled(ruby);
    }
    Ok(())
}

/// The C API has no minor collection, but a malloc over Ruby's limit starts one.
fn by_malloc(ruby: &Ruby) -> Result<(), Error> {
    let pretended = statistics::malloc_limit(ruby) as isize + 1;
    PRETENDED.fetch_add(pretended, Relaxed);
    report(pretended);
    let collected = let_ruby_decide(ruby);
    take_back();
    collected
}

/// Takes the bytes back as the collection begins, before Ruby raises its limits or plans a major one for them.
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
