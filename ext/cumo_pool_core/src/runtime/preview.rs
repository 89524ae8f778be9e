//! Answers about the cards before the first use, without starting CUDA in this process.
//!
//! CUDA does not work in a child forked after it has started, and a server's master must be able to read and configure
//! the pool before it forks its workers. So a short-lived child asks the driver. Where that gives nothing, there is no
//! working card or another library has started CUDA, and the caller loses nothing by starting the runtime.

use super::Settings;
use crate::base::fork::PerProcess;
use crate::base::{Capacity, Error, Kind, Limit, Result, child};
use crate::driver::Driver;
use crate::source::{Backend, Machine};

/// A worker may choose other devices than its master sees.
static NAMES: PerProcess<Vec<String>> = PerProcess::empty();

pub struct Preview<'a>(&'a Settings);

impl<'a> Preview<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self(settings)
    }

    fn ask(&self, question: impl FnOnce(&Machine) -> Result<String>) -> Option<String> {
        if self.0.backend == Some(Backend::Host) || !Driver::is_installed() {
            return None;
        }
        child::answer(|| Machine::new(Some(Backend::Cuda), &self.0.limit).and_then(|machine| question(&machine)).ok())
    }

    /// The name of each card. There is at least one.
    pub fn cards(&self) -> Option<&'static [String]> {
        let names =
            |machine: &Machine| Ok(machine.driver()?.devices().iter().map(|it| it.name.clone() + "\n").collect());
        let asked = || self.ask(names).map(|names| names.lines().map(String::from).collect()).ok_or(());
        NAMES.get_or_try_init(asked).ok().map(Vec::as_slice)
    }

    /// The first device's, because no thread has another yet.
    pub fn limit(&self) -> Option<u64> {
        if let (Limit::Bytes(bytes), None) = (self.0.limit.get(), self.0.limit.early().next()) {
            return Some(bytes);
        }
        self.ask(|machine| Ok(machine.source(Kind::Device, None)?.current_limit()?.to_string()))?.parse().ok()
    }

    /// The first device's.
    pub fn capacity(&self) -> Option<Capacity> {
        let answer = self.ask(|machine| machine.capacity().map(|it| format!("{} {}", it.free, it.total)))?;
        let (free, total) = answer.split_once(' ')?;
        Some(Capacity { free: free.parse().ok()?, total: total.parse().ok()? })
    }

    pub fn set_device_limit(&self, device: u32, limit: Limit) -> Option<Result<()>> {
        let count = self.cards()?.len();
        if device as usize >= count {
            return Some(Err(Error::no_such_device(device, count)));
        }
        self.0.limit.set_early(device, limit);
        // If another thread has started CUDA meanwhile, its machine may have missed this.
        (!Driver::is_started()).then_some(Ok(()))
    }
}
