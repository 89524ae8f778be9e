//! Collecting garbage for a C caller, which expects no exception, without losing an interrupt.
//!
//! Freeing Cumo's arrays takes Ruby methods, and each of those checks for interrupts.
//! `Thread.handle_interrupt` holds them in the thread's queue, but on leaving it raises the
//! first. So the first is a decoy of ours. The rest stay queued, and Ruby delivers them
//! when the C caller next enters it.

use super::outcome::{Failure, Outcome, Status};
use crate::retry::{self, Source};
use crate::{gc, observe};
use cumo_pool_core::{Error as CoreError, Result as CoreResult};
use magnus::error::ErrorType;
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue, protect, resume_error};
use magnus::value::Lazy;
use magnus::{Error, RClass, RHash, Ruby, Value};
use rb_sys::VALUE;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

unsafe extern "C" {
    /// Exported by every Ruby, but in its public headers only from 4.0.
    fn ruby_thread_has_gvl_p() -> c_int;
}

/// Static destructors may still call, on a thread that Ruby has torn down.
static RUBY_HAS_ENDED: AtomicBool = AtomicBool::new(false);

// Made in advance, because making them calls methods.
static DECOY: Lazy<RClass> = Lazy::new(|ruby| {
    ruby.class_class().funcall("new", (ruby.exception_exception(),)).expect("Exception can be subclassed")
});
static HOLD_ALL: Lazy<RHash> = Lazy::new(|ruby| mask(ruby, None));
static ADMIT_DECOY: Lazy<RHash> = Lazy::new(|ruby| mask(ruby, Some(ruby.get_inner(&DECOY))));

fn mask(ruby: &Ruby, admitted: Option<RClass>) -> RHash {
    let admitted = admitted.map(|class| (class, ruby.sym_new("immediate")));
    let mask = ruby.hash_from_iter([(ruby.class_object(), ruby.sym_new("never"))].into_iter().chain(admitted));
    mask.freeze();
    mask
}

/// Ruby, if this thread may run it now.
pub fn ruby() -> Option<Ruby> {
    // SAFETY: the first call works on any thread while Ruby lives, and vouches for the others.
    unsafe {
        let may_run = !RUBY_HAS_ENDED.load(Relaxed) && ruby_thread_has_gvl_p() != 0 && rb_sys::rb_during_gc() == 0;
        may_run.then(|| Ruby::get_unchecked())
    }
}

/// Runs `attempt`. If it runs out of memory and this thread has the GVL, collects and retries.
pub fn retrying<T>(source: Source, attempt: impl Fn() -> CoreResult<T>) -> Outcome<T> {
    let mut latest = match attempt() {
        Err(error) if error.is_out_of_memory() => error,
        done => return Ok(done?),
    };
    let Some(ruby) = ruby() else { return Err(give_up(latest)) };
    if !decoy_would_be_first(&ruby) {
        // This checks for no interrupt, but before Ruby 3.4 it leaves Cumo's finalizers for later.
        // SAFETY: the GVL is held.
        unsafe { rb_sys::rb_gc() };
        return attempt().map_err(give_up);
    }
    let (mut value, mut message) = (None, None);
    shielded(&ruby, &mut || {
        match retry::retrying(&ruby, source, |_| Ok(attempt().inspect_err(|error| latest = error.clone()))) {
            Ok(done) => value = Some(done),
            Err(error) => match error.error_type() {
                ErrorType::Error(_, text) => message = Some(text.to_string()),
                // From a trap or an out-of-memory handler. It waits its turn like an interrupt.
                ErrorType::Exception(raised) => enqueue(&ruby, raised.as_value())?,
                ErrorType::Jump(_) => {}
            },
        }
        Ok(())
    })
    .map_err(Failure::Killed)?;
    value.ok_or_else(|| match message {
        Some(message) if latest.is_out_of_memory() => Failure::Reported(Status::OutOfMemory, message),
        _ => latest.into(),
    })
}

fn give_up(error: CoreError) -> Failure {
    if let CoreError::OutOfMemory(details) = &error {
        observe::failed(details);
    }
    error.into()
}

