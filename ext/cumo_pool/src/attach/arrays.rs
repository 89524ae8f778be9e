//! Showing Cumo's arrays to scopes, through two more of its imports.
//!
//! They are rebound when the first scope opens, so a program without scopes never runs them. They do not
//! depend on the attach, and work as well on a Cumo that has kept its own pool.

use super::library::{self, Library};
use crate::scope;
use crate::scope::tags::DataType;
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::{Error, RClass, Ruby};
use rb_sys::{VALUE, rb_data_type_t};
use std::ffi::{CStr, c_void};
use std::panic::catch_unwind;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The number of libraries that had been loaded when Cumo was last looked for.
static SEARCHED_AT: AtomicU64 = AtomicU64::new(0);
const FOUND: u64 = u64::MAX;

/// The classes whose methods copy an object for another Ractor.
static SENDERS: OnceLock<Vec<VALUE>> = OnceLock::new();

/// What a freed array still answers: none of these needs its memory, and error messages call `inspect`.
const HARMLESS: [&CStr; 7] = [c"inspect", c"free", c"shape", c"size", c"ndim", c"byte_size", c"empty?"];

/// Asks the loader, because naming a constant of Cumo's could autoload it.
fn watch_cumo() {
    let searched_at = SEARCHED_AT.load(Relaxed);
    if searched_at == FOUND {
        return;
    }
    let loads = library::load_count();
    if loads != searched_at {
        let found = Library::exporting(c"cumo_cuda_runtime_malloc").inspect(rebind);
        SEARCHED_AT.fetch_max(if found.is_some() { FOUND } else { loads }, Relaxed);
    }
}

/// Without `wrap`, arrays are left to the GC. Without `unwrap`, a freed one raises Ruby's own `TypeError`.
fn rebind(cumo: &Library) {
    let hooks = [("rb_check_typeddata", unwrap as *const ()), ("rb_data_typed_object_wrap", wrap as *const ())];
    // SAFETY: each hook has the signature of the import that it replaces.
    _ = unsafe { cumo.rebind(&hooks) };
}

/// `rb_data_typed_object_wrap`.
unsafe extern "C" fn wrap(class: VALUE, data: *mut c_void, data_type: *const rb_data_type_t) -> VALUE {
    // SAFETY: Cumo holds the GVL, and keeps an array's struct in one place. This frame owns nothing if Ruby raises.
    unsafe {
        let object = rb_sys::rb_data_typed_object_wrap(class, data, data_type);
        if scope::any_open() && !is_copy_for_a_ractor() {
            let fiber = rb_sys::rb_fiber_current();
            _ = catch_unwind(|| scope::adopt(fiber, object, DataType::cumo_release));
        }
        object
    }
}

/// Ruby copies a message on the sender's fiber, but the copy is the receiver's, and is used in parallel.
fn is_copy_for_a_ractor() -> bool {
    let mut class = 0;
    // SAFETY: the GVL is held. The call only reads the current frame, and fails without one.
    let in_method = unsafe { rb_sys::rb_frame_method_id_and_class(null_mut(), &mut class) } != 0;
    in_method && SENDERS.get().is_some_and(|senders| senders.contains(&class))
}

/// `rb_check_typeddata`. It raises, as that would.
unsafe extern "C" fn unwrap(object: VALUE, wanted: *const rb_data_type_t) -> *mut c_void {
    // SAFETY: Cumo holds the GVL and the object. Nothing in this frame is left to drop when it raises.
    unsafe {
        if !DataType::of(object).is_some_and(DataType::is_freed) {
            return rb_sys::rb_check_typeddata(object, wanted);
        }
        if is_harmless_method() {
            return rb_sys::RTYPEDDATA_GET_DATA(object);
        }
        magnus::rb_sys::resume_error(scope::freed_error(&Ruby::get_unchecked(), "array"))
    }
}

#[cold]
fn is_harmless_method() -> bool {
    // SAFETY: the GVL is held. The name is null outside a method, and otherwise lasts.
    unsafe {
        let name = rb_sys::rb_id2name(rb_sys::rb_frame_this_func());
        !name.is_null() && HARMLESS.contains(&CStr::from_ptr(name))
    }
}

pub fn init(ruby: &Ruby) -> Result<(), Error> {
    let ractor: RClass = ruby.class_object().const_get("Ractor")?;
    let port = cfg!(ruby_gte_4_0).then(|| ractor.const_get("Port")).transpose()?;
    let senders = [ractor, ractor.singleton_class()?].into_iter().chain(port);
    // Registering keeps compaction from moving them.
    SENDERS.get_or_init(|| {
        senders.inspect(|&class| ruby.gc_register_mark_object(class)).map(AsRawValue::as_raw).collect()
    });
    scope::WATCH_CUMO.get_or_init(|| watch_cumo);
    Ok(())
}
