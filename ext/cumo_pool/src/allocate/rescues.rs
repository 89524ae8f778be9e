//! Collecting a try that ran out of memory, at the moment at which its error is rescued.
//!
//! The calls that the error ended leave their arrays' addresses on the machine stack. The frames of the next try come
//! to lie over them, and from then on no collection can free those arrays. Ruby tells of a rescue only by calling
//! `===` on the class that it names, so from the first such error on, `Exception` is extended with that method.
//!
//! The few frames through which the interpreter calls `===` lie over such addresses too: they kept the try in 6 of 270
//! shapes of program. All that they need is on Ruby's own stack as well, so they are blanked for the collection.
//!
//! A new thread gets the stack of one that has ended, addresses and all. One of them then kept a try in a fifth of
//! the runs of a server with a thread for each request. So from the first error on, a thread wipes its stack as it begins.

use crate::vm::collect;
use crate::vm::objects::{self, Address};
use crate::vm::stacks::{self, NativeFrame};
use magnus::block::Proc;
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue};
use magnus::value::{Lazy, LazyId};
use magnus::{Error, Exception, RModule, Ruby, Value};
use std::cell::{Cell, RefCell};
use std::sync::OnceLock;

type Method = unsafe extern "C" fn(Value, Value) -> Value;

/// True on an error of ours, and false on a probe. Without an `@`, Ruby code cannot see it.
static RAN_OUT: LazyId = LazyId::new("cumo_pool_ran_out");

/// The module with which a class of the gem's stands for Cumo's too.
static KIND: LazyId = LazyId::new("@cumo_pool_kind");

static RESCUES: Lazy<RModule> = Lazy::new(|ruby| ruby.module_new());

/// How many frames lie under the interpreter's when a `rescue` calls `===`, and where the interpreter then goes on.
static RESCUE: OnceLock<(usize, usize)> = OnceLock::new();

thread_local! {
    static PROBED: RefCell<Vec<Vec<NativeFrame>>> = const { RefCell::new(Vec::new()) };

    /// The fiber that last ran out on this thread, and how deep its stack was.
    static RAISED: Cell<Option<(Address, usize)>> = const { Cell::new(None) };
}

pub(super) fn watch_for(ruby: &Ruby, error: Exception) -> Result<(), Error> {
    RAISED.set(Some((objects::fiber(ruby), stacks::depth())));
    objects::set_variable(error.as_value(), &RAN_OUT, ruby.qtrue().as_value())?;
    let base = ruby.exception_exception();
    if RESCUE.get().is_none() && !base.is_frozen() {
        base.extend_object(ruby.get_inner(&RESCUES))?;
        stacks::wipe_new_threads(ruby)?;
        learn_rescue(ruby)?;
    }
    Ok(())
}

/// Calls `===` plainly and by a `rescue` from one Ruby frame. The first frame that both calls share is the interpreter's.
fn learn_rescue(ruby: &Ruby) -> Result<(), Error> {
    let probe = ruby.exception_exception().new_instance(())?;
    objects::set_variable(probe.as_value(), &RAN_OUT, ruby.qfalse().as_value())?;
    // Anything else that it rescues is an interrupt.
    let code = "->(e) { begin; raise e; rescue (::Exception === e; ::Exception); raise unless e.equal?($!); end }";
    let called = ruby.eval::<Proc>(code).and_then(|both| both.call::<_, Value>((probe,)));
    if let [plain, rescue] = &PROBED.take()[..] {
        let own = rescue.iter().enumerate().find(|(_, frame)| plain.iter().any(|other| other.bottom == frame.bottom));
        _ = own.map(|(index, frame)| RESCUE.set((index, frame.resumes_at)));
    }
    called.map(drop)
}

/// `===`. It is a bare C method, so that it has one frame.
extern "C" fn is_rescued(class: Value, error: Value) -> Value {
    let kind = objects::variable(class, &KIND);
    // SAFETY: Ruby is calling a method, and this frame owns nothing if the next `===` raises.
    let matches = unsafe {
        let ask_next = || rb_sys::rb_call_super(1, &error.as_raw());
        Value::from_raw(kind.map_or_else(ask_next, |kind| rb_sys::rb_obj_is_kind_of(error.as_raw(), kind.as_raw())))
    };
    let Some(mark) = objects::variable(error, &RAN_OUT).filter(|_| matches.to_bool()) else { return matches };
    let frames = stacks::callers();
    if !mark.to_bool() {
        PROBED.with_borrow_mut(|probed| probed.push(frames));
        return matches;
    }
    let fiber = objects::fiber(&Ruby::get_with(class));
    stacks::wipe_to(RAISED.get().filter(|raised| raised.0 == fiber).map_or_else(stacks::depth, |raised| raised.1));
    match RESCUE.get().and_then(|&(index, resumes_at)| frames.get(index).filter(|it| it.resumes_at == resumes_at)) {
        // SAFETY: they only pass on the class and the error, which are on Ruby's stack for the length of this call.
        Some(interpreter) => unsafe { stacks::blanked(frames[0].bottom, interpreter.bottom, collect_the_try) },
        None => collect_the_try(),
    }
    matches
}

fn collect_the_try() {
    _ = Ruby::get().map(|ruby| (!collect::is_disabled(&ruby)).then(|| collect::full_without_interrupts(&ruby)));
    stacks::wipe();
}

pub fn init(ruby: &Ruby, gem: RModule) -> Result<(), Error> {
    [&RAN_OUT, &KIND].into_iter().for_each(|name| LazyId::force(name, ruby));
    ruby.get_inner(&RESCUES).define_method("===", is_rescued as Method)?;
    ["OutOfMemoryError", "DriverError"].into_iter().try_for_each(|name| {
        gem.const_get::<_, magnus::RClass>(name)?.define_singleton_method("===", is_rescued as Method)
    })
}
