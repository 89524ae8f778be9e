//! Where segments come from.

#[forbid(unsafe_code)]
mod budget;
mod cards;
#[forbid(unsafe_code)]
mod catch_up;
#[forbid(unsafe_code)]
mod cuda;
mod host;
#[forbid(unsafe_code)]
mod host_capacity;
#[forbid(unsafe_code)]
mod machine;
#[forbid(unsafe_code)]
mod room;
#[forbid(unsafe_code)]
mod simulated;

pub use catch_up::Progress;
pub use machine::{Backend, Machine};
pub use simulated::SimulatedSource;

use crate::base::{Context, Kind, Queue, Result, StreamHandle};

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
    /// even on failure. During a capture that the wait would break, or on a thread that may not wait, the
    /// source keeps it for later.
    fn release(&self, address: u64, size: u64, context: &Context) -> Result<()>;

    /// Waits for all work of `context`.
    fn synchronize(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// The limit that segments for `context` count against, as last measured. It makes no context, and
    /// no driver call after the first.
    fn limit(&self, context: &Context) -> Result<u64>;

    /// The size above which a request can never fit, whatever others give up.
    fn ceiling(&self, context: &Context) -> Result<u64> {
        self.limit(context)
    }

    /// Lets `size` more bytes into the default limit's headroom, if nothing else refuses them. It may wait
    /// for the card, to learn what is truly free.
    fn yield_headroom(&self, _size: u64, _context: &Context) {}

    /// The limit for the calling thread's context, measured now.
    fn current_limit(&self) -> Result<u64> {
        self.limit(&self.queue(StreamHandle::NULL)?.context)
    }

    /// The bytes that count against that limit now.
    fn reserved(&self, context: &Context) -> u64;
}
