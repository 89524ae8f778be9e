//! Showing Cumo's arrays to scopes, through more of its imports.
//!
//! They are rebound when the first scope opens, so a program without scopes never runs them. They do not
//! depend on the attach, and work as well on a Cumo that has kept its own pool.

use crate::classes::buffer_address;
use crate::cumo::{self, Library};
use crate::ruby::{function, protected};
use crate::scope;
use crate::vm::objects::{self, Address};
use crate::vm::{self, types::DataType};
use cumo_pool_core::base::StreamHandle;
use cumo_pool_core::driver::{Driver, Event};
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue};
use magnus::{Error, RModule, Ruby, Value};
use rb_sys::{ID, VALUE, rb_data_type_t};
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Up to so many bytes an array is a single number, such as a loss. Those are what programs let out now and then.
const SCALAR_BYTES: usize = 8;

/// The number of libraries that had been loaded when Cumo was last looked for.
static SEARCHED_AT: AtomicU64 = AtomicU64::new(0);

/// Once Cumo has been found: whether scopes see every array made and used.
static IS_WATCHED: OnceLock<bool> = OnceLock::new();

/// The array whose use the self-test waits to see.
static PROBE: AtomicU64 = AtomicU64::new(0);

/// Ruby 4.0 checks a type inline, and calls a function only when that fails. So Cumo is made to check
/// against this subtype of its own base type, which no array has.
static UNMATCHED: OnceLock<DataType> = OnceLock::new();

fn watch_cumo(ruby: &Ruby) -> Result<bool, Error> {
    if let Some(&is_watched) = IS_WATCHED.get() {
        return Ok(is_watched);
    }
    let loads = cumo::load_count();
    let Some((library, _)) = (SEARCHED_AT.load(Relaxed) != loads).then(cumo::find).flatten() else {
        SEARCHED_AT.store(loads, Relaxed);
        return Ok(true);
    };
    let sample: Value = scope::helpers(ruby)?.funcall("prepare_cumo", ())?;
    Ok(*IS_WATCHED.get_or_init(|| !vm::has_ractors() && rebind(&library, sample).is_some()))
}

/// A scope that could not see every use must see no array at all.
fn rebind(library: &Library, sample: Value) -> Option<()> {
    let sees_use = || {
        PROBE.store(sample.as_raw(), Relaxed);
        protected(|| _ = cumo::block_of(sample)).is_ok() & (PROBE.swap(0, Relaxed) == 0)
    };
    // SAFETY: each name has that type, and each hook has the type of the import that it replaces.
    unsafe {
        let checks =
            [("rb_check_typeddata", unwrap as *const ()), ("rb_typeddata_is_kind_of", is_kind_of as *const ())];
        library.rebind(&checks).ok()?;
        if !sees_use() {
            let base = library.import::<&'static DataType>(c"cumo_na_data_type")?;
            let check_against = |it: &DataType| library.rebind(&[("cumo_na_data_type", it.as_ptr().cast())]).ok();
            check_against(UNMATCHED.get_or_init(|| base.subtype()))?;
            if !sees_use() {
                return check_against(base).and(None);
            }
        }
        let hooks = [("rb_attr_get", look_up as *const ()), ("rb_data_typed_object_wrap", wrap as *const ())];
        hooks.iter().all(|(name, _)| library.imports(name)).then_some(())?;
        super::waits::install_named_streams(library)?;
        library.rebind(&hooks).ok()
    }
}

#[inline]
fn meant(wanted: *const rb_data_type_t) -> *const rb_data_type_t {
    UNMATCHED.get().filter(|it| it.as_ptr() == wanted).map_or(wanted, |unmatched| unmatched.root().as_ptr())
}

#[inline]
fn stream(ruby: &Ruby) -> usize {
    Some(cumo::stream(ruby)).filter(|&stream| stream != 0).inspect(|_| scope::note_streams()).unwrap_or(0)
}

/// `rb_data_typed_object_wrap`.
unsafe extern "C" fn wrap(class: VALUE, data: *mut c_void, data_type: *const rb_data_type_t) -> VALUE {
    // SAFETY: Cumo holds the GVL. This frame owns nothing if Ruby raises.
    unsafe {
        let (ruby, object) = (Ruby::get_unchecked(), rb_sys::rb_data_typed_object_wrap(class, data, data_type));
        // An array of Ruby objects has no memory on the card.
        let is_wanted = |of: &DataType| cumo::is_array(of) && (!of.marks() || cumo::is_view(of));
        if scope::is_any_open() && DataType::of(object).is_some_and(is_wanted) {
            _ = catch_unwind(AssertUnwindSafe(|| scope::adopt(&ruby, Value::from_raw(object), stream(&ruby))));
        }
        object
    }
}

