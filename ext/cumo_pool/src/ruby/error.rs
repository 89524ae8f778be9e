//! Turning the core's errors into the exceptions that `lib/cumo_pool/errors.rb` declares.

use cumo_pool_core::base::Error as CoreError;
use magnus::value::Lazy;
use magnus::{Error, ExceptionClass, Ruby};
use std::io::Write;

macro_rules! classes {
    ($($name:ident = $path:literal;)*) => {
        $(pub static $name: Lazy<ExceptionClass> =
            Lazy::new(|ruby| ruby.eval($path).unwrap_or_else(|_| ruby.exception_standard_error()));)*

        /// Looks the classes up now, so that raising one later runs no Ruby code.
        pub fn init(ruby: &Ruby) {
            $(Lazy::force(&$name, ruby);)*
        }
    };
}

classes! {
    OUT_OF_MEMORY = "::Cumo::CUDA::OutOfMemoryError";
    CUDA = "::Cumo::CUDA::RuntimeError";
    GENERAL = "::CumoPool::Error";
    FREED = "::CumoPool::FreedError";
    CLOSED = "::CumoPool::ClosedError";
    NO_DEVICE = "::CumoPool::NoDeviceError";
}

pub fn to_ruby(ruby: &Ruby, error: &CoreError) -> Error {
    let class = match error {
        CoreError::OutOfMemory(_) => ruby.get_inner(&OUT_OF_MEMORY),
        CoreError::Driver { .. } | CoreError::BrokenDriver(_) | CoreError::ContextDestroyed | CoreError::Forked(_) => {
            ruby.get_inner(&CUDA)
        }
        CoreError::NoDevice(_) => ruby.get_inner(&NO_DEVICE),
        CoreError::Argument(_) => ruby.exception_arg_error(),
        CoreError::OutOfRange { .. } => ruby.exception_index_error(),
        CoreError::Freed => ruby.get_inner(&FREED),
        CoreError::Closed(_) => ruby.get_inner(&CLOSED),
        CoreError::UnknownBlock(_) | CoreError::InUse { .. } | CoreError::NeedsMoreEffort => ruby.get_inner(&GENERAL),
    };
    Error::new(class, error.to_string())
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
