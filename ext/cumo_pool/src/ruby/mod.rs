//! Talking to Ruby: arguments, errors, the GVL and interrupts, and the state of the process.

pub mod argument;
pub mod error;
pub mod gvl;
pub mod interrupts;
pub mod methods;
pub mod process;
pub mod system;

use magnus::{Error, RModule, Ruby};

/// Stores each value in `hash` under its name as a Symbol, and gives the hash.
macro_rules! fill {
    ($ruby:expr, $hash:expr, { $($key:ident: $value:expr),* $(,)? }) => {{
        let hash: magnus::RHash = $hash;
        $(hash.aset($ruby.sym_new(stringify!($key)), $value)?;)*
        hash
    }};
}

macro_rules! hash {
    ($ruby:expr, $pairs:tt) => {
        $crate::ruby::fill!($ruby, $ruby.hash_new(), $pairs)
    };
}

pub(crate) use methods::{entry, function, method};
pub(crate) use {fill, hash};

/// Runs calls into Ruby that may raise, and returns the exception. `calls` owns nothing that needs a drop.
pub fn protected(calls: impl FnOnce()) -> Result<(), Error> {
    let with_value = || {
        calls();
        rb_sys::Qnil.into()
    };
    magnus::rb_sys::protect(with_value).map(drop)
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    error::init(ruby, native)?;
    interrupts::init(ruby);
    process::init(ruby, native)
}
