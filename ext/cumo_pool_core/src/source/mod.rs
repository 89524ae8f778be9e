//! Where segments come from.

mod cards;
mod cuda;
mod host;
pub(crate) mod host_capacity;
mod simulated;

pub(crate) use cards::Cards;
pub use cuda::CudaSource;
pub use host::HostSource;
pub use simulated::SimulatedSource;

use crate::driver::Context;
use crate::{Kind, Queue, Result, StreamHandle};

/// Where the pages of a managed segment should live. Other kinds have no choice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Anywhere,
    Card,
    Host,
}

pub trait Source: Send + Sync {
    fn kind(&self) -> Kind;

    /// The queue that `stream` means for the calling thread.
    fn queue(&self, stream: StreamHandle) -> Result<Queue>;

    /// Returns the address of a new segment, counted against the limit.
    fn acquire(&self, size: u64, queue: &Queue, placement: Placement) -> Result<u64>;

    /// Takes a segment back once `context` is done with it. It is gone for the caller
    /// even on failure.
    fn release(&self, address: u64, size: u64, context: &Context) -> Result<()>;

    /// Whether `address` is inside a segment that any CUDA source of this process has given out.
    fn is_process_memory(&self, _address: u64) -> bool {
        false
    }

    /// Waits for all work of `context`.
    fn synchronize(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// The limit that segments for `context` count against.
    fn limit(&self, context: &Context) -> Result<u64>;

    /// The bytes that count against that limit now.
    fn reserved(&self, context: &Context) -> u64;
}
