//! Making a pool, whose initial size takes the slow path like any request.

use super::{AllocationError, Caller, Origin, ladder};
use cumo_pool_core::allocator::Effort;
use cumo_pool_core::base::{Kind, StreamHandle, size};
use cumo_pool_core::pool::{Pool, PoolOptions};
use std::sync::Arc;

pub fn new_pool(
    caller: Caller,
    kind: Kind,
    device: Option<u32>,
    options: PoolOptions,
) -> Result<Arc<Pool>, AllocationError> {
    ladder::climb(caller, Origin::Chosen, options.initial_size, &|runtime, effort| {
        if effort == Effort::Headroom {
            let source = runtime.machine.source(kind, device)?;
            source.yield_headroom(size::round(options.initial_size), &source.queue(StreamHandle::NULL)?.context);
        }
        runtime.new_pool(kind, device, options)
    })
}
