//! Where the profiler, the tracer and the out-of-memory handlers hear of what happens.

use cumo_pool_core::pacer::Collection;
use cumo_pool_core::{Block, OutOfMemory, Request};
use magnus::{Error, RModule, Ruby};
use std::time::Duration;

/// After an allocation, with no lock held. `ruby` is there if this thread has the GVL.
/// The block may be null. `from_default` tells the default pool, on or off, from a chosen allocator.
#[inline]
pub fn allocated(_ruby: Option<&Ruby>, _request: &Request, _block: &Block, _from_default: bool) {}

/// Before a block becomes reusable, with no pool lock held. It may run in the GC, on a
/// native thread, or after Ruby is gone, and the address may never have been announced.
#[inline]
pub fn freeing(_address: u64) {}

/// After a collection that the pool asked for.
pub fn collected(_collection: Collection, _cost: Duration) {}

/// Returns whether a handler ran, which earns the request one more try.
pub fn call_out_of_memory_handlers(_ruby: &Ruby, _details: &OutOfMemory) -> Result<bool, Error> {
    Ok(false)
}

/// Just before the error is raised.
pub fn failed(_details: &OutOfMemory) {}

pub fn out_of_memory_message(details: &OutOfMemory) -> String {
    details.to_string()
}

pub fn init(_ruby: &Ruby, _native: RModule) -> Result<(), Error> {
    Ok(())
}
