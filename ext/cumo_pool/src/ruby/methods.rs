//! Making Ruby methods of Rust functions.
//!
//! magnus has macros of the same names, but they abort the process if a kill or a `Timeout` arrives while they make an
//! exception. These raise through [`error::raise`].

use super::error;
use magnus::{Error, IntoValue, Ruby, TryConvert, Value};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a function may return. `Shape` only keeps the implementations apart, here and below.
pub trait Outcome<Shape> {
    fn into_result(self, ruby: &Ruby) -> Result<Value, Error>;
}

impl<T: IntoValue> Outcome<()> for T {
    fn into_result(self, ruby: &Ruby) -> Result<Value, Error> {
        Ok(self.into_value_with(ruby))
    }
}

impl<T: IntoValue> Outcome<Error> for Result<T, Error> {
    fn into_result(self, ruby: &Ruby) -> Result<Value, Error> {
        self.map(|value| value.into_value_with(ruby))
    }
}

/// A function of converted arguments, with or without `&Ruby` before them.
pub trait Body<Shape> {
    fn call(self, ruby: &Ruby, arguments: &[Value]) -> Result<Value, Error>;
}

macro_rules! bodies {
    ($(($($index:tt $type:ident)*))*) => {$(
        impl<F: Fn($($type),*) -> R, R: Outcome<S>, S, $($type: TryConvert),*> Body<((), S, $($type),*)> for F {
            fn call(self, ruby: &Ruby, _arguments: &[Value]) -> Result<Value, Error> {
                self($($type::try_convert(_arguments[$index])?),*).into_result(ruby)
            }
        }

        impl<F: Fn(&Ruby, $($type),*) -> R, R: Outcome<S>, S, $($type: TryConvert),*> Body<(Ruby, S, $($type),*)> for F {
            fn call(self, ruby: &Ruby, _arguments: &[Value]) -> Result<Value, Error> {
                self(ruby, $($type::try_convert(_arguments[$index])?),*).into_result(ruby)
            }
        }
    )*};
}

bodies! { () (0 A) (0 A 1 B) (0 A 1 B 2 C) (0 A 1 B 2 C 3 D) (0 A 1 B 2 C 3 D 4 E) }

/// Only for the macros, whose functions Ruby calls as methods, and whose frames own nothing.
pub fn run<Shape>(body: impl Body<Shape>, arguments: &[Value]) -> Value {
    // SAFETY: as above.
    unsafe {
        let ruby = Ruby::get_unchecked();
        let bug = |_| Err(Error::new(ruby.exception_fatal(), "a bug in cumo_pool, described on standard error"));
        let outcome = catch_unwind(AssertUnwindSafe(|| body.call(&ruby, arguments))).unwrap_or_else(bug);
        outcome.unwrap_or_else(|error| error::raise(&ruby, error, |_| ()))
    }
}

/// `$skipped` is 1 where the receiver is no argument of the function's.
macro_rules! entry {
    ($body:expr, $skipped:expr, 0) => { $crate::ruby::entry!($body, $skipped; this) };
    ($body:expr, $skipped:expr, 1) => { $crate::ruby::entry!($body, $skipped; this a) };
    ($body:expr, $skipped:expr, 2) => { $crate::ruby::entry!($body, $skipped; this a b) };
    ($body:expr, $skipped:expr, 3) => { $crate::ruby::entry!($body, $skipped; this a b c) };
    ($body:expr, $skipped:expr, 4) => { $crate::ruby::entry!($body, $skipped; this a b c d) };
    ($body:expr, $skipped:expr, 5) => { $crate::ruby::entry!($body, $skipped; this a b c d e) };
    ($body:expr, $skipped:expr; $($argument:ident)*) => {{
        extern "C" fn entry($($argument: magnus::Value),*) -> magnus::Value {
            $crate::ruby::methods::run($body, &[$($argument),*][$skipped..])
        }
        entry as unsafe extern "C" fn($($argument: magnus::Value),*) -> magnus::Value
    }};
}

macro_rules! function {
    ($body:expr, $arity:tt) => {
        $crate::ruby::entry!($body, 1, $arity)
    };
}

macro_rules! method {
    ($body:expr, $arity:tt) => {
        $crate::ruby::entry!($body, 0, $arity)
    };
}

pub(crate) use {entry, function, method};
