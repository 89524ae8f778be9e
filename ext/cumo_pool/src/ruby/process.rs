//! The process's settings and runtime. Neither is ever dropped.

use crate::ruby::error::OrRaise;
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::driver::Driver;
use cumo_pool_core::runtime::{Runtime, Settings};
use cumo_pool_core::source::Backend;
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby, Value};
use crate::ruby::{function};
use std::sync::{Arc, OnceLock};

static SETTINGS: OnceLock<Arc<Settings>> = OnceLock::new();
static RUNTIME: PerProcess<Runtime> = PerProcess::empty();

#[inline]
pub fn settings() -> &'static Arc<Settings> {
    SETTINGS.get().expect("the settings are read before any method is defined")
}

/// The first call opens the driver.
#[inline]
pub fn runtime() -> cumo_pool_core::base::Result<&'static Runtime> {
    RUNTIME.get_or_try_init(|| Runtime::new(settings().clone()))
}

/// The runtime, if this process has used it.
#[inline]
pub fn started() -> Option<&'static Runtime> {
    RUNTIME.get()
}

/// Whether nothing has been allocated yet, here or in a parent whose use of CUDA would make it an error to ask.
pub fn is_unused() -> bool {
    started().is_none() && !Driver::is_started()
}

/// Whether making the runtime could start CUDA, which no child that is forked afterwards can use.
pub fn would_start_cuda() -> bool {
    is_unused() && settings().backend != Some(Backend::Host) && Driver::is_installed()
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    let (major, minor) = (rb_sys::RUBY_API_VERSION_MAJOR, rb_sys::RUBY_API_VERSION_MINOR);
    // SAFETY: Ruby exports its version as three constant integers.
    let running = unsafe { rb_sys::ruby_api_version };
    if running[..2] != [major as i32, minor as i32] {
        let [a, b, _] = running;
        let message = format!("cumo_pool was built for Ruby {major}.{minor}, not {a}.{b}: install it again");
        return Err(Error::new(ruby.exception_load_error(), message));
    }
    let settings = Settings::from_env().or_raise(ruby)?;
    for warning in &settings.warnings {
        let _: Value = native.funcall("warn", (format!("cumo_pool: {warning}"),))?;
    }
    SETTINGS.get_or_init(|| Arc::new(settings));
    native.define_singleton_method("cuda_inherited?", function!(Driver::is_inherited, 0))
}
