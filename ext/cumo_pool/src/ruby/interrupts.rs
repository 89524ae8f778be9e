//! Running Ruby for a C caller, which expects no exception, without losing an interrupt.
//!
//! Freeing Cumo's arrays takes Ruby methods, and each of those checks for interrupts.
//! `Thread.handle_interrupt` holds them in the thread's queue, but on leaving it raises the
//! first. So the first is a decoy of ours. The rest stay queued, and Ruby delivers them
//! when the C caller next enters it.

use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue, protect, resume_error};
use magnus::value::Lazy;
use magnus::{Error, RClass, RHash, Ruby, Value};
use rb_sys::VALUE;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;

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

/// Whether [`hold`] can keep its decoy first: nothing is queued, and no other thread is likely to run
/// before the decoy is. Giving up the GVL starts a new time slice; Ruby declines if a switch is due.
pub fn can_hold(ruby: &Ruby) -> bool {
    unsafe extern "C" fn ran(_: *mut c_void) -> *mut c_void {
        std::ptr::dangling_mut()
    }

    // SAFETY: this variant neither raises nor delivers interrupts.
    let new_slice =
        || !unsafe { rb_sys::rb_thread_call_without_gvl2(Some(ran), null_mut(), None, null_mut()) }.is_null();
    (ruby.thread_alone() || new_slice()) && !ruby.thread_current().interrupted()
}

/// Only while interrupts are held back.
pub fn enqueue(ruby: &Ruby, exception: Value) -> Result<(), Error> {
    ruby.thread_current().funcall::<_, _, Value>("raise", (exception,)).map(drop)
}

/// Runs `work` with interrupts held back.
/// Fails only if a kill or a `throw` came out in place of the decoy, as neither can be queued again.
pub fn hold(ruby: &Ruby, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error> {
    unsafe extern "C" fn run_task(task: VALUE) -> VALUE {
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
    let left = protect(|| unsafe { rb_sys::rb_ensure(Some(run_task), task, Some(remove_decoy), 0) });
    // Ruby looks at the queue again only when it is told to.
    ruby.thread_current().wakeup_alive();
    if let Some(panic) = panic {
        resume_unwind(panic);
    }
    match left {
        Err(error) if !error.is_kind_of(decoy) => match error.value() {
            Some(exception) => hold(ruby, &mut || enqueue(ruby, exception)),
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
    Lazy::force(&HOLD_ALL, ruby);
    Lazy::force(&ADMIT_DECOY, ruby);
}
