//! Making a pool, whose initial size climbs the retry ladder like any request.

use super::{AllocationError, Caller, Origin, ladder};
use cumo_pool_core::allocator::Effort;
use cumo_pool_core::base::{Kind, size};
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
            runtime.machine.yield_headroom(kind, device, size::round(options.initial_size))?;
        }
        runtime.new_pool(kind, device, options)
    })
}
