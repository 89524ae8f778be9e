//! Showing Cumo's arrays to scopes, through more of its imports.
//!
//! They are rebound when the first scope opens, so a program without scopes never runs them. They do not
//! depend on the attach, and work as well on a Cumo that has kept its own pool.

use crate::cumo::{self, Library};
use crate::scope;
use crate::vm::types::DataType;
use crate::vm::watchlist::Watchable;
use crate::vm::{frames, release};
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue};
use magnus::{Error, RClass, RModule, Ruby, Value, function};
use rb_sys::{VALUE, rb_data_type_t};
use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

type CopyAsync = unsafe extern "C" fn(*mut c_void, *const c_void, usize, c_int, usize) -> c_uint;

/// The number of libraries that had been loaded when Cumo was last looked for.
static SEARCHED_AT: AtomicU64 = AtomicU64::new(0);

/// Once Cumo has been found: whether scopes see its arrays.
static IS_WATCHED: OnceLock<bool> = OnceLock::new();

/// The classes whose methods copy an object for another Ractor.
static SENDERS: OnceLock<Vec<VALUE>> = OnceLock::new();

static COPY_ASYNC: OnceLock<CopyAsync> = OnceLock::new();

/// From Ruby 4.0 the check of a type is inline, and calls Ruby only when it fails. So Cumo is made to check
/// against this subtype of its own base type, which no array has.
static UNMATCHED: OnceLock<DataType> = OnceLock::new();

fn watch_cumo() -> bool {
    if let Some(&is_watched) = IS_WATCHED.get() {
        return is_watched;
    }
    let loads = cumo::load_count();
    let found = (loads != SEARCHED_AT.load(Relaxed)).then(cumo::find).flatten();
    let is_watched = found.is_some_and(|(library, _)| *IS_WATCHED.get_or_init(|| rebind(&library)));
    SEARCHED_AT.store(loads, Relaxed);
    is_watched
}

/// A scope that could not see every use must see no array at all.
fn rebind(library: &Library) -> bool {
    let mut hooks = vec![("rb_check_typeddata", unwrap as *const ())];
    // SAFETY: each name has that type, and each hook has the type of the import that it replaces.
    let rebound = unsafe {
        if cfg!(ruby_gte_4_0) {
            let base = library.import::<&'static DataType>(c"cumo_na_data_type");
            let unmatched = base.map_or(std::ptr::null(), |base| UNMATCHED.get_or_init(|| base.subtype()).as_ptr());
            hooks.push(("cumo_na_data_type", unmatched.cast()));
        }
        hooks.push(("rb_data_typed_object_wrap", wrap as *const ()));
        let missing = hooks.iter().find(|(name, hook)| hook.is_null() || !library.imports(name)).map(|&(name, _)| name);
        hooks.insert(0, ("rb_typeddata_is_kind_of", is_kind_of as *const ()));
        if let Some(copy) = library.import(c"cudaMemcpyAsync").filter(|_| cumo::has_streams()) {
            COPY_ASYNC.get_or_init(|| copy);
            hooks.insert(0, ("cudaMemcpyAsync", copy_async as *const ()));
        }
        let absent = missing.map(|name| Err(std::io::Error::other(format!("it does not import {name}"))));
        absent.unwrap_or_else(|| library.rebind(&hooks))
    };
    let explain = |error: &_| {
        scope::warn_once(format_args!(
            "scopes leave Cumo's arrays to the GC, as {} hides them: {error}",
            library.path()
        ))
    };
    rebound.inspect_err(explain).is_ok()
}

#[inline]
fn meant(wanted: *const rb_data_type_t) -> *const rb_data_type_t {
    let unmatched = cfg!(ruby_gte_4_0).then(|| UNMATCHED.get()).flatten();
    unmatched.filter(|unmatched| unmatched.as_ptr() == wanted).map_or(wanted, |unmatched| unmatched.root().as_ptr())
}

