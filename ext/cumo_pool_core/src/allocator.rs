//! What every allocator takes and gives.

use crate::driver::Context;
use crate::{Error, Result};
use std::str::FromStr;

/// Where memory lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Managed,
    Device,
    Pinned,
    Host,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Managed, Self::Device, Self::Pinned, Self::Host];

    pub fn name(self) -> &'static str {
        match self {
            Self::Managed => "managed",
            Self::Device => "device",
            Self::Pinned => "pinned",
            Self::Host => "host",
        }
    }

    pub fn is_cuda(self) -> bool {
        self != Self::Host
    }

    /// Both the host and the card can follow a pointer to it, as Cumo needs.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Managed | Self::Pinned)
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || Error::Argument(format!("unknown kind {name:?}: use managed, device, pinned or host"));
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(unknown)
    }
}

/// Who holds a block. Only the same owner can free it, so a stray pointer from one
/// cannot free another's block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Cumo,
    Buffer,
    Native,
}

/// A `CUstream`. Its owner may destroy it at any time, so CUDA sees a handle only
/// during the call that brought it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct StreamHandle(pub usize);

impl StreamHandle {
    pub const NULL: Self = Self(0);
    /// `CU_STREAM_LEGACY`, another name for the null stream.
    pub const LEGACY: Self = Self(1);
    /// `CU_STREAM_PER_THREAD`, a different stream on every thread.
    pub const PER_THREAD: Self = Self(2);

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 <= Self::LEGACY.0
    }
}

/// One stream of one context. Handles come back after a destroy; ids do not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Queue {
    pub context: Context,
    pub stream: StreamHandle,
    /// Zero for the null stream.
    pub id: u64,
}

impl Queue {
    #[inline]
    pub const fn null(context: Context) -> Self {
        Self { context, stream: StreamHandle::NULL, id: 0 }
    }

    /// For sources without a driver: each handle is a queue of its own.
    #[inline]
    pub fn without_driver(stream: StreamHandle) -> Self {
        Self { context: Context::NONE, stream, id: stream.0 as u64 }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Request {
    pub size: u64,
    pub stream: StreamHandle,
    pub owner: Owner,
}

impl Request {
    /// A request on the null stream.
    pub fn new(size: u64, owner: Owner) -> Self {
        Self { size, stream: StreamHandle::NULL, owner }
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

/// Anything that hands out blocks and takes them back, from any thread.
pub trait Allocator: Send + Sync {
    /// A request of zero bytes gives a null block, which needs no free.
    fn allocate(&self, request: Request) -> Result<Block>;

    /// Takes a block back and returns its size. [`Error::UnknownBlock`] means that
    /// nothing changed; after any other error the block is no longer the caller's.
    fn free(&self, address: u64, owner: Owner) -> Result<u64>;

    /// Whether `address` starts a live block of this allocator.
    fn owns(&self, address: u64) -> bool;

    /// Whether any of its blocks can be of this kind.
    fn gives(&self, kind: Kind) -> bool;

    /// Whether it serves requests of this size, memory allowing. All serve zero.
    fn accepts(&self, _size: u64) -> bool {
        true
    }

    /// Offers `found` each queue that a block for `request` could be on, until it says yes.
    /// A cache may reuse only blocks of those queues.
    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool;

    /// Whether freeing this block now is likely to wait for the card.
    fn free_would_wait(&self, _address: u64) -> bool {
        false
    }

    /// Changes a block's size without moving it, and returns the new size.
    fn resize_in_place(&self, _address: u64, _size: u64) -> Option<u64> {
        None
    }

    /// Gives back what is cached, for one stream handle or for all. The handle may be dead.
    fn free_all_blocks(&self, _stream: Option<StreamHandle>) -> Result<()> {
        Ok(())
    }

    /// Gives back the cached blocks that another allocator counts as live, and no more.
    fn release_to_upstream(&self) -> Result<()> {
        Ok(())
    }

    /// Verifies the bookkeeping, in time linear in the blocks.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }
}
