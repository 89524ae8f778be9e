//! A card that exists only as addresses, for replays, tests and benchmarks.

use super::{Placement, Source};
use crate::base::size::{MAX_BLOCK, MIB};
use crate::base::sync::Mutex;
use crate::base::{Context, Error, Kind, OutOfMemory, Queue, Refusal, Result, StreamHandle};
use std::collections::HashMap;

/// The real driver starts large allocations on such a boundary.
const ALIGNMENT: u64 = 2 * MIB;

struct SimulatedCard {
    next_address: u64,
    reserved: u64,
    waits: u64,
    segments: HashMap<u64, u64>,
}

/// Its addresses must never be followed.
pub struct SimulatedSource {
    kind: Kind,
    capacity: u64,
    card: Mutex<SimulatedCard>,
}

impl SimulatedSource {
    /// How often a context was waited for.
    pub fn waits(&self) -> u64 {
        self.card.lock().waits
    }

    pub fn with_capacity(kind: Kind, capacity: u64) -> Self {
        let card = SimulatedCard { next_address: ALIGNMENT, reserved: 0, waits: 0, segments: HashMap::new() };
        Self { kind, capacity: capacity.min(MAX_BLOCK), card: Mutex::new(card) }
    }
}

impl Default for SimulatedSource {
    /// Managed memory without a bound.
    fn default() -> Self {
        Self::with_capacity(Kind::Managed, MAX_BLOCK)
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
        let mut card = self.card.lock();
        let address = card.next_address;
        if size > self.capacity - card.reserved || address > u64::MAX - 2 * MAX_BLOCK {
            return Err(OutOfMemory::new(size, Refusal::Limit, self.capacity, card.reserved).into());
        }
        card.next_address += size.next_multiple_of(ALIGNMENT);
        card.reserved += size;
        card.segments.insert(address, size);
        Ok(address)
    }

    fn release(&self, address: u64, size: u64, _: &Context) -> Result<()> {
        let mut card = self.card.lock();
        if card.segments.get(&address) != Some(&size) {
            return Err(Error::UnknownBlock(address));
        }
        card.segments.remove(&address);
        card.reserved -= size;
        Ok(())
    }

    fn synchronize(&self, _: &Context) -> Result<()> {
        self.card.lock().waits += 1;
        Ok(())
    }

    fn limit(&self, _: &Context) -> Result<u64> {
        Ok(self.capacity)
    }

    fn reserved(&self, _: &Context) -> u64 {
        self.card.lock().reserved
    }
}
