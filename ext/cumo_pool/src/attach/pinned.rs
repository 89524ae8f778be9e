//! Counting the page-locked memory that Cumo takes like any block. Cumo frees it in a finalizer, and does not tell
//! Ruby of its bytes.

use super::waits::hooks;
use crate::ruby::process;
use crate::{gc, vm};
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::status;
use cumo_pool_core::base::sync::Mutex;
use rustc_hash::FxHashMap;
use std::ffi::c_uint;

/// By address.
static SIZES: PerProcess<Mutex<FxHashMap<u64, u64>>> = PerProcess::empty();

hooks! { install, real:
    c"cudaFreeHost"(address: u64) {
        let size = SIZES.get().and_then(|sizes| sizes.lock().remove(&address));
        size.zip(process::started()).inspect(|(size, runtime)| runtime.gauge.fall(*size));
        real()
    }
    c"cudaHostAlloc"(pointer: *mut u64, size: usize, flags: c_uint) {
        let outcome = real();
        if let Some(runtime) = process::started().filter(|_| outcome == status::SUCCESS && vm::ruby_if_usable().is_some()) {
            // SAFETY: CUDA has just written it.
            SIZES.get_or_init(Mutex::default).lock().insert(unsafe { pointer.read() }, size as u64);
            runtime.gauge.rise(size as u64);
            gc::pace(runtime);
        }
        outcome
    }
}
