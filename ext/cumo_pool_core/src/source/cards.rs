//! What every CUDA source of a process shares: the budgets, and the list of segments.

use super::budget::Budget;
use super::host_capacity;
use crate::base::sync::Mutex;
use crate::base::{Capacity, Context, Error, Kind, LimitCell, Result, status};
use crate::driver::Driver;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) struct CudaSegment {
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
    pub context: Context,
}

#[derive(Default)]
struct SegmentList {
    /// The end of each segment that an allocator holds, by its start.
    held: BTreeMap<u64, u64>,
    /// Segments that nobody holds and the driver has not taken back yet.
    pending_release: Vec<CudaSegment>,
}

impl SegmentList {
    fn overlaps(&self, address: u64, size: u64) -> bool {
        self.held.range(..address.saturating_add(size)).next_back().is_some_and(|(_, &end)| end > address)
    }
}

pub(super) struct Cards {
    pub driver: &'static Driver,
    devices: Vec<Budget>,
    host: Arc<Budget>,
    segments: Mutex<SegmentList>,
}

impl Cards {
    pub fn new(driver: &'static Driver, limit: &Arc<LimitCell>, host: Arc<Budget>) -> Self {
        let devices = driver.devices().iter().map(|_| Budget::new(limit.clone())).collect();
        Self { driver, devices, host, segments: Mutex::default() }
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
            let segment = CudaSegment { address, size, kind, context };
            let mut segments = self.segments.lock();
            if !segments.overlaps(address, size) {
                segments.held.insert(address, address + size);
                return Ok(address);
            }
            // A destroyed context took its memory along, and the driver has reused the
            // addresses. Late frees of the old blocks must not hit new ones.
            segments.pending_release.push(segment);
        }
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.segments.lock().overlaps(address, 1)
    }

    pub(super) fn release(&self, segment: CudaSegment) -> Result<()> {
        self.segments.lock().held.remove(&segment.address).ok_or(Error::UnknownBlock(segment.address))?;
        self.give_back(segment)
    }

    fn give_back(&self, segment: CudaSegment) -> Result<()> {
        // SAFETY: the segment came from `acquire`, and nobody holds it.
        let result =
            self.driver.within(&segment.context, || unsafe { self.driver.free(segment.kind, segment.address) });
        match result {
            Ok(()) | Err(Error::ContextDestroyed) => self.budget(segment.kind, &segment.context).refund(segment.size),
            Err(_) => self.segments.lock().pending_release.push(segment),
        }
        result
    }

    /// Offers the driver the segments that it refused before. Their first failure has been reported.
    pub fn retry_releases(&self) {
        self.driver.retry_destroys();
        let pending_release = std::mem::take(&mut self.segments.lock().pending_release);
        for segment in pending_release {
            _ = self.give_back(segment);
        }
    }
}
