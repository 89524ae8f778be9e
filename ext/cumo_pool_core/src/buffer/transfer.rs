//! Moving bytes in and out of blocks of any kind, after the work queued on them.
//!
//! Each function returns only when the bytes have moved. The host may read managed and
//! pinned memory directly, and must never see it half done.

use super::StreamRef;
use crate::allocator::Block;
use crate::base::{Result, StreamHandle};
use crate::driver::Driver;

/// An address within a block, with the stream that orders it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub block: &'a Block,
    pub stream: &'a StreamRef,
    pub offset: u64,
}

impl Place<'_> {
    fn address(&self) -> u64 {
        self.block.address + self.offset
    }

    /// Waits for the work queued on the block's stream.
    pub fn wait_for_stream(&self) -> Result<()> {
        if self.block.kind.is_cuda() { self.stream.wait(&self.block.queue.context) } else { Ok(()) }
    }

    /// Waits, queues `work` and waits for that. The first wait is needed because the
    /// driver may copy between host addresses at once, whatever the stream.
    fn run(&self, work: impl Fn(&Driver, StreamHandle) -> Result<()>) -> Result<()> {
        let (driver, context) = (Driver::get()?, &self.block.queue.context);
        self.wait_for_stream()?;
        self.stream.later(|handle| {
            let handle = handle.unwrap_or(StreamHandle::NULL);
            driver.within(context, || work(driver, handle))?;
            // The caller may free its bytes next, so a failed wait gets a second, wider try.
            driver.synchronize_stream(context, handle).inspect_err(|_| _ = driver.synchronize_context(context))
        })
    }

    /// # Safety
    /// Both ranges are valid and apart, and one of them is this place.
    unsafe fn copy(&self, to: u64, from: u64, length: u64) -> Result<()> {
        if length == 0 {
            Ok(())
        } else if self.block.kind.is_cuda() {
            // SAFETY: the caller's promise, which lasts because `run` waits.
            self.run(|driver, stream| unsafe { driver.copy(to, from, length, stream) })
        } else {
            // SAFETY: the caller's promise.
            unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, length as usize) };
            Ok(())
        }
    }

    /// # Safety
    /// The block is live and holds `bytes.len()` bytes from here.
    pub unsafe fn write(&self, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(self.address(), bytes.as_ptr() as u64, bytes.len() as u64) }
    }

    /// # Safety
    /// The block is live and holds `bytes.len()` bytes from here.
    pub unsafe fn read(&self, bytes: &mut [std::mem::MaybeUninit<u8>]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(bytes.as_mut_ptr() as u64, self.address(), bytes.len() as u64) }
    }

    /// # Safety
    /// Both blocks are live and hold `length` bytes from their places, which do not overlap.
    pub unsafe fn copy_from(&self, from: Place, length: u64) -> Result<()> {
        let (runner, other) = if self.block.kind.is_cuda() { (self, &from) } else { (&from, self) };
        other.wait_for_stream()?;
        // SAFETY: the caller's promise. The runner is host memory only if both are.
        unsafe { runner.copy(self.address(), from.address(), length) }
    }

    /// # Safety
    /// The block is live and holds `length` bytes from here.
    pub unsafe fn zero(&self, length: u64) -> Result<()> {
        if length == 0 {
            Ok(())
        } else if self.block.kind.is_cuda() {
            // SAFETY: the caller's promise, which lasts because `run` waits.
            self.run(|driver, stream| unsafe { driver.zero(self.address(), length, stream) })
        } else {
            // SAFETY: the caller's promise.
            unsafe { std::ptr::write_bytes(self.address() as *mut u8, 0, length as usize) };
            Ok(())
        }
    }
}
