//! Managed, device and pinned memory from the driver.

use super::cards::{Cards, CudaSegment};
use super::{Placement, Source};
use crate::base::{Capacity, Context, Error, Kind, Queue, Result, StreamHandle};
use std::sync::Arc;

pub(super) struct CudaSource {
    cards: Arc<Cards>,
    kind: Kind,
    /// Without one, the source follows the calling thread's device.
    device: Option<u32>,
}

impl CudaSource {
    pub fn new(cards: Arc<Cards>, kind: Kind, device: Option<u32>) -> Self {
        Self { cards, kind, device }
    }

    fn measure(&self, context: &Context) -> Result<Capacity> {
        self.cards.driver.within(context, || self.cards.capacity(self.kind, context))
    }
}

impl Source for CudaSource {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        let driver = self.cards.driver;
        let Some(device) = self.device else { return driver.queue(stream) };
        let queue = if stream.is_null() { Queue::null(driver.context_on(device)?) } else { driver.queue(stream)? };
        if queue.context.device != device {
            return Err(Error::Argument(format!(
                "stream is on device {}, but the pool is on device {device}",
                queue.context.device
            )));
        }
        Ok(queue)
    }

    fn acquire(&self, size: u64, queue: &Queue, placement: Placement) -> Result<u64> {
        let (driver, device) = (self.cards.driver, queue.context.device);
        if self.kind == Kind::Managed && !driver.device(device)?.has_managed_memory {
            return Err(Error::NoDevice(format!("device {device} does not support managed memory")));
        }
        driver.within(&queue.context, || {
            let address = self.cards.acquire(self.kind, size, queue.context, placement)?;
            match (self.kind, placement) {
                (Kind::Managed, Placement::Card) => driver.prefetch(address, size, device, queue.stream),
                (Kind::Managed, Placement::Host) => driver.keep_on_host(address, size, device, queue.stream),
                _ => {}
            }
            Ok(address)
        })
    }

    fn release(&self, address: u64, size: u64, context: &Context) -> Result<()> {
        self.cards.release(CudaSegment { address, size, kind: self.kind, context: *context })
    }

    fn synchronize(&self, context: &Context) -> Result<()> {
        self.cards.driver.synchronize_context(context)
    }

    fn limit(&self, context: &Context) -> Result<u64> {
        self.cards.budget(self.kind, context).limit(|| self.measure(context))
    }

    fn ceiling(&self, context: &Context) -> Result<u64> {
        self.cards.budget(self.kind, context).ceiling(|| self.measure(context))
    }

    fn yield_headroom(&self, size: u64, context: &Context) {
        if self.kind != Kind::Pinned {
            // Without it, the cautious count stands.
            _ = self.cards.recount(size, context);
        }
        self.cards.budget(self.kind, context).yield_headroom(size);
    }

    fn current_limit(&self) -> Result<u64> {
        let context = self.queue(StreamHandle::NULL)?.context;
        self.cards.budget(self.kind, &context).read(self.measure(&context)?);
        self.limit(&context)
    }

    fn reserved(&self, context: &Context) -> u64 {
        self.cards.budget(self.kind, context).reserved()
    }
}
