//! Cumo's waits for the card, and its copies by the driver. They tell the pacer when a collection is free, placement
//! what the host touches, and scopes which streams are in use.

use super::{placement, scopes};
use crate::gc;
use std::ffi::{c_int, c_uint, c_void};

/// `cudaMemcpyDeviceToHost`.
const TO_HOST: c_int = 2;

/// Defines hooks that can call what they replace as `real`, and a function that installs those that Cumo imports.
macro_rules! hooks {
    ($install:ident, $real:ident: $($name:literal($($argument:ident: $type:ty),*) $body:block)*) => {
        pub fn $install(library: &crate::cumo::Library) -> Option<()> {$({
            static REAL: std::sync::OnceLock<unsafe extern "C" fn($($type),*) -> c_uint> = std::sync::OnceLock::new();

            unsafe extern "C" fn hook($($argument: $type),*) -> c_uint {
                // SAFETY: this is the call that Cumo asked for. `REAL` is set before the hook is installed.
                let $real = || unsafe { REAL.wait()($($argument),*) };
                $body
            }

            let name = $name.to_string_lossy();
            // SAFETY: the signature is the one in CUDA's headers, and the hook has it too.
            unsafe {
                if library.imports(&name) && REAL.set(library.import($name)?).is_ok() {
                    library.rebind(&[(&name, hook as *const ())]).ok()?;
                }
            }
        })*
        Some(())}
    };
}
pub(super) use hooks;

hooks! { install_waits, real:
    c"cudaDeviceSynchronize"() {
        placement::waiting();
        gc::while_waiting(real)
    }
    c"cudaStreamSynchronize"(stream: usize) {
        gc::while_waiting(real)
    }
    c"cudaMemcpy"(to: *mut c_void, from: *const c_void, length: usize, kind: c_int) {
        placement::copying(from as u64);
        gc::while_waiting(real)
    }
}

hooks! { install_named_streams, real:
    c"cudaMemcpyAsync"(to: *mut c_void, from: *const c_void, length: usize, kind: c_int, stream: usize) {
        if kind == TO_HOST {
            placement::copying(from as u64);
        }
        scopes::before_work_on(stream);
        real()
    }
    c"cuLaunchKernel"(
        function: usize, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: usize, parameters: usize, extra: usize
    ) {
        scopes::before_work_on(stream);
        real()
    }
}
