//! Where segments come from.

#[forbid(unsafe_code)]
mod budget;
#[forbid(unsafe_code)]
mod host_capacity;
#[forbid(unsafe_code)]
mod machine;
#[forbid(unsafe_code)]
mod room;
#[forbid(unsafe_code)]
mod segments;
#[forbid(unsafe_code)]
mod simulated;
mod system;

pub use budget::Budget;
pub use machine::{Backend, Machine};
pub use segments::{Segment, Segments};
pub use simulated::SimulatedSource;

use crate::base::{Capacity, Context, Kind, Queue, Result, StreamHandle};
use crate::driver::{Mark, Reach};

/// Where the pages of a managed segment should live. Other kinds have no choice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Anywhere,
    Card,
    Host,
}

/// The defaults are for memory on which no kernel runs.
pub trait Source: Send + Sync {
    fn kind(&self) -> Kind;

    /// The queue that `stream` means for the calling thread.
    fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        Ok(Queue::without_driver(stream))
    }

    /// Returns the address of a new segment, which is in the table and counted against the limit.
    fn acquire(&self, size: u64, queue: &Queue, placement: Placement) -> Result<u64>;

    /// Takes a segment back, which waits for all work of its context. It is gone for the caller even on failure.
    fn release(&self, address: u64) -> Result<()>;

    /// Other sources may share it.
    fn segments(&self) -> &Segments;

    fn budget(&self, context: &Context) -> &Budget;

    /// What is free right now.
    fn measure(&self, context: &Context) -> Result<Capacity>;

    /// Waits for all work of `context`.
    fn synchronize(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Marks the work queued so far, if that can be done without a wait.
    fn mark(&self, _context: &Context, _reach: Reach) -> Option<Mark> {
        Some(Mark::PASSED)
    }

    /// Whether `queue` is known to have no work left. Its stream may have been destroyed.
    fn is_idle(&self, _queue: &Queue) -> bool {
        true
    }

    /// Lets `size` more bytes into the default limit's headroom, if nothing else refuses them. It may wait
    /// for the card, to learn what is truly free.
    fn yield_headroom(&self, _size: u64, _context: &Context) {}

    /// The limit that segments for `context` count against, as last measured. It makes no context, and
    /// no driver call after the first.
    fn limit(&self, context: &Context) -> Result<u64> {
        self.budget(context).limit(|| self.measure(context))
    }

    /// The limit for the calling thread's context, measured now.
    fn current_limit(&self) -> Result<u64> {
        let context = self.queue(StreamHandle::NULL)?.context;
        self.budget(&context).read(self.measure(&context)?);
        self.limit(&context)
    }

    /// The bytes that count against that limit now.
    fn reserved(&self, context: &Context) -> u64 {
        self.budget(context).reserved()
    }
}
