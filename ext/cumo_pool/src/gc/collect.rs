//! The ways to make Ruby collect, and what each one risks.

use super::heap;
use crate::ruby::gvl::protected;
use cumo_pool_core::pacer::Collection;
use magnus::prelude::*;
use magnus::value::LazyId;
use magnus::{Error, Ruby, Value, kwargs};
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

static START: LazyId = LazyId::new("start");

/// `GC.disable` shares a word with flags that a collection on another Ractor writes. So once there may be
/// one, the setting is left alone.
static HAS_RACTORS: AtomicBool = AtomicBool::new(false);

/// Bytes that were reported to Ruby only to start a collection, and are yet to be taken back.
static PRETENDED: AtomicIsize = AtomicIsize::new(0);

pub fn init(ruby: &Ruby) {
    LazyId::force(&START, ruby);
}

pub fn expect_ractors() {
    HAS_RACTORS.store(true, Relaxed);
}

/// Runs `work` with the GC off, where that is safe. Switching it off first finishes a collection in progress.
pub fn paused<T>(ruby: &Ruby, work: impl FnOnce() -> T) -> T {
    let switched = !HAS_RACTORS.load(Relaxed) && !ruby.gc_disable();
    let result = work();
    if switched {
        ruby.gc_enable();
    }
    result
}

/// Ruby has no getter. With Ractors, this finds out by trying a minor collection.
pub fn is_disabled(ruby: &Ruby) -> bool {
    if HAS_RACTORS.load(Relaxed) {
        let before = ruby.gc_count();
        return provoke(ruby, heap::malloc_limit(ruby), false).is_ok() && ruby.gc_count() == before;
    }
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

/// Collects without calling a Ruby method: a method checks for interrupts, and a postponed job discards
/// what they raise. Ruby makes the collection itself, so its settings hold. Call [`is_disabled`] first.
pub fn in_job(ruby: &Ruby, collection: Collection) -> Result<(), Error> {
    if !heap::is_known() {
        return full_without_interrupts();
    }
    if collection == Collection::Major {
        // A minor collection that finds the old limit passed makes the next one major, unless `GC.config` forbids it.
        provoke(ruby, heap::malloc_limit(ruby).max(heap::old_malloc_limit(ruby)), false)?;
        paused(ruby, || ());
    }
    provoke(ruby, heap::malloc_limit(ruby), !HAS_RACTORS.load(Relaxed))?;
    // Ruby sweeps lazily. With Ractors, starting another collection is the only safe way to finish one.
    if collection == Collection::Major && HAS_RACTORS.load(Relaxed) {
        provoke(ruby, heap::malloc_limit(ruby), false)?;
    }
    paused(ruby, || Ok(()))
}

/// The C API has no minor collection, but a malloc over Ruby's limit starts one. To be `unseen`, the bytes
/// are taken back as the collection begins, before Ruby raises its limits or plans a major one for them.
fn provoke(ruby: &Ruby, limit: u64, unseen: bool) -> Result<(), Error> {
    unsafe extern "C" fn on_enter(
        _: rb_sys::rb_event_flag_t,
        _: rb_sys::VALUE,
        _: rb_sys::VALUE,
        _: rb_sys::ID,
        _: rb_sys::VALUE,
    ) {
        take_back();
    }

    if unseen {
        // SAFETY: the hook makes no object, and is removed below.
        protected(|| unsafe {
            rb_sys::rb_add_event_hook(Some(on_enter), rb_sys::RUBY_INTERNAL_EVENT_GC_ENTER, rb_sys::Qnil.into())
        })?;
    }
    PRETENDED.fetch_add(limit as isize + 1, Relaxed);
    ruby.gc_adjust_memory_usage(limit as isize + 1);
    let collected = let_ruby_decide();
    take_back();
    if unseen {
        // SAFETY: the GVL is held.
        unsafe { rb_sys::rb_remove_event_hook(Some(on_enter)) };
    }
    collected
}

fn take_back() {
    // SAFETY: the GVL is held. Lowering the count never collects.
    unsafe { rb_sys::rb_gc_adjust_memory_usage(-PRETENDED.swap(0, Relaxed) as _) };
}
