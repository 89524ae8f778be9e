//! Collecting a try that ran out of memory, at the moment at which its error is rescued.
//!
//! The calls that the error ended leave their arrays' addresses on the machine stack. The frames of the next try come
//! to lie over them, and from then on no collection can free those arrays. Ruby tells of a rescue only by calling
//! `===` on the class that it names, so from the first such error on, `Exception` is extended with that method.

use crate::vm::objects::{self, Address};
use crate::vm::{collect, stacks};
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue};
use magnus::value::{Lazy, LazyId};
use magnus::{Error, Exception, RModule, Ruby, Value};
use std::cell::Cell;

type Method = unsafe extern "C" fn(Value, Value) -> Value;

/// Marks an error of ours. Without an `@`, Ruby code cannot see it.
static RAN_OUT: LazyId = LazyId::new("cumo_pool_ran_out");

/// The module with which a class of the gem's stands for Cumo's too.
static KIND: LazyId = LazyId::new("@cumo_pool_kind");

static RESCUES: Lazy<RModule> = Lazy::new(|ruby| ruby.module_new());

thread_local! {
    /// The fiber that last ran out on this thread, and how deep its stack was.
    static RAISED: Cell<Option<(Address, usize)>> = const { Cell::new(None) };
}

pub(super) fn watch_for(ruby: &Ruby, error: Exception) -> Result<(), Error> {
    RAISED.set(Some((objects::fiber(ruby), stacks::depth())));
    objects::set_variable(error.as_value(), &RAN_OUT, ruby.qtrue().as_value())?;
    Some(ruby.exception_exception()).filter(|it| !it.is_frozen()).map_or(Ok(()), |it| it.extend_object(ruby.get_inner(&RESCUES)))
}

/// `===`. A stale word in a live frame cannot be wiped, so this is a bare C method with next to no frame.
extern "C" fn is_rescued(class: Value, error: Value) -> Value {
    let is_ours = objects::variable(error, &RAN_OUT).is_some();
    if is_ours {
        stacks::wipe();
    }
    answer(class, error, is_ours)
}

#[inline(never)]
fn answer(class: Value, error: Value, is_ours: bool) -> Value {
    let (ruby, kind) = (Ruby::get_with(class), objects::variable(class, &KIND));
    // SAFETY: Ruby is calling a method, and this frame owns nothing if the next `===` raises.
    let matches = unsafe {
        let ask_next = || rb_sys::rb_call_super(1, &error.as_raw());
        Value::from_raw(kind.map_or_else(ask_next, |kind| rb_sys::rb_obj_is_kind_of(error.as_raw(), kind.as_raw())))
    };
    if is_ours && matches.to_bool() {
        RAISED.get().filter(|&(fiber, _)| fiber == objects::fiber(&ruby)).inspect(|&(_, depth)| stacks::wipe_to(depth));
        _ = (!collect::is_disabled(&ruby)).then(|| collect::full_without_interrupts(&ruby));
    }
    matches
}

pub fn init(ruby: &Ruby, gem: RModule) -> Result<(), Error> {
    [&RAN_OUT, &KIND].into_iter().for_each(|name| LazyId::force(name, ruby));
    ruby.get_inner(&RESCUES).define_method("===", is_rescued as Method)?;
    ["OutOfMemoryError", "DriverError"].into_iter().try_for_each(|name| {
        gem.const_get::<_, magnus::RClass>(name)?.define_singleton_method("===", is_rescued as Method)
    })
}
