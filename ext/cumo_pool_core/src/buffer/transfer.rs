//! Moving bytes in and out of blocks of any kind, after the work queued on them.
//!
//! Each function returns only when the bytes have moved. The host may read managed and
//! pinned memory directly, and must never see it half done.
//!
//! The wait after a transfer can be refused, and the caller moves on all the same. So pageable memory is only given
//! to a copy that is done with it on return. Work on a block may stay queued. That is harmless on the block's own
//! stream, and the only other one used is the thread's, on which no other thread's capture can refuse a wait.

use super::StreamRef;
use crate::allocator::Block;
use crate::base::{Result, StreamHandle};
use crate::driver::Driver;

/// Which side of a transfer is memory that CUDA did not allocate.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pageable {
    Neither,
    Source,
    Destination,
}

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

    /// Waits, then runs `work` on a stream, and waits for that unless it is a read. The first wait is needed because
    /// that stream may be another, and because the driver may copy between host addresses at once.
    fn run(&self, pageable: Pageable, work: impl Fn(&Driver, StreamHandle) -> Result<()>) -> Result<()> {
        let (driver, context) = (Driver::get()?, &self.block.queue.context);
        self.wait_for_stream()?;
        self.stream.later(|own| {
            let usable = own.filter(|own| own.is_null() || pageable == Pageable::Neither);
            let stream = usable.unwrap_or(StreamHandle::PER_THREAD);
            driver.on_stream(context, stream, || work(driver, stream))?;
            if pageable == Pageable::Destination { Ok(()) } else { driver.synchronize_stream(context, stream) }
        })
    }

    /// # Safety
    /// Both ranges are valid and apart, and one of them is this place. `pageable` is true of the other.
    unsafe fn copy(&self, to: u64, from: u64, length: u64, pageable: Pageable) -> Result<()> {
        if length == 0 {
            Ok(())
        } else if self.block.kind.is_cuda() {
            // SAFETY: the caller's promise. CUDA's own memory outlasts the copy, because freeing it waits.
            self.run(pageable, |driver, stream| unsafe {
                match pageable {
                    Pageable::Neither => driver.copy(to, from, length, stream),
                    _ => driver.copy_pageable(to, from, length, stream),
                }
            })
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
        unsafe { self.copy(self.address(), bytes.as_ptr() as u64, bytes.len() as u64, Pageable::Source) }
    }

    /// # Safety
    /// The block is live and holds `bytes.len()` bytes from here.
    pub unsafe fn read(&self, bytes: &mut [std::mem::MaybeUninit<u8>]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(bytes.as_mut_ptr() as u64, self.address(), bytes.len() as u64, Pageable::Destination) }
    }

    /// # Safety
    /// Both blocks are live and hold `length` bytes from their places, which do not overlap.
    pub unsafe fn copy_from(&self, from: Place, length: u64) -> Result<()> {
        let (runner, other, pageable) = match (self.block.kind.is_cuda(), from.block.kind.is_cuda()) {
            (true, true) => (self, &from, Pageable::Neither),
            (true, false) => (self, &from, Pageable::Source),
            (false, _) => (&from, self, Pageable::Destination),
        };
        other.wait_for_stream()?;
        // SAFETY: the caller's promise. The runner is host memory only if both are.
        unsafe { runner.copy(self.address(), from.address(), length, pageable) }
    }

    /// # Safety
    /// The block is live and holds `length` bytes from here.
    pub unsafe fn zero(&self, length: u64) -> Result<()> {
        if length == 0 {
            Ok(())
        } else if self.block.kind.is_cuda() {
            // SAFETY: the caller's promise. The memory outlasts the fill, because freeing it waits.
            self.run(Pageable::Neither, |driver, stream| unsafe { driver.zero(self.address(), length, stream) })
        } else {
            // SAFETY: the caller's promise.
            unsafe { std::ptr::write_bytes(self.address() as *mut u8, 0, length as usize) };
            Ok(())
        }
    }
}