/// `rb_data_typed_object_wrap`.
unsafe extern "C" fn wrap(class: VALUE, data: *mut c_void, data_type: *const rb_data_type_t) -> VALUE {
    // SAFETY: Cumo holds the GVL, and keeps an array's struct in one place. This frame owns nothing if Ruby raises.
    unsafe {
        let (ruby, object) = (Ruby::get_unchecked(), rb_sys::rb_data_typed_object_wrap(class, data, data_type));
        if scope::is_adopting() && DataType::of(object).is_some_and(cumo::is_array) && !is_copy_for_a_ractor(&ruby) {
            let stream = cumo::stream();
            _ = catch_unwind(AssertUnwindSafe(|| scope::adopt(&ruby, Value::from_raw(object), stream)));
        }
        object
    }
}

/// Ruby copies a message on the sender's fiber, but the copy is the receiver's, and is used in parallel.
fn is_copy_for_a_ractor(ruby: &Ruby) -> bool {
    frames::current_method(ruby).zip(SENDERS.get()).is_some_and(|((_, class), senders)| senders.contains(&class))
}

/// `rb_check_typeddata`. It raises, as that would.
unsafe extern "C" fn unwrap(object: VALUE, wanted: *const rb_data_type_t) -> *mut c_void {
    // SAFETY: Cumo holds the GVL and the object. Nothing in this frame is left to drop when it raises.
    unsafe {
        let (ruby, value) = (Ruby::get_unchecked(), Value::from_raw(object));
        match Watchable::from_value(&value) {
            Some(array) if array.is_watched() => {
                let stream = cumo::stream();
                _ = catch_unwind(AssertUnwindSafe(|| scope::used(&ruby, array.key, stream)));
                if array.data_type.root().as_ptr() == meant(wanted) {
                    return array.key as *mut c_void;
                }
            }
            Some(array) if release::is_freed(&array) => {
                if scope::is_harmless_method(&ruby) {
                    return array.key as *mut c_void;
                }
                magnus::rb_sys::resume_error(scope::freed_error(&ruby, "array"))
            }
            _ => {}
        }
        rb_sys::rb_check_typeddata(object, meant(wanted))
    }
}

/// `rb_typeddata_is_kind_of`.
unsafe extern "C" fn is_kind_of(object: VALUE, wanted: *const rb_data_type_t) -> c_int {
    // SAFETY: the arguments are Cumo's.
    unsafe { rb_sys::rb_typeddata_is_kind_of(object, meant(wanted)) }
}

/// `cudaMemcpyAsync`. Cumo's `get` and `set` can name a stream without making it the current one.
unsafe extern "C" fn copy_async(
    to: *mut c_void,
    from: *const c_void,
    size: usize,
    kind: c_int,
    stream: usize,
) -> c_uint {
    if let Some(ruby) = crate::vm::ruby_if_usable().filter(|ruby| cumo::checked_stream(ruby).ok() != Some(stream)) {
        _ = catch_unwind(AssertUnwindSafe(|| scope::distrust_strand(&ruby)));
    }
    // SAFETY: the arguments are Cumo's, and the function was found before its slot changed.
    unsafe { COPY_ASYNC.get().unwrap_unchecked()(to, from, size, kind, stream) }
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    let ractor: RClass = ruby.class_object().const_get("Ractor")?;
    let port = cfg!(ruby_gte_4_0).then(|| ractor.const_get("Port").ok()).flatten();
    let senders = [ractor, ractor.singleton_class()?].into_iter().chain(port);
    // Registering keeps compaction from moving them.
    SENDERS.get_or_init(|| {
        senders.inspect(|&class| ruby.gc_register_mark_object(class)).map(AsRawValue::as_raw).collect()
    });
    let run = function!(|ruby: &Ruby, keep: Value, state: Value| scope::run(ruby, keep, state, watch_cumo), 2);
    native.define_singleton_method("scope", run)
}
