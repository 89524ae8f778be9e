//! The cards and the host of one process, each under its budget.

use super::system::SystemSource;
use super::{Budget, Placement, Segment, Segments, Source, host_capacity};
use crate::base::sync::Mutex;
use crate::base::{Capacity, Context, Error, Kind, Limit, Limits, Result};
use crate::driver::Driver;
use std::sync::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Cuda,
    Host,
}

pub struct Machine {
    /// On the host backend or in a forked child, the reason that there is none.
    driver: Result<&'static Driver>,
    cards: Vec<Budget>,
    host: Budget,
    pub(super) segments: Segments,
    /// Segments that nobody holds and the driver has not taken back yet.
    pub(super) unreturned: Mutex<Vec<Segment>>,
}

impl Machine {
    /// Opens the driver, unless `backend` is the host. Without a choice, CUDA is used where there is a GPU.
    pub fn new(backend: Option<Backend>, limits: &Arc<Limits>) -> Result<Self> {
        let driver = match backend {
            Some(Backend::Host) => Err(Error::NoDevice("CUMO_MEMORY_POOL_BACKEND is host".into())),
            _ => match Driver::get() {
                Err(error @ Error::NoDevice(_)) if backend.is_none() => Err(error),
                // The child of a CUDA process can still make host pools.
                Err(error @ Error::Forked(_)) => Err(error),
                other => Ok(other?),
            },
        };
        let devices = driver.as_ref().map_or(&[][..], |driver| driver.devices());
        let budget = |device: usize| Budget::new(limits.clone(), device, devices[device].has_concurrent_managed_access);
        // The user's limit is about the backend's memory. Beside a card the host keeps its default, unless
        // the card's memory is the host's.
        let host = match devices.iter().position(|device| device.is_integrated) {
            Some(device) => budget(device),
            None if driver.is_ok() => Budget::new(Arc::new(Limits::new(Limit::Default)), 0, true),
            None => Budget::new(limits.clone(), 0, true),
        };
        let cards = (0..devices.len()).map(budget).collect();
        Ok(Self { driver, cards, host, segments: Segments::default(), unreturned: Mutex::default() })
    }

    pub fn backend(&self) -> Backend {
        if matches!(self.driver, Err(Error::NoDevice(_))) { Backend::Host } else { Backend::Cuda }
    }

    /// On the host backend, fails with the reason for it.
    #[inline]
    pub fn driver(&self) -> Result<&'static Driver> {
        self.driver.clone()
    }

    /// Nothing on the host backend. Fails in a forked child.
    #[inline]
    pub(crate) fn optional_driver(&self) -> Result<Option<&'static Driver>> {
        if self.backend() == Backend::Host { Ok(None) } else { self.driver().map(Some) }
    }

    /// Binds no context, so reading a counter costs no memory on the card.
    pub fn current_device(&self) -> Result<u32> {
        let driver = self.optional_driver()?.filter(|driver| driver.devices().len() > 1);
        Ok(driver.map_or(Ok(None), Driver::bound_context)?.map_or(0, |context| context.device))
    }

    /// Without a device, the source follows the calling thread's.
    pub fn source(self: &Arc<Self>, kind: Kind, device: Option<u32>) -> Result<Arc<dyn Source>> {
        let driver = kind.is_cuda().then(|| self.driver()).transpose()?;
        if let Some(device) = device {
            let senseless = || Error::Argument(format!("device: {device} makes no sense for host memory"));
            driver.ok_or_else(senseless)?.device(device)?;
        }
        Ok(Arc::new(SystemSource { machine: self.clone(), driver, kind, device }))
    }

    /// An integrated card counts as the host. Its own free figure leaves out the page cache, which the kernel would
    /// give up.
    pub(super) fn is_on_host(&self, kind: Kind, context: &Context) -> bool {
        !kind.is_on_card() || self.driver.as_ref().is_ok_and(|it| it.devices()[context.device as usize].is_integrated)
    }

    pub(super) fn budget(&self, kind: Kind, context: &Context) -> &Budget {
        if self.is_on_host(kind, context) { &self.host } else { &self.cards[context.device as usize] }
    }

    pub(super) fn measure(&self, kind: Kind, context: &Context) -> Result<Capacity> {
        if self.is_on_host(kind, context) {
            return Ok(host_capacity::measure());
        }
        self.driver().and_then(|driver| driver.within(context, || driver.capacity()))
    }

    /// What the calling thread's device has free right now, or the host on its backend.
    pub fn capacity(&self) -> Result<Capacity> {
        let Some(driver) = self.optional_driver()? else { return Ok(host_capacity::measure()) };
        self.measure(Kind::Device, &driver.current_context()?)
    }

    /// The size of the card or the host that memory of `kind` would come from.
    pub fn total(&self, kind: Kind, device: Option<u32>) -> Result<u64> {
        if !kind.is_on_card() {
            return Ok(host_capacity::measure().total);
        }
        Ok(self.driver()?.device(device.map_or_else(|| self.current_device(), Ok)?)?.total_bytes)
    }

    /// What all allocators hold, on every card and on the host.
    pub fn reserved(&self) -> u64 {
        self.cards.iter().chain([&self.host]).map(Budget::reserved).sum()
    }

    /// Whether `address` is inside a segment of any CUDA source.
    pub fn holds(&self, address: u64) -> bool {
        self.segments.find(address).is_some_and(|(segment, _)| segment.kind.is_cuda())
    }

    /// Moves a range back to the card, if its segment belongs there. Only a hint.
    pub fn fetch_to_card(&self, address: u64, size: u64) {
        if let Some((segment, _)) = self.segments.find(address)
            && (segment.kind, segment.placement) == (Kind::Managed, Placement::Card)
            && address + size <= segment.address + segment.size
        {
            _ = self.driver().and_then(|driver| driver.fetch_now(address, size, &segment.context));
        }
    }

    /// Offers the driver what it refused before. Any failure has been reported.
    pub fn retry_releases(&self) {
        self.driver.iter().for_each(|driver| driver.retry_destroys());
        let unreturned = std::mem::take(&mut *self.unreturned.lock());
        unreturned.into_iter().for_each(|segment| _ = self.give_back(segment));
    }
}
