//! The functions that Cumo calls in place of its three imports.

use super::{placement, scopes, scratch};
use crate::allocate::{self, Caller, Origin, route};
use crate::ruby::error::{self, OrRaise};
use crate::ruby::process;
use crate::vm::stacks;
use crate::{cumo, gc};
use cumo_pool_core::allocator::Request;
use cumo_pool_core::base::{Error as CoreError, Owner, StreamHandle, status};
use cumo_pool_core::driver::Driver;
use magnus::{Error, Ruby};
use std::ffi::{c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// `cudaErrorUnknown`.
const UNKNOWN: c_uint = 999;

fn allocate_array(ruby: &Ruby, request: Request) -> Result<u64, Error> {
    let chosen = route::current(ruby);
    let origin = if chosen.is_some() { Origin::Chosen } else { Origin::Default };
    allocate::block(Caller::Array(ruby), origin, request, |runtime, request| runtime.allocate(chosen.as_ref(), request))
        .map(|block| block.address)
        .or_raise(ruby)
}

/// `cudaMallocManaged`. It raises, as the function of Cumo's that calls it would.
pub unsafe extern "C" fn allocate(pointer: *mut u64, size: usize, _flags: c_uint) -> c_uint {
    // SAFETY: Cumo allocates with the GVL, because it raises from here too.
    let ruby = unsafe { Ruby::get_unchecked() };
    // SAFETY: this frame owns nothing yet.
    unsafe { scopes::allocating(&ruby, size) };
    let mut request = Request::new(size as u64, Owner::Cumo).on(StreamHandle(cumo::stream(&ruby)));
    let origin = placement::choose(&ruby, &mut request);
    let address = match catch_unwind(AssertUnwindSafe(|| allocate::warm_array(&ruby, &request))).map_err(drop) {
        Ok(warm) => warm.or_else(|| {
            // The slow path has large frames, whose unused words would keep dead arrays through its collections.
            stacks::wipe();
            // SAFETY: this frame owns nothing.
            unsafe { allocate_slowly(&ruby, request) }
        }),
        Err(()) => None,
    };
    let Some(address) = address else { return UNKNOWN };
    origin.inspect(|&origin| placement::allocated(&request, address, origin));
    scratch::allocated(&ruby, address);
    // SAFETY: Cumo passes the address of a local.
    unsafe { pointer.write(address) };
    status::SUCCESS
}

/// Gives nothing after a panic.
///
/// # Safety
/// It raises, so the caller's frame must own nothing.
#[inline(never)]
unsafe fn allocate_slowly(ruby: &Ruby, request: Request) -> Option<u64> {
    let allocated = catch_unwind(AssertUnwindSafe(|| allocate_array(ruby, request))).ok()?;
    // SAFETY: no lock is held, and nothing in this frame is left to drop.
    Some(allocated.unwrap_or_else(|error| unsafe { error::raise(ruby, error, scratch::abandon) }))
}

/// `cudaFree`. Cumo reports a failure, or raises it. Its static destructors call this
/// after Ruby is gone.
pub unsafe extern "C" fn free(pointer: *mut c_void) -> c_uint {
    let warm = catch_unwind(|| {
        scratch::freeing(pointer as u64);
        allocate::freeing(pointer as u64);
        process::started().is_some_and(|runtime| runtime.try_free_array(pointer as u64))
    });
    // SAFETY: the pointer is Cumo's argument.
    warm.map_or(UNKNOWN, |freed| if freed { status::SUCCESS } else { unsafe { free_slowly(pointer) } })
}

/// # Safety
/// Cumo had `pointer` from us or from the CUDA runtime.
#[inline(never)]
unsafe fn free_slowly(pointer: *mut c_void) -> c_uint {
    let address = pointer as u64;
    let freed = catch_unwind(|| {
        process::started().map_or(Err(CoreError::UnknownBlock(address)), |runtime| runtime.free_array(address))
    });
    match (freed, cumo::get().and_then(|cumo| cumo.cuda_free)) {
        (Ok(Ok(_)), _) => status::SUCCESS,
        // In a forked child, every block is the parent's.
        (Ok(Err(_)), _) if Driver::get().is_err() => status::SUCCESS,
        // A double free. At the start of a segment, the real function would free all of it.
        (Ok(Err(CoreError::UnknownBlock(_))), _) if is_ours(address) => status::INVALID_VALUE,
        // SAFETY: it is not ours, so Cumo had it from the runtime before we attached.
        (Ok(Err(CoreError::UnknownBlock(_))), Some(cuda_free)) => unsafe { cuda_free(pointer) },
        (Ok(Err(error)), _) => error.status(),
        (Err(_), _) => UNKNOWN,
    }
}

fn is_ours(address: u64) -> bool {
    process::started().is_some_and(|runtime| runtime.machine.holds(address))
}

/// `rb_gc_adjust_memory_usage`.
pub extern "C" fn report(change: isize) {
    gc::report(change);
}
