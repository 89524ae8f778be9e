//! What every CUDA source of a process shares: the budgets, and the list of segments.

use super::host_capacity;
use crate::budget::{Budget, LimitCell};
use crate::driver::{Context, Driver, status};
use crate::sync::Mutex;
use crate::{Capacity, Error, Kind, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
    pub context: Context,
}

#[derive(Default)]
struct Ledger {
    /// The end of each segment that an allocator holds, by its start.
    held: BTreeMap<u64, u64>,
    /// Segments that nobody holds and the driver has not taken back yet.
    strays: Vec<Segment>,
}

impl Ledger {
    fn overlaps(&self, address: u64, size: u64) -> bool {
        self.held.range(..address.saturating_add(size)).next_back().is_some_and(|(_, &end)| end > address)
    }
}

pub struct Cards {
    pub driver: &'static Driver,
    devices: Vec<Budget>,
    host: Arc<Budget>,
    ledger: Mutex<Ledger>,
}

impl Cards {
    pub fn new(driver: &'static Driver, limit: &Arc<LimitCell>, host: Arc<Budget>) -> Self {
        let devices = driver.devices().iter().map(|_| Budget::new(limit.clone())).collect();
        Self { driver, devices, host, ledger: Mutex::default() }
    }

    pub(super) fn budget(&self, kind: Kind, context: &Context) -> &Budget {
        if kind == Kind::Pinned { &self.host } else { &self.devices[context.device as usize] }
    }

    /// Needs a current context.
    pub(super) fn capacity(&self, kind: Kind) -> Result<Capacity> {
        if kind == Kind::Pinned { Ok(host_capacity::measure()) } else { self.driver.capacity() }
    }

    /// Needs `context` to be current.
    pub(super) fn acquire(&self, kind: Kind, size: u64, context: Context) -> Result<u64> {
        let budget = self.budget(kind, &context);
        loop {
            let capacity = self.capacity(kind)?;
            budget.charge(size, capacity)?;
            let address = match self.driver.allocate(kind, size) {
                Ok(address) => address,
                Err(error) if error.status() == status::OUT_OF_MEMORY => {
                    return Err(budget.refused(size, capacity).into());
                }
                Err(error) => {
                    budget.refund(size);
                    return Err(error);
                }
            };
            let segment = Segment { address, size, kind, context };
            let mut ledger = self.ledger.lock();
            if !ledger.overlaps(address, size) {
                ledger.held.insert(address, address + size);
                return Ok(address);
            }
            // A destroyed context took its memory along, and the driver has reused the
            // addresses. Late frees of the old blocks must not hit new ones.
            ledger.strays.push(segment);
        }
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.ledger.lock().overlaps(address, 1)
    }

    pub(super) fn release(&self, segment: Segment) -> Result<()> {
        self.ledger.lock().held.remove(&segment.address);
        self.give_back(segment)
    }

    fn give_back(&self, segment: Segment) -> Result<()> {
        // SAFETY: the segment came from `acquire`, and nobody holds it.
        let result =
            self.driver.within(&segment.context, || unsafe { self.driver.free(segment.kind, segment.address) });
        match result {
            Ok(()) | Err(Error::ContextDestroyed) => self.budget(segment.kind, &segment.context).refund(segment.size),
            Err(_) => self.ledger.lock().strays.push(segment),
        }
        result
    }

    /// Offers the strays to the driver again. Their first failure has been reported.
    pub fn release_strays(&self) {
        self.driver.discard_leftovers();
        let strays = std::mem::take(&mut self.ledger.lock().strays);
        for segment in strays {
            _ = self.give_back(segment);
        }
    }
}
