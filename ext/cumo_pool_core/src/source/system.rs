//! Real memory: managed, device and pinned from the driver, and host memory from the kernel.

use super::{Budget, Machine, Placement, Segment, Segments, Source};
use crate::base::size::MIB;
use crate::base::{Capacity, Context, Error, Kind, Queue, Result, StreamHandle, status};
use crate::driver::{Driver, Mark, Reach};
use std::sync::Arc;

/// A card with less than this free is not worth a recount, which would take many small steps.
const LEAST_RECOUNTED: u64 = 64 * MIB;

pub(super) struct SystemSource {
    pub machine: Arc<Machine>,
    /// Nothing for host memory.
    pub driver: Option<&'static Driver>,
    pub kind: Kind,
    /// Without one, the source follows the calling thread's device.
    pub device: Option<u32>,
}

impl SystemSource {
    /// Gives nothing if there is no such memory left.
    fn allocate(&self, size: u64, queue: &Queue, placement: Placement) -> Result<Option<u64>> {
        let Some(driver) = self.driver else {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            let access = libc::PROT_READ | libc::PROT_WRITE;
            // SAFETY: a new anonymous mapping overlaps nothing.
            let address = unsafe { libc::mmap(std::ptr::null_mut(), size as usize, access, flags, -1, 0) };
            return Ok((address != libc::MAP_FAILED).then_some(address as u64));
        };
        let device = queue.context.device;
        if self.kind == Kind::Managed && !driver.device(device)?.has_managed_memory {
            return Err(Error::NoDevice(format!("device {device} does not support managed memory")));
        }
        driver.within(&queue.context, || {
            let address = match driver.allocate(self.kind, size) {
                Err(error) if error.status() == status::OUT_OF_MEMORY => return Ok(None),
                allocated => allocated?,
            };
            match (self.kind, placement) {
                (Kind::Managed, Placement::Card) => driver.prefetch(address, size, device, queue.stream),
                (Kind::Managed, Placement::Host) => driver.keep_on_host(address, size, device, queue.stream),
                _ => {}
            }
            Ok(Some(address))
        })
    }

    /// Learns whether `size` bytes fit after all, by moving our managed memory onto the card. What is still free
    /// then is truly free, as when others have left. No step moves more than is free.
    fn recount(&self, driver: &Driver, size: u64, context: &Context) -> Result<()> {
        let mut ours = self.segments().all();
        ours.retain(|it| {
            it.kind.is_on_card() && it.context.device == context.device && it.placement != Placement::Host
        });
        let is_held = |segment: &&Segment| self.segments().find(segment.address).is_some_and(|(it, _)| it == **segment);
        let mut now = self.measure(context)?;
        for segment in ours.iter().filter(|segment| segment.kind == Kind::Managed) {
            let mut done = 0;
            while done < segment.size && is_held(&segment) {
                if now.free < size.max(LEAST_RECOUNTED) {
                    return Ok(());
                }
                let step = now.free.min(segment.size - done);
                driver.move_to_card(segment.address + done, step, &segment.context)?;
                (done, now) = (done + step, self.measure(context)?);
            }
        }
        // A segment that was released meanwhile may be in the free figure.
        self.budget(context).read_knowing(now, ours.iter().filter(is_held).map(|segment| segment.size).sum());
        Ok(())
    }
}

impl Source for SystemSource {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        let Some(driver) = self.driver else { return Ok(Queue::without_driver(stream)) };
        let Some(device) = self.device else { return driver.queue(stream) };
        let queue = if stream.is_null() { Queue::null(driver.context_on(device)?) } else { driver.queue(stream)? };
        match queue.context.device {
            same if same == device => Ok(queue),
            other => Err(Error::Argument(format!("stream is on device {other}, but the pool is on device {device}"))),
        }
    }

    fn acquire(&self, size: u64, queue: &Queue, placement: Placement) -> Result<u64> {
        let (kind, context, budget) = (self.kind, queue.context, self.budget(&queue.context));
        loop {
            let capacity = self.measure(&context)?;
            budget.charge(kind, size, capacity)?;
            let allocated = self.allocate(size, queue, placement).inspect_err(|_| budget.refund(kind, size))?;
            let address = allocated.ok_or_else(|| budget.refused(kind, size, capacity))?;
            let segment = Segment { address, size, kind, context, placement };
            if self.segments().add(segment) {
                return Ok(address);
            }
            // A destroyed context took its memory along, and its addresses have come back. Late frees of the old
            // blocks must not hit new ones.
            self.machine.unreturned.lock().push(segment);
        }
    }

    fn release(&self, address: u64) -> Result<()> {
        match self.machine.give_back(self.segments().remove(address)?) {
            Err(Error::Captured(_)) => Ok(()),
            released => released.inspect(|()| self.machine.retry_releases()),
        }
    }

    fn segments(&self) -> &Segments {
        &self.machine.segments
    }

    fn budget(&self, context: &Context) -> &Budget {
        self.machine.budget(self.kind, context)
    }

    fn measure(&self, context: &Context) -> Result<Capacity> {
        self.machine.measure(self.kind, context)
    }

    fn synchronize(&self, context: &Context) -> Result<()> {
        self.driver.map_or(Ok(()), |driver| driver.synchronize_context(context))
    }

    fn mark(&self, context: &Context, reach: Reach) -> Option<Mark> {
        if self.driver.is_some() { Mark::new(context, reach) } else { Some(Mark::PASSED) }
    }

    fn is_idle(&self, queue: &Queue) -> bool {
        self.driver.is_none_or(|driver| driver.is_known_idle(queue))
    }

    fn yield_headroom(&self, size: u64, context: &Context) {
        let budget = self.budget(context);
        if let Some(driver) =
            self.driver.filter(|_| !self.machine.is_on_host(self.kind, context) && budget.doubts(size))
        {
            // Without it, the cautious count stands.
            _ = self.recount(driver, size, context);
        }
        budget.yield_headroom(size);
    }
}

impl Machine {
    /// Frees a segment that has left the table. One that the driver refuses stays charged, and is offered again.
    pub(super) fn give_back(&self, segment: Segment) -> Result<()> {
        let Segment { address, size, kind, context, .. } = segment;
        // SAFETY: the segment came from `acquire`, and nobody holds it.
        let freed = unsafe {
            if kind.is_cuda() {
                self.driver().and_then(|driver| driver.within(&context, || driver.free(kind, address)))
            } else if libc::munmap(address as *mut _, size as usize) == 0 {
                Ok(())
            } else {
                let error = std::io::Error::last_os_error();
                Err(Error::Driver { call: "munmap", code: status::INVALID_VALUE, text: error.to_string() })
            }
        };
        match freed {
            Ok(()) | Err(Error::ContextDestroyed) => self.budget(kind, &context).refund(kind, size),
            Err(_) => self.unreturned.lock().push(segment),
        }
        freed
    }
}
