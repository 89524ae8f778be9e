//! Host memory, committed page by page as it is touched.

use super::{Placement, Source, host_capacity};
use crate::budget::Budget;
use crate::driver::Context;
use crate::{Error, Kind, Queue, Result, StreamHandle};
use std::sync::Arc;

pub struct HostSource {
    budget: Arc<Budget>,
}

impl HostSource {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        Self { budget }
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
        self.budget.charge(size, capacity)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        match unsafe {
            libc::mmap(std::ptr::null_mut(), size as usize, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
        } {
            libc::MAP_FAILED => Err(self.budget.refused(size, capacity).into()),
            address => Ok(address as u64),
        }
    }

    fn release(&self, address: u64, size: u64, _: &Context) -> Result<()> {
        self.budget.refund(size);
        // SAFETY: callers give back only whole segments from `acquire`, with no block in use.
        match unsafe { libc::munmap(address as *mut _, size as usize) } {
            0 => Ok(()),
            _ => {
                let error = std::io::Error::last_os_error();
                Err(Error::Driver {
                    call: "munmap",
                    code: error.raw_os_error().unwrap_or(0) as u32,
                    text: error.to_string(),
                })
            }
        }
    }

    fn limit(&self, _: &Context) -> Result<u64> {
        self.budget.limit(|| Ok(host_capacity::measure()))
    }

    fn reserved(&self, _: &Context) -> u64 {
        self.budget.reserved()
    }
}
