//! A card that exists only as addresses, for replays, tests and benchmarks.

use super::{Placement, Source};
use crate::driver::Context;
use crate::size::{MAX_BLOCK, MIB};
use crate::sync::Mutex;
use crate::{Error, Kind, OutOfMemory, Queue, Refusal, Result, StreamHandle};
use std::collections::HashMap;

/// The real driver starts large allocations on such a boundary.
const ALIGNMENT: u64 = 2 * MIB;

struct Books {
    next_address: u64,
    reserved: u64,
    segments: HashMap<u64, u64>,
}

/// Its addresses must never be followed.
pub struct SimulatedSource {
    kind: Kind,
    capacity: u64,
    books: Mutex<Books>,
}

impl SimulatedSource {
    /// Managed memory without a bound.
    pub fn new() -> Self {
        Self::with_capacity(Kind::Managed, MAX_BLOCK)
    }

    pub fn with_capacity(kind: Kind, capacity: u64) -> Self {
        let books = Books { next_address: ALIGNMENT, reserved: 0, segments: HashMap::new() };
        Self { kind, capacity: capacity.min(MAX_BLOCK), books: Mutex::new(books) }
    }
}

impl Default for SimulatedSource {
    fn default() -> Self {
        Self::new()
    }
}

impl Source for SimulatedSource {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        Ok(Queue::without_driver(stream))
    }

    fn acquire(&self, size: u64, _: &Queue, _: Placement) -> Result<u64> {
        let mut books = self.books.lock();
        let address = books.next_address;
        if size > self.capacity - books.reserved || address > u64::MAX - 2 * MAX_BLOCK {
            return Err(OutOfMemory::new(size, Refusal::Limit, self.capacity, books.reserved).into());
        }
        books.next_address += size.next_multiple_of(ALIGNMENT);
        books.reserved += size;
        books.segments.insert(address, size);
        Ok(address)
    }

    fn release(&self, address: u64, size: u64, _: &Context) -> Result<()> {
        let mut books = self.books.lock();
        if books.segments.get(&address) != Some(&size) {
            return Err(Error::UnknownBlock(address));
        }
        books.segments.remove(&address);
        books.reserved -= size;
        Ok(())
    }

    fn limit(&self, _: &Context) -> Result<u64> {
        Ok(self.capacity)
    }

    fn reserved(&self, _: &Context) -> u64 {
        self.books.lock().reserved
    }
}
