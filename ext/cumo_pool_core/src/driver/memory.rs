//! Allocating, placing and moving memory. Each call needs a current context.

use super::{Device, Driver};
use crate::base::{Capacity, Context, Error, Kind, Result, StreamHandle};
use cudarc::driver::sys::{self, CUmem_advise, CUmemAttach_flags};
use std::collections::hash_map::Entry;
use std::ptr::null_mut;

/// `CU_DEVICE_CPU`.
const HOST: sys::CUdevice = -1;

impl Driver {
    pub fn capacity(&self) -> Result<Capacity> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the out-pointers are live locals.
        unsafe { call!(self, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(Capacity { free: free as u64, total: total as u64 })
    }

    /// Host memory from the driver is pinned, for every context and card.
    pub(crate) fn allocate(&self, kind: Kind, size: u64) -> Result<u64> {
        let (mut address, mut pointer, size) = (0, null_mut(), size as usize);
        let pinned = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the out-pointers are live locals.
        unsafe {
            match kind {
                Kind::Managed => {
                    call!(self, cuMemAllocManaged(&mut address, size, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32))?
                }
                Kind::Device => call!(self, cuMemAlloc_v2(&mut address, size))?,
                Kind::Pinned | Kind::Host => {
                    return call!(self, cuMemHostAlloc(&mut pointer, size, pinned)).map(|()| pointer as u64);
                }
            }
        }
        Ok(address)
    }

    /// The driver's free waits for the context, which breaks no capture. It may hold up other threads' calls
    /// meanwhile, so the null stream, and with it every blocking one, is waited for first. During a capture
    /// of one of those, this fails and frees nothing.
    ///
    /// # Safety
    /// `address` came from [`Self::allocate`] with this `kind`, and nothing uses it again.
    pub unsafe fn free(&self, kind: Kind, address: u64) -> Result<()> {
        self.check_not_captured(StreamHandle::NULL)?;
        // SAFETY: the caller's promise.
        unsafe {
            call!(self, cuStreamSynchronize(null_mut()))?;
            match kind {
                Kind::Managed | Kind::Device => call!(self, cuMemFree_v2(address)),
                Kind::Pinned | Kind::Host => call!(self, cuMemFreeHost(address as *mut _)),
            }
        }
    }

    fn takes_hints(&self, device: &Device, stream: StreamHandle) -> bool {
        device.has_concurrent_managed_access && self.check_not_captured(stream).is_ok()
    }

    /// Gives managed memory its pages on the card in one step, instead of one fault at
    /// a time. Only a hint, so a failure is ignored.
    pub(crate) fn prefetch(&self, address: u64, size: u64, device: u32, stream: StreamHandle) {
        let device = &self.devices[device as usize];
        if let Some(prefetch) = self.api.cuMemPrefetchAsync.filter(|_| self.takes_hints(device, stream)) {
            // SAFETY: the driver validates the range, and no contents change.
            unsafe { prefetch(address, size as usize, device.handle, stream.raw()) };
        }
    }

    /// [`Self::prefetch`], on a stream that has no other work. Behind queued work it would go through a thread of
    /// the driver's, and take 50 µs longer. Kernels may use the range meanwhile.
    pub(crate) fn fetch_now(&self, address: u64, size: u64, context: &Context) -> Result<()> {
        self.within(context, || {
            let mut streams = self.fetch_streams.lock();
            let stream = match streams.entry(context.id) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(vacant) => {
                    let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
                    // SAFETY: the out-pointer is a live local.
                    unsafe { call!(self, cuStreamCreate(&mut stream, flags)) }?;
                    *vacant.insert(StreamHandle(stream as usize))
                }
            };
            drop(streams);
            self.prefetch(address, size, context.device, stream);
            Ok(())
        })
    }

    /// Returns once the managed range is on the card.
    pub(crate) fn move_to_card(&self, address: u64, size: u64, context: &Context) -> Result<()> {
        let (device, stream) = (self.device(context.device)?, StreamHandle::NULL);
        let prefetch = self.api.cuMemPrefetchAsync.filter(|_| device.has_concurrent_managed_access);
        let prefetch = prefetch.ok_or_else(|| Error::NoDevice("the card cannot prefetch".into()))?;
        // SAFETY: the driver validates the range, and no contents change.
        let queue = || unsafe { prefetch(address, size as usize, device.handle, stream.raw()) };
        self.on_stream(context, stream, || self.check("cuMemPrefetchAsync", queue()))?;
        self.synchronize_stream(context, stream)
    }

    /// Keeps managed memory on the host, mapped for the card, so that neither side faults.
    /// Only a hint, so a failure is ignored.
    pub(crate) fn keep_on_host(&self, address: u64, size: u64, device: u32, stream: StreamHandle) {
        let device = &self.devices[device as usize];
        if let Some(advise) = self.api.cuMemAdvise.filter(|_| self.takes_hints(device, stream)) {
            // SAFETY: the driver validates the range, and no contents change.
            unsafe {
                advise(address, size as usize, CUmem_advise::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, HOST);
                advise(address, size as usize, CUmem_advise::CU_MEM_ADVISE_SET_ACCESSED_BY, device.handle);
                // Without pages yet, the card would fault on its first touch of each.
                self.api.cuMemPrefetchAsync.map(|prefetch| prefetch(address, size as usize, HOST, stream.raw()));
            }
        }
    }

    /// # Safety
    /// Both ranges are valid and apart until `stream` has passed the copy.
    pub unsafe fn copy(&self, to: u64, from: u64, size: u64, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemcpyAsync(to, from, size as usize, stream.raw())) }
    }

    /// A copy to or from pageable memory, which CUDA promises to be done with when this returns. A copy from it may
    /// still be on its way to the card. Only the null and the per-thread stream have such a call.
    ///
    /// # Safety
    /// Both ranges are valid and apart, and the one from CUDA stays so until `stream` has passed the copy.
    pub unsafe fn copy_pageable(&self, to: u64, from: u64, size: u64, stream: StreamHandle) -> Result<()> {
        debug_assert!(stream.is_null() || stream == StreamHandle::PER_THREAD);
        // SAFETY: the caller's promise.
        unsafe {
            if stream.is_null() {
                call!(self, cuMemcpy(to, from, size as usize))
            } else {
                call!(self, cuMemcpy_ptds(to, from, size as usize))
            }
        }
    }

    /// # Safety
    /// The range is valid until `stream` has passed the fill.
    pub unsafe fn zero(&self, address: u64, size: u64, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuMemsetD8Async(address, 0, size as usize, stream.raw())) }
    }
}
