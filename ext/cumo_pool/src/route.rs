//! Which allocator a thread's Cumo arrays and plain buffers come from.

use cumo_pool_core::Allocator;
use magnus::{Error, RModule, Ruby};
use std::sync::Arc;

/// The calling thread's choice; nothing means the default pool. On Cumo's warm path.
#[inline]
pub fn current(_ruby: &Ruby) -> Option<Arc<dyn Allocator>> {
    None
}

pub fn init(_ruby: &Ruby, _native: RModule) -> Result<(), Error> {
    Ok(())
}
