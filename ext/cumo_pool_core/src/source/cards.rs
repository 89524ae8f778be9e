//! What every CUDA source of a process shares: the budgets, and the list of segments.

use super::budget::Budget;
use super::catch_up::{CatchUp, Progress};
use super::{Placement, host_capacity};
use crate::base::size::MIB;
use crate::base::sync::Mutex;
use crate::base::{Capacity, Context, Error, Kind, LimitCell, Result, status};
use crate::driver::{Device, Driver};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A card with less than this free is not worth a recount, which would take many small steps.
const LEAST_RECOUNTED: u64 = 64 * MIB;

#[derive(Clone, Copy)]
pub(super) struct CudaSegment {
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
    pub context: Context,
}

#[derive(Clone, Copy)]
struct HeldSegment {
    segment: CudaSegment,
    placement: Placement,
    /// Addresses come back; this does not.
    serial: u64,
}

#[derive(Default)]
struct SegmentList {
    /// Each segment that an allocator holds, by its start.
    held: BTreeMap<u64, HeldSegment>,
    last_serial: u64,
    /// Segments that nobody holds and the driver has not taken back yet.
    pending_release: Vec<CudaSegment>,
}

impl SegmentList {
    fn overlaps(&self, address: u64, size: u64) -> bool {
        let last = self.held.range(..address.saturating_add(size)).next_back();
        last.is_some_and(|(start, held)| start + held.segment.size > address)
    }
}

pub(super) struct Cards {
    pub driver: &'static Driver,
    devices: Vec<Arc<Budget>>,
    host: Arc<Budget>,
    segments: Mutex<SegmentList>,
    /// Held while pending segments go back, so that a retry also waits for the one in another thread's hands.
    retrying: Mutex<CatchUp>,
}

impl Cards {
    pub fn new(driver: &'static Driver, limit: &Arc<LimitCell>, host: Arc<Budget>) -> Self {
        let budget = |device: &Device| {
            let own = || Arc::new(Budget::new(limit.clone(), device.has_concurrent_managed_access));
            if device.is_integrated { host.clone() } else { own() }
        };
        let devices = driver.devices().iter().map(budget).collect();
        Self { driver, devices, host, segments: Mutex::default(), retrying: Mutex::default() }
    }

    pub(super) fn budget(&self, kind: Kind, context: &Context) -> &Budget {
        if kind == Kind::Pinned { &self.host } else { &self.devices[context.device as usize] }
    }

    /// Needs `context` to be current. An integrated card's own figure leaves out the page cache, which the kernel
    /// would give up.
    pub(super) fn capacity(&self, kind: Kind, context: &Context) -> Result<Capacity> {
        let on_host = kind == Kind::Pinned || self.driver.device(context.device)?.is_integrated;
        if on_host { Ok(host_capacity::measure()) } else { self.driver.capacity() }
    }

    /// Needs `context` to be current.
    pub(super) fn acquire(&self, kind: Kind, size: u64, context: Context, placement: Placement) -> Result<u64> {
        let budget = self.budget(kind, &context);
        loop {
            let capacity = self.capacity(kind, &context)?;
            budget.charge(kind, size, capacity)?;
            let address = match self.driver.allocate(kind, size) {
                Ok(address) => address,
                Err(error) if error.status() == status::OUT_OF_MEMORY => {
                    return Err(budget.refused(kind, size, capacity).into());
                }
                Err(error) => {
                    budget.refund(kind, size);
                    return Err(error);
                }
            };
            let segment = CudaSegment { address, size, kind, context };
            let mut segments = self.segments.lock();
            if !segments.overlaps(address, size) {
                segments.last_serial += 1;
                let serial = segments.last_serial;
                segments.held.insert(address, HeldSegment { segment, placement, serial });
                return Ok(address);
            }
            // A destroyed context took its memory along, and the driver has reused the
            // addresses. Late frees of the old blocks must not hit new ones.
            segments.pending_release.push(segment);
        }
    }

