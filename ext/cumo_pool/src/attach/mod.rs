//! Attaching to a compiled Cumo.
//!
//! With its own pool off, Cumo calls `cudaMallocManaged` and `cudaFree` for every array,
//! and reports the bytes through `rb_gc_adjust_memory_usage`. Those three are imports in
//! every way of linking it, so their slots are rebound, in Cumo's library alone.

mod hooks;
mod pinned;
mod placement;
mod scopes;
mod scratch;
mod transfers;
mod waits;

use crate::cumo;
use crate::ruby::function;
use crate::ruby::process;
use cumo_pool_core::source::Backend;
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby};

/// Returns why not, if the slots could not be rebound; they are then as they were.
fn rebind(ruby: &Ruby) -> Option<String> {
    try_rebind(ruby).err()
}

fn try_rebind(ruby: &Ruby) -> Result<(), String> {
    let runtime = process::runtime().map_err(|error| error.to_string())?;
    runtime.machine.driver().map_err(|error| match runtime.machine.backend() {
        Backend::Host => format!("the pool is on host memory, which Cumo cannot use ({error})"),
        Backend::Cuda => error.to_string(),
    })?;
    let (library, cumo) = cumo::find().ok_or("no loaded library exports cumo_cuda_runtime_malloc")?;
    if let Some(name) = ["cudaMallocManaged", "cudaFree"].into_iter().find(|name| !library.imports(name)) {
        return Err(format!("{} does not import {name}; is the CUDA runtime linked statically?", library.path()));
    }
    cumo.cuda_free.ok_or("cudaFree cannot be found")?;
    // Frees first: a block of ours must never reach the real `cudaFree`.
    let changes = [
        ("cudaFree", hooks::free as *const ()),
        ("rb_gc_adjust_memory_usage", hooks::report as *const ()),
        ("cudaMallocManaged", hooks::allocate as *const ()),
    ];
    // SAFETY: each hook has the signature of the import that it replaces.
    unsafe { library.rebind(&changes) }
        .map_err(|error| format!("the import table of {} cannot be changed: {error}", library.path()))?;
    // A hook that cannot be installed costs only its own feature.
    transfers::install(&library);
    pinned::install(&library);
    waits::install_waits(&library)
        .and(waits::install_named_streams(&library))
        .and_then(|()| placement::install(ruby, &library));
    Ok(())
}

pub fn init(native: RModule) -> Result<(), Error> {
    scratch::init(&Ruby::get_with(native));
    scopes::init(native)?;
    native.define_singleton_method("rebind", function!(rebind, 0))
}
