//! The cards and the host of one process, each under its budget.

use super::budget::Budget;
use super::cards::Cards;
use super::cuda::CudaSource;
use super::host::HostSource;
use super::{Progress, Source, host_capacity};
use crate::base::{Capacity, Context, Error, Kind, Limit, LimitCell, Result, StreamHandle};
use crate::driver::Driver;
use std::sync::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Cuda,
    Host,
}

pub struct Machine {
    /// On the host backend or in a forked child, the reason that there are none.
    cards: Result<Arc<Cards>>,
    host: Arc<HostSource>,
}

impl Machine {
    /// Opens the driver, unless `backend` is the host. Without a choice, CUDA is used where there is a GPU.
    pub fn new(backend: Option<Backend>, limit: &Arc<LimitCell>) -> Result<Self> {
        let driver = match backend {
            Some(Backend::Host) => Err(Error::NoDevice("CUMO_MEMORY_POOL_BACKEND is host".into())),
            _ => match Driver::get() {
                Err(error @ Error::NoDevice(_)) if backend.is_none() => Err(error),
                // The child of a CUDA process can still make host pools.
                Err(error @ Error::Forked(_)) => Err(error),
                other => Ok(other?),
            },
        };
        // The user's limit is about the backend's memory; beside a card, the host keeps its default, unless
        // the card's memory is the host's.
        let integrated = driver.as_ref().ok().and_then(|driver| driver.devices().iter().find(|it| it.is_integrated));
        let host_budget = Arc::new(match integrated {
            Some(device) => Budget::new(limit.clone(), device.has_concurrent_managed_access),
            None if driver.is_ok() => Budget::new(Arc::new(LimitCell::new(Limit::Default)), true),
            None => Budget::new(limit.clone(), true),
        });
        let cards = driver.map(|driver| Arc::new(Cards::new(driver, limit, host_budget.clone())));
        let machine = Self { cards, host: Arc::new(HostSource::new(host_budget)) };
        // A worker may see fewer devices than the process that set these.
        limit.early().for_each(|(device, limit)| _ = machine.set_device_limit(device, limit));
        Ok(machine)
    }

    pub fn backend(&self) -> Backend {
        if matches!(self.cards, Err(Error::NoDevice(_))) { Backend::Host } else { Backend::Cuda }
    }

    /// On the host backend, fails with the reason for it.
    #[inline]
    pub fn driver(&self) -> Result<&'static Driver> {
        self.cards.as_ref().map(|cards| cards.driver).map_err(Clone::clone)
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
    pub fn source(&self, kind: Kind, device: Option<u32>) -> Result<Arc<dyn Source>> {
        if !kind.is_cuda() {
            return match device {
                Some(device) => Err(Error::Argument(format!("device: {device} makes no sense for host memory"))),
                None => Ok(self.host.clone()),
            };
        }
        let cards = self.cards.clone()?;
        device.map(|device| cards.driver.device(device)).transpose()?;
        Ok(Arc::new(CudaSource::new(cards, kind, device)))
    }

    /// The size of the card or the host that memory of `kind` would come from.
    pub fn total(&self, kind: Kind, device: Option<u32>) -> Result<u64> {
        if matches!(kind, Kind::Pinned | Kind::Host) {
            return Ok(host_capacity::measure().total);
        }
        Ok(self.driver()?.device(device.map_or_else(|| self.current_device(), Ok)?)?.total_bytes)
    }

    /// What the calling thread's device has free right now, or the host on its backend.
    pub fn capacity(&self) -> Result<Capacity> {
        let Some(driver) = self.optional_driver()? else { return Ok(host_capacity::measure()) };
        let (cards, context) = (self.cards.clone()?, driver.current_context()?);
        driver.within(&context, || cards.capacity(Kind::Device, &context))
    }

    /// Holds until the limit of all devices is set again. Makes no context.
    pub fn set_device_limit(&self, device: u32, limit: Limit) -> Result<()> {
        self.driver()?.device(device)?;
        self.cards.clone().map(|cards| cards.budget(Kind::Device, &Context::any_of(device)).set_own_limit(limit))
    }

    /// [`Source::yield_headroom`], for a pool that does not exist yet.
    pub fn yield_headroom(&self, kind: Kind, device: Option<u32>, size: u64) -> Result<()> {
        let source = self.source(kind, device)?;
        source.queue(StreamHandle::NULL).map(|queue| source.yield_headroom(size, &queue.context))
    }

    /// Whether `address` is inside a segment of any CUDA source.
    pub fn holds(&self, address: u64) -> bool {
        self.cards.as_ref().is_ok_and(|cards| cards.holds(address))
    }

    /// Moves a range back to the card, if its segment belongs there. Only a hint.
    pub fn fetch_to_card(&self, address: u64, size: u64) {
        self.cards.iter().for_each(|cards| cards.fetch_to_card(address, size));
    }

    pub fn retry_releases(&self) {
        self.cards.iter().for_each(|cards| cards.retry_releases());
    }

    /// Lets [`Self::release_put_off`] try again where the driver has refused it.
    pub fn begin_round(&self) {
        self.cards.iter().for_each(|cards| cards.begin_round());
    }

    /// One step of [`Self::retry_releases`], for a thread that would sooner come back than wait for the card.
    pub fn release_put_off(&self) -> Progress {
        self.cards.as_ref().map_or(Progress::Done, |cards| cards.release_put_off())
    }
}
