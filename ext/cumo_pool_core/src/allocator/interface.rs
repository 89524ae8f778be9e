//! What every allocator takes and gives.

use super::Shared;
use crate::base::{Error, Kind, Owner, Queue, Result, StreamHandle};

/// How far an allocator may go for a request. Where that is not enough, it fails with [`Error::NeedsMoreEffort`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    /// Only what is cached: the warm path, which never waits.
    Cached,
    /// New memory from the source too.
    Grow,
    /// Also wait for the card, give up as much of its cache as makes room, and take holes from other streams.
    Reclaim,
    /// Also put the block in any hole, whatever it may pin there.
    Scavenge,
    /// Also take the default limit's headroom: the last try before the error.
    Headroom,
}

impl Effort {
    pub fn allows(self, needed: Self) -> Result<()> {
        if self >= needed { Ok(()) } else { Err(Error::NeedsMoreEffort) }
    }
}

/// Where the pages of a managed block will be. Only a small block may ask for anything but the card.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Residence {
    Card,
    Host,
    /// On the card while it is filled, and then on the host.
    Both,
}

#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub size: u64,
    pub stream: StreamHandle,
    pub owner: Owner,
    pub effort: Effort,
    pub residence: Residence,
    /// How many of the bytes in use may be garbage that the next collection frees. Only the slow path reads it.
    pub young: u64,
}

impl Request {
    /// A request on the null stream, at every effort but the last.
    pub fn new(size: u64, owner: Owner) -> Self {
        Self { size, stream: StreamHandle::NULL, owner, effort: Effort::Scavenge, residence: Residence::Card, young: 0 }
    }

    pub fn on(self, stream: StreamHandle) -> Self {
        Self { stream, ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block {
    /// Null for a request of zero bytes.
    pub address: u64,
    /// At least the size requested.
    pub size: u64,
    pub kind: Kind,
    /// Work of the block's last holder may still be pending on this queue.
    pub queue: Queue,
}

/// Anything that hands out blocks and takes them back, from any thread. The defaults ask its upstreams.
pub trait Allocator: Send + Sync {
    /// A request of zero bytes gives a null block, which needs no free.
    fn allocate(&self, request: Request) -> Result<Block>;

    /// Takes a block back and returns its size. [`Error::UnknownBlock`] means that
    /// nothing changed; after any other error the block is no longer the caller's.
    fn free(&self, address: u64, owner: Owner) -> Result<u64>;

    /// Whether `address` starts a live block of this allocator.
    fn owns(&self, address: u64) -> bool;

    /// The allocators that its blocks come from.
    fn upstreams(&self) -> &[Shared] {
        &[]
    }

    /// Whether any of its blocks can be of this kind.
    fn gives(&self, kind: Kind) -> bool {
        self.upstreams().iter().any(|upstream| upstream.gives(kind))
    }

    /// Whether it serves requests of this size, memory allowing. All serve zero.
    fn accepts(&self, size: u64) -> bool {
        self.upstreams().is_empty() || self.upstreams().iter().any(|upstream| upstream.accepts(size))
    }

    /// Offers `found` each queue that a block for `request` could be on, until it says yes.
    /// A cache may reuse only blocks of those queues.
    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool {
        self.upstreams().iter().any(|upstream| upstream.find_queue(request, found))
    }

    /// Whether freeing this block now is likely to wait for the card.
    fn free_would_wait(&self, address: u64) -> bool {
        self.upstreams().iter().any(|upstream| upstream.free_would_wait(address))
    }

    /// Changes a block's size without moving it, and returns the new size.
    fn resize_in_place(&self, address: u64, size: u64) -> Option<u64>;

    /// Gives back what it and its upstreams cache, for one stream handle or for all. The handle may be dead.
    fn free_all_blocks(&self, stream: Option<StreamHandle>) -> Result<()> {
        self.upstreams().iter().map(|upstream| upstream.free_all_blocks(stream)).fold(Ok(()), Result::and)
    }

    /// Verifies the bookkeeping, in time linear in the blocks.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}