    /// Learns whether `size` bytes fit after all, by moving our managed memory onto the card. What is still free
    /// then is truly free, as when others have left. No step moves more than is free.
    pub(super) fn recount(&self, size: u64, context: &Context) -> Result<()> {
        let (budget, device) = (self.budget(Kind::Managed, context), self.driver.device(context.device)?);
        if device.is_integrated || !budget.doubts(size) {
            return Ok(());
        }
        let last_serial = self.segments.lock().last_serial;
        let on_card = || -> Vec<CudaSegment> {
            let list = self.segments.lock();
            let held = list.held.values().filter(|it| it.serial <= last_serial && it.placement != Placement::Host);
            let segments = held.map(|it| it.segment);
            segments.filter(|it| it.kind != Kind::Pinned && it.context.device == context.device).collect()
        };
        let measure = || self.driver.within(context, || self.driver.capacity());
        let mut now = measure()?;
        for segment in on_card().iter().filter(|segment| segment.kind == Kind::Managed) {
            let mut done = 0;
            while done < segment.size && self.holds(segment.address) {
                if now.free < size.max(LEAST_RECOUNTED) {
                    return Ok(());
                }
                let step = now.free.min(segment.size - done);
                self.driver.move_to_card(segment.address + done, step, &segment.context)?;
                (done, now) = (done + step, measure()?);
            }
        }
        // Listed again, because a segment that was released meanwhile may be in the free figure.
        budget.read_knowing(now, on_card().iter().map(|segment| segment.size).sum());
        Ok(())
    }

    pub(super) fn fetch_to_card(&self, address: u64, size: u64) {
        let held = self.segments.lock().held.range(..=address).next_back().map(|(_, held)| *held);
        if let Some(HeldSegment { segment, placement: Placement::Card, .. }) = held
            && segment.kind == Kind::Managed
            && address + size <= segment.address + segment.size
        {
            _ = self.driver.fetch_now(address, size, &segment.context);
        }
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.segments.lock().overlaps(address, 1)
    }

    pub(super) fn release(&self, segment: CudaSegment) -> Result<()> {
        self.segments.lock().held.remove(&segment.address).ok_or(Error::UnknownBlock(segment.address))?;
        match self.give_back(segment) {
            Err(Error::Captured(_) | Error::NeedsMoreEffort) => Ok(()),
            released => released.inspect(|()| _ = self.retrying.try_lock().map(|mut it| self.retry_segments(&mut it))),
        }
    }

    fn give_back(&self, segment: CudaSegment) -> Result<()> {
        // SAFETY: the segment came from `acquire`, and nobody holds it.
        let result =
            self.driver.within(&segment.context, || unsafe { self.driver.free(segment.kind, segment.address) });
        match result {
            Ok(()) | Err(Error::ContextDestroyed) => {
                self.budget(segment.kind, &segment.context).refund(segment.kind, segment.size)
            }
            Err(_) => self.segments.lock().pending_release.push(segment),
        }
        result
    }

    /// Offers the driver what it refused before, and what was put off. Any failure has been reported.
    pub fn retry_releases(&self) {
        self.driver.retry_destroys();
        self.retry_segments(&mut self.retrying.lock());
    }

    fn retry_segments(&self, catch_up: &mut CatchUp) {
        let pending_release = std::mem::take(&mut self.segments.lock().pending_release);
        for segment in pending_release {
            _ = self.give_back(segment);
        }
        catch_up.forget_marks();
    }

    /// Starts a round of [`Self::release_put_off`].
    pub fn begin_round(&self) {
        self.driver.retry_destroys();
        if let Some(mut catch_up) = self.retrying.try_lock() {
            catch_up.begin_round();
        }
    }

    /// Offers the driver one pending segment, of a context that has caught up with its work.
    pub fn release_put_off(&self) -> Progress {
        let Some(mut catch_up) = self.retrying.try_lock() else { return Progress::Done };
        let mut contexts: Vec<_> = self.segments.lock().pending_release.iter().map(|it| it.context).collect();
        contexts.sort_unstable_by_key(|context| context.id);
        contexts.dedup();
        let Some(context) = catch_up.first_ready(&contexts) else {
            return if catch_up.is_watching() { Progress::CardIsBusy } else { Progress::Done };
        };
        let segment = self.segments.lock().pending_release.extract_if(.., |it| it.context == context).next();
        if let Some(Err(error)) = segment.map(|segment| self.give_back(segment))
            && !matches!(error, Error::ContextDestroyed)
        {
            catch_up.give_up(context);
        }
        Progress::Offered
    }
}
