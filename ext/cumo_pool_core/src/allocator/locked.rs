//! One call at a time.

use super::live_blocks::Guarded;
use super::{Allocator, Block, Request};
use crate::base::{Kind, Owner, Queue, Result, StreamHandle};

/// For an allocator in front of code that is not thread-safe, such as an
/// [`Adapter`](super::Adapter) over a C library. The others in this crate lock for themselves.
pub struct Locked<A> {
    inner: A,
    turn: Guarded<()>,
}

impl<A: Allocator> Locked<A> {
    pub fn new(inner: A) -> Self {
        Self { inner, turn: Guarded::new() }
    }

    fn alone<T>(&self, call: impl FnOnce(&A) -> T) -> Result<T> {
        self.turn.lock().map(|_turn| call(&self.inner))
    }
}

impl<A: Allocator> Allocator for Locked<A> {
    fn allocate(&self, request: Request) -> Result<Block> {
        self.alone(|inner| inner.allocate(request))?
    }

    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        self.alone(|inner| inner.free(address, owner))?
    }

    fn owns(&self, address: u64) -> bool {
        self.alone(|inner| inner.owns(address)).unwrap_or(false)
    }

    fn gives(&self, kind: Kind) -> bool {
        self.alone(|inner| inner.gives(kind)).unwrap_or(false)
    }

    fn accepts(&self, size: u64) -> bool {
        self.alone(|inner| inner.accepts(size)).unwrap_or(true)
    }

    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool {
        self.alone(|inner| inner.find_queue(request, found)).unwrap_or(false)
    }

    fn resize_in_place(&self, address: u64, size: u64) -> Option<u64> {
        self.alone(|inner| inner.resize_in_place(address, size)).ok()?
    }

    fn free_would_wait(&self, address: u64) -> bool {
        self.alone(|inner| inner.free_would_wait(address)).unwrap_or(false)
    }

    fn free_all_blocks(&self, stream: Option<StreamHandle>) -> Result<()> {
        self.alone(|inner| inner.free_all_blocks(stream))?
    }

    fn release_to_upstream(&self) -> Result<()> {
        self.alone(A::release_to_upstream)?
    }

    fn check(&self) -> Result<(), String> {
        self.alone(A::check).unwrap_or(Ok(()))
    }
}