/// `rb_check_typeddata`, with which Cumo begins every use of an array, or of a view's base.
unsafe extern "C" fn unwrap(object: VALUE, wanted: *const rb_data_type_t) -> *mut c_void {
    if PROBE.load(Relaxed) == object {
        PROBE.store(0, Relaxed);
    }
    // SAFETY: Cumo holds the GVL and the object. Nothing in this frame is left to drop when it raises.
    unsafe {
        let ruby = Ruby::get_unchecked();
        if scope::is_any_open() && rb_sys::rb_during_gc() == 0 {
            _ = catch_unwind(AssertUnwindSafe(|| scope::used(&ruby, Address(object), stream(&ruby))));
        }
        rb_sys::rb_check_typeddata(object, meant(wanted))
    }
}

/// `rb_typeddata_is_kind_of`.
unsafe extern "C" fn is_kind_of(object: VALUE, wanted: *const rb_data_type_t) -> c_int {
    // SAFETY: the arguments are Cumo's.
    unsafe { rb_sys::rb_typeddata_is_kind_of(object, meant(wanted)) }
}

/// `rb_attr_get`. Cumo looks for a pending scalar in an array without memory, just before it raises its own error.
unsafe extern "C" fn look_up(object: VALUE, name: ID) -> VALUE {
    // SAFETY: Cumo holds the GVL and the object, and this frame owns nothing.
    unsafe {
        refuse_if_freed(&Ruby::get_unchecked(), Value::from_raw(object));
        rb_sys::rb_attr_get(object, name)
    }
}

/// Call it before Cumo gets memory. A freed array must get none, or it would show another's contents.
///
/// # Safety
/// It raises, so the caller's frame must own nothing.
#[inline]
pub unsafe fn allocating(ruby: &Ruby, size: usize) {
    if IS_WATCHED.get().is_some() {
        stream(ruby);
        // SAFETY: Cumo allocates in a method. The rest is the caller's promise.
        unsafe {
            let receiver = rb_sys::rb_current_receiver();
            refuse_if_freed(ruby, Value::from_raw(receiver));
            if size <= SCALAR_BYTES && scope::is_any_open() && cumo::block_of(Value::from_raw(receiver)) == 0 {
                scope::leave_to_gc(Address(receiver));
            }
        }
    }
}

/// # Safety
/// As for [`allocating`].
#[inline]
unsafe fn refuse_if_freed(ruby: &Ruby, array: Value) {
    let explain = |line: Value| -> Result<Error, Error> {
        let what: String = scope::helpers(ruby)?.funcall("describe", (array,))?;
        Ok(scope::freed_error(ruby, &String::try_convert(line)?, &what))
    };
    if let Some(line) = freed_at(array) {
        // SAFETY: the caller's promise.
        unsafe { crate::ruby::error::raise(ruby, explain(line).unwrap_or_else(|interrupt| interrupt), |_| ()) }
    }
}

#[inline]
fn freed_at(array: Value) -> Option<Value> {
    objects::data_type(array).filter(|&of| cumo::is_array(of)).and_then(|_| objects::variable(array, &scope::FREED_AT))
}

/// Call it before Cumo queues work on a stream that it names. Unless that is the current one, the operands may be
/// members of a scope, or have the blocks of temporaries whose kernels are still to run.
pub fn before_work_on(named: usize) {
    let Some(ruby) = vm::ruby_if_usable().filter(|_| IS_WATCHED.get().is_some()) else { return };
    let current = stream(&ruby);
    let order = || -> cumo_pool_core::base::Result<()> {
        let context = Driver::get()?.current_context()?;
        let event = Event::new(context)?;
        event.record(StreamHandle(current)).and_then(|()| event.hold(&context, StreamHandle(named)))
    };
    if named != current {
        _ = catch_unwind(AssertUnwindSafe(|| {
            scope::note_streams();
            scope::leave_all_to_gc(&ruby);
            order().is_ok() || cumo::wait_for_device(&ruby)
        }));
    }
}

fn block_of(object: Value) -> u64 {
    Some(cumo::block_of(object)).filter(|&block| block != 0).unwrap_or_else(|| buffer_address(object))
}

fn run(ruby: &Ruby, keep: Value, state: Value) -> Result<Value, Error> {
    if scope::is_on() { scope::run(ruby, keep, state, block_of, watch_cumo(ruby)?) } else { ruby.yield_values(()) }
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("scope", function!(run, 2))?;
    native
        .define_singleton_method("keep", function!(|ruby: &Ruby, root: Value| scope::keep(ruby, root, block_of), 1))?;
    native.define_singleton_method("freed_at", function!(freed_at, 1))
}
