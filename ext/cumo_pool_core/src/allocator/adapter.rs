//! Making an allocator of any pair of functions that give and take memory.

use super::live_blocks::{Guarded, LiveBlocks};
use super::{Allocator, Block, Effort, Request};
use crate::base::{Error, Kind, Owner, Queue, Result, StreamHandle, size};
use crate::driver::Driver;

/// Adds what the functions need not know: rounding, null blocks, owners and double frees.
pub struct Adapter<Acquire, Release> {
    kind: Kind,
    acquire: Acquire,
    release: Release,
    live: Guarded<LiveBlocks<Block>>,
}

impl<Acquire, Release> Adapter<Acquire, Release>
where
    Acquire: Fn(u64, &Queue) -> Result<u64> + Send + Sync,
    Release: Fn(&Block) -> Result<()> + Send + Sync,
{
    /// `acquire` returns the address of so many bytes, aligned to [`size::GRAIN`]. Work may
    /// be pending on the queue of the block that `release` gets.
    pub fn new(kind: Kind, acquire: Acquire, release: Release) -> Result<Self> {
        if kind == Kind::Managed {
            return Err(Error::Argument("kind cannot be managed: that memory would escape the limit".into()));
        }
        Ok(Self { kind, acquire, release, live: Guarded::new() })
    }

    fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        if self.kind.is_cuda() { Driver::get()?.queue(stream) } else { Ok(Queue::without_driver(stream)) }
    }
}

impl<Acquire, Release> Allocator for Adapter<Acquire, Release>
where
    Acquire: Fn(u64, &Queue) -> Result<u64> + Send + Sync,
    Release: Fn(&Block) -> Result<()> + Send + Sync,
{
    fn allocate(&self, request: Request) -> Result<Block> {
        self.live.check_process().and(request.effort.allows(Effort::Grow))?;
        let (size, queue) = (size::round(request.size), self.queue(request.stream)?);
        let address = if size == 0 { 0 } else { (self.acquire)(size, &queue)? };
        let block = Block { address, size, kind: self.kind, queue };
        self.live.lock()?.insert(address, request.owner, block);
        Ok(block)
    }

    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        let block = self.live.lock()?.remove(address, owner)?;
        (self.release)(&block).map(|()| block.size)
    }

    fn owns(&self, address: u64) -> bool {
        self.live.lock().is_ok_and(|live| live.note(address).is_some())
    }

    fn gives(&self, kind: Kind) -> bool {
        kind == self.kind
    }

    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool {
        self.queue(request.stream).is_ok_and(|queue| found(&queue))
    }
}
