//! Host memory, committed page by page as it is touched.

use super::budget::Budget;
use super::{Placement, Source, host_capacity};
use crate::base::sync::Mutex;
use crate::base::{Context, Error, Kind, Queue, Result, StreamHandle};
use std::collections::HashSet;
use std::sync::Arc;

pub(super) struct HostSource {
    budget: Arc<Budget>,
    /// The address and size of each segment given out. Nothing else is ever unmapped.
    mapped: Mutex<HashSet<(u64, u64)>>,
}

impl HostSource {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, mapped: Mutex::default() }
    }
}

impl Source for HostSource {
    fn kind(&self) -> Kind {
        Kind::Host
    }

    fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        Ok(Queue::without_driver(stream))
    }

    fn acquire(&self, size: u64, _: &Queue, _: Placement) -> Result<u64> {
        let capacity = host_capacity::measure();
        self.budget.charge(Kind::Host, size, capacity)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), size as usize, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
        } {
            libc::MAP_FAILED => Err(self.budget.refused(Kind::Host, size, capacity).into()),
            address => {
                self.mapped.lock().insert((address as u64, size));
                Ok(address as u64)
            }
        }
    }

    fn release(&self, address: u64, size: u64, _: &Context) -> Result<()> {
        self.mapped.lock().take(&(address, size)).ok_or(Error::UnknownBlock(address))?;
        self.budget.refund(Kind::Host, size);
        // SAFETY: this is a whole mapping from `acquire`, and whoever follows an address vouches that it is live.
        if unsafe { libc::munmap(address as *mut _, size as usize) } == 0 {
            return Ok(());
        }
        let error = std::io::Error::last_os_error();
        Err(Error::Driver { call: "munmap", code: error.raw_os_error().unwrap_or(0) as u32, text: error.to_string() })
    }

    fn limit(&self, _: &Context) -> Result<u64> {
        self.budget.limit(|| Ok(host_capacity::measure()))
    }

    fn ceiling(&self, _: &Context) -> Result<u64> {
        self.budget.ceiling(|| Ok(host_capacity::measure()))
    }

    fn yield_headroom(&self, size: u64, _: &Context) {
        self.budget.yield_headroom(size);
    }

    fn current_limit(&self) -> Result<u64> {
        self.budget.read(host_capacity::measure());
        self.limit(&Context::NONE)
    }

    fn reserved(&self, _: &Context) -> u64 {
        self.budget.reserved()
    }
}
