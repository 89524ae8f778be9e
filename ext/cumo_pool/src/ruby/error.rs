//! Turning the core's errors into the exceptions that `lib/cumo_pool/errors.rb` declares.

use crate::ruby::function;
use cumo_pool_core::base::Error as CoreError;
use magnus::error::ErrorType;
use magnus::prelude::*;
use magnus::rb_sys::AsRawValue;
use magnus::value::{InnerValue, Lazy, Opaque};
use magnus::{Error, ExceptionClass, RModule, Ruby};
use rb_sys::VALUE;
use std::io::Write;
use std::sync::OnceLock;

macro_rules! classes {
    ($($name:ident = $path:literal;)*) => {
        $(pub static $name: Lazy<ExceptionClass> =
            Lazy::new(|ruby| ruby.eval($path).unwrap_or_else(|_| ruby.exception_standard_error()));)*

        /// Looks the classes up now, so that raising one later runs no Ruby code.
        fn find_classes(ruby: &Ruby) {
            $(Lazy::force(&$name, ruby);)*
        }
    };
}

classes! {
    OWN_OUT_OF_MEMORY = "::CumoPool::OutOfMemoryError";
    OWN_CUDA = "::CumoPool::DriverError";
    GENERAL = "::CumoPool::Error";
    FREED = "::CumoPool::FreedError";
    CLOSED = "::CumoPool::ClosedError";
    NO_DEVICE = "::CumoPool::NoDeviceError";
}

/// The gem's own class until `Cumo::CUDA` exists, and Cumo's from then on.
pub struct CumoErrorClass {
    own: &'static Lazy<ExceptionClass>,
    cumo: OnceLock<Opaque<ExceptionClass>>,
}

pub static OUT_OF_MEMORY: CumoErrorClass = CumoErrorClass { own: &OWN_OUT_OF_MEMORY, cumo: OnceLock::new() };
pub static CUDA: CumoErrorClass = CumoErrorClass { own: &OWN_CUDA, cumo: OnceLock::new() };

impl InnerValue for &CumoErrorClass {
    type Value = ExceptionClass;

    fn get_inner_with(self, ruby: &Ruby) -> ExceptionClass {
        self.cumo.get().map_or_else(|| ruby.get_inner(self.own), |&class| ruby.get_inner(class))
    }
}

fn use_cumo_errors(ruby: &Ruby, out_of_memory: ExceptionClass, cuda: ExceptionClass) {
    for (slot, class) in [(&OUT_OF_MEMORY, out_of_memory), (&CUDA, cuda)] {
        // Keeps compaction from moving it.
        ruby.gc_register_mark_object(class);
        slot.cumo.get_or_init(|| class.into());
    }
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    find_classes(ruby);
    native.define_singleton_method("use_cumo_errors", function!(use_cumo_errors, 2))
}

pub fn to_ruby(ruby: &Ruby, error: &CoreError) -> Error {
    let class = match error {
        CoreError::OutOfMemory(_) => ruby.get_inner(&OUT_OF_MEMORY),
        CoreError::Driver { .. } | CoreError::BrokenDriver(_) | CoreError::ContextDestroyed | CoreError::Forked(_) => {
            ruby.get_inner(&CUDA)
        }
        CoreError::Captured(_) => ruby.get_inner(&CUDA),
        CoreError::NoDevice(_) => ruby.get_inner(&NO_DEVICE),
        CoreError::Argument(_) => ruby.exception_arg_error(),
        CoreError::OutOfRange { .. } => ruby.exception_index_error(),
        CoreError::Freed => ruby.get_inner(&FREED),
        CoreError::Closed(_) => ruby.get_inner(&CLOSED),
        CoreError::UnknownBlock(_) | CoreError::InUse { .. } | CoreError::NeedsMoreEffort => ruby.get_inner(&GENERAL),
    };
    Error::new(class, error.to_string())
}

/// Raises `error`, or an interrupt that arrives meanwhile. `leaving` runs after the last check for interrupts.
///
/// # Safety
/// No frame that it leaves may own anything.
pub unsafe fn raise(ruby: &Ruby, error: Error, leaving: fn(&Ruby)) -> ! {
    unsafe extern "C" fn begin(exception: VALUE) -> VALUE {
        // SAFETY: it is an exception, and the frame owns nothing.
        unsafe { rb_sys::rb_exc_raise(exception) }
    }

    let made = match error.error_type() {
        ErrorType::Error(class, text) => class.new_instance((text.as_ref(),)).map_or_else(|it| it, Error::from),
        _ => error.clone(),
    };
    drop(error);
    let mut tag = 0;
    // SAFETY: the caller's promise. `made` is an exception or a jump, and owns nothing.
    unsafe {
        let exception = made.value().map(AsRawValue::as_raw);
        exception.inspect(|&exception| _ = rb_sys::rb_protect(Some(begin), exception, &mut tag));
        leaving(ruby);
        if exception.is_some() { rb_sys::rb_jump_tag(tag) } else { magnus::rb_sys::resume_error(made) }
    }
}

pub trait OrRaise<T> {
    fn or_raise(self, ruby: &Ruby) -> Result<T, Error>;
}

impl<T> OrRaise<T> for cumo_pool_core::base::Result<T> {
    fn or_raise(self, ruby: &Ruby) -> Result<T, Error> {
        self.map_err(|error| to_ruby(ruby, &error))
    }
}

/// For frees that must not raise, as from the GC. Needs no Ruby.
pub fn report_failed_free(error: &CoreError) {
    if !error.is_unloading() {
        _ = writeln!(std::io::stderr(), "cumo_pool: failed to free device memory: {error}");
    }
}
