//! Turning the core's errors into the exceptions that `lib/cumo_pool/errors.rb` declares.

use cumo_pool_core::base::Error as CoreError;
use magnus::error::ErrorType;
use magnus::prelude::*;
use magnus::value::{InnerValue, Lazy, Opaque};
use magnus::{Error, ExceptionClass, RModule, Ruby, function};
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

/// Makes the exception of an error that has none yet. That calls a method, and magnus panics if a kill arrives in it.
pub fn made(error: Error) -> Error {
    let ErrorType::Error(class, message) = error.error_type() else { return error };
    class.new_instance((message.as_ref(),)).map_or_else(|interrupt| interrupt, Error::from)
}

/// # Safety
/// It raises, so no frame that it leaves may own anything.
pub unsafe fn raise(_gvl: &Ruby, error: Error) -> ! {
    // SAFETY: the caller's promise.
    unsafe { magnus::rb_sys::resume_error(made(error)) }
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
