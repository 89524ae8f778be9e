//! Keeping the idle thread out of the driver while Cumo ends a context.
//!
//! CUDA forbids ending a context that another thread is using, and a program cannot know about that thread.

use crate::allocate::idle;
use crate::cumo::Library;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::OnceLock;

/// Gives each import a hook that calls it while the idle thread is paused.
macro_rules! pause_around {
    ($library:expr, $($name:literal($($argument:ident: $type:ty)?);)*) => {$({
        static REAL: OnceLock<unsafe extern "C" fn($($type)?) -> c_uint> = OnceLock::new();

        unsafe extern "C" fn hook($($argument: $type)?) -> c_uint {
            // SAFETY: this is the call that Cumo asked for. `REAL` is set before the hook is installed.
            idle::paused(|| unsafe { REAL.wait()($($argument)?) })
        }

        let name = $name.to_string_lossy();
        // SAFETY: the signature is the one in CUDA's headers, and the hook has it too.
        unsafe {
            if $library.imports(&name) && let Some(real) = $library.import($name) {
                REAL.get_or_init(|| real);
                _ = $library.rebind(&[(&name, hook as *const ())]);
            }
        }
    })*};
}

/// A hook that cannot be installed only leaves its call unguarded.
pub fn install(library: &Library) {
    pause_around! { library,
        c"cudaDeviceReset"();
        c"cuCtxDestroy_v2"(context: *mut c_void);
        c"cuDevicePrimaryCtxReset_v2"(device: c_int);
        c"cuDevicePrimaryCtxRelease_v2"(device: c_int);
    }
}