/// Nothing is queued, and no other thread is likely to run before the decoy is. Giving up the GVL
/// starts a new time slice; Ruby declines if a switch or an interrupt is due already.
fn decoy_would_be_first(ruby: &Ruby) -> bool {
    unsafe extern "C" fn ran(_: *mut c_void) -> *mut c_void {
        std::ptr::dangling_mut()
    }

    // SAFETY: this variant neither raises nor delivers interrupts.
    let new_slice =
        || !unsafe { rb_sys::rb_thread_call_without_gvl2(Some(ran), null_mut(), None, null_mut()) }.is_null();
    (gc::is_alone(ruby) || new_slice()) && !ruby.thread_current().interrupted()
}

/// Only while interrupts are held back.
fn enqueue(ruby: &Ruby, exception: Value) -> Result<(), Error> {
    ruby.thread_current().funcall::<_, _, Value>("raise", (exception,)).map(drop)
}

/// Fails only if a kill or a `throw` came out in place of the decoy, as neither can be queued again.
fn shielded(ruby: &Ruby, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error> {
    unsafe extern "C" fn hold(task: VALUE) -> VALUE {
        // SAFETY: `task` is the closure below, which outlives the call. Nothing here has a destructor.
        unsafe {
            (*(task as *mut &mut dyn FnMut() -> Result<(), Error>))().unwrap_or_else(|error| resume_error(error))
        };
        rb_sys::Qnil.into()
    }

    /// The decoy is still queued if another interrupt got ahead of it, or the program holds it back.
    unsafe extern "C" fn remove_decoy(_: VALUE) -> VALUE {
        // SAFETY: Ruby calls this with the GVL, and nothing here has a destructor when it raises.
        unsafe {
            let ruby = Ruby::get_unchecked();
            let decoy = ruby.get_inner(&DECOY);
            if !Value::from_raw(rb_sys::rb_errinfo()).is_kind_of(decoy)
                && let Err(error) = handle_interrupt(ruby.get_inner(&ADMIT_DECOY), &mut || ())
                && !error.is_kind_of(decoy)
            {
                resume_error(error);
            }
        }
        rb_sys::Qnil.into()
    }

    let (decoy, mut panic) = (ruby.get_inner(&DECOY), None);
    let mut task: &mut dyn FnMut() -> Result<(), Error> = &mut || {
        handle_interrupt(ruby.get_inner(&HOLD_ALL), &mut || {
            panic = catch_unwind(AssertUnwindSafe(|| _ = enqueue(ruby, decoy.as_value()).and_then(|()| work()))).err();
        })
    };
    let task = std::ptr::from_mut(&mut task) as VALUE;
    // An `ensure`, because only that keeps a `throw` intact while another exception is raised.
    // SAFETY: neither function lets a panic out, and an exception skips no frame that owns anything.
    let left = protect(|| unsafe { rb_sys::rb_ensure(Some(hold), task, Some(remove_decoy), 0) });
    // Ruby looks at the queue again only when it is told to.
    ruby.thread_current().wakeup_alive();
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
    match left {
        Err(error) if !error.is_kind_of(decoy) => match error.value() {
            Some(exception) => shielded(ruby, &mut || enqueue(ruby, exception)),
            None => Err(error),
        },
        _ => Ok(()),
    }
}

/// `Thread.handle_interrupt(mask) { block }`, with no check for interrupts before it. The block must not panic.
fn handle_interrupt(mask: RHash, mut block: &mut dyn FnMut()) -> Result<(), Error> {
    unsafe extern "C" fn call(_: VALUE, task: VALUE, _: c_int, _: *const VALUE, _: VALUE) -> VALUE {
        // SAFETY: `task` is the block, which outlives the call.
        unsafe { (*(task as *mut &mut dyn FnMut()))() };
        rb_sys::Qnil.into()
    }

    let task = std::ptr::from_mut(&mut block) as VALUE;
    // SAFETY: an exception skips no frame that owns anything.
    protect(|| unsafe {
        let name = rb_sys::rb_intern(c"handle_interrupt".as_ptr());
        rb_sys::rb_block_call(rb_sys::rb_cThread, name, 1, &mask.as_raw(), Some(call), task)
    })
    .map(drop)
}

pub fn init(ruby: &Ruby) {
    unsafe extern "C" fn note_end(_: *mut rb_sys::ruby_vm_t) {
        RUBY_HAS_ENDED.store(true, Relaxed);
    }

    Lazy::force(&HOLD_ALL, ruby);
    Lazy::force(&ADMIT_DECOY, ruby);
    // SAFETY: this library is never unloaded.
    unsafe { rb_sys::ruby_vm_at_exit(Some(note_end)) };
}
