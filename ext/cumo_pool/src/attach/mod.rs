//! Attaching to a compiled Cumo.
//!
//! With its own pool off, Cumo calls `cudaMallocManaged` and `cudaFree` for every array,
//! and reports the bytes through `rb_gc_adjust_memory_usage`. Those three are imports in
//! every way of linking it, so their slots are rebound, in Cumo's library alone.

mod arrays;
mod contexts;
mod hooks;
mod library;
mod placement;
mod transfers;

use crate::allocate::ladder;
use crate::ruby::process;
use cumo_pool_core::source::Backend;
use hooks::Cumo;
use library::Library;
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby, function};

/// Returns why not, if the slots could not be rebound; they are then as they were.
fn rebind(ruby: &Ruby) -> Option<String> {
    placement::find_classes(ruby);
    try_rebind().err()
}

fn try_rebind() -> Result<(), String> {
    let runtime = process::runtime().map_err(|error| error.to_string())?;
    runtime.machine.driver().map_err(|error| match runtime.machine.backend() {
        Backend::Host => format!("the pool is on host memory, which Cumo cannot use ({error})"),
        Backend::Cuda => error.to_string(),
    })?;
    let library =
        Library::exporting(c"cumo_cuda_runtime_malloc").ok_or("no loaded library exports cumo_cuda_runtime_malloc")?;
    if let Some(name) = ["cudaMallocManaged", "cudaFree"].into_iter().find(|name| !library.imports(name)) {
        return Err(format!("{} does not import {name}; is the CUDA runtime linked statically?", library.path()));
    }
    // SAFETY: the signatures are those of the CUDA runtime and of Cumo's headers.
    let cumo = unsafe {
        Cumo {
            cuda_free: library.import(c"cudaFree").ok_or("cudaFree cannot be found")?,
            stream: library.import(c"cumo_cuda_stream"),
            stages_reads: library.import::<usize>(c"cumo_cuda_runtime_stage_alloc").is_some(),
            drop_plans: library.import(c"cumo_cuda_cufft_drop_plans"),
        }
    };
    let cumo = hooks::CUMO.get_or_init(|| cumo);
    ladder::DROP_CUMO_CACHES.get_or_init(|| hooks::drop_caches);
    // Frees first: a block of ours must never reach the real `cudaFree`.
    let changes = [
        ("cudaFree", hooks::free as *const ()),
        ("rb_gc_adjust_memory_usage", hooks::report as *const ()),
        ("cudaMallocManaged", hooks::allocate as *const ()),
    ];
    // SAFETY: each hook has the signature of the import that it replaces.
    unsafe { library.rebind(&changes) }
        .map_err(|error| format!("the import table of {} cannot be changed: {error}", library.path()))?;
    contexts::install(&library);
    if !cumo.stages_reads {
        transfers::install(&library);
    }
    Ok(())
}

pub fn init(native: RModule) -> Result<(), Error> {
    arrays::init(&Ruby::get_with(native))?;
    native.define_singleton_method("rebind", function!(rebind, 0))
}
