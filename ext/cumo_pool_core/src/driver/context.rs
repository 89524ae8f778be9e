//! Contexts: which one is current, and borrowing another for a moment.

use super::{Device, Driver};
use crate::base::{Context, Error, Result, StreamHandle, status};
use cudarc::driver::sys::CUcontext;
use std::cell::Cell;
use std::ptr::null_mut;

impl Context {
    pub(super) fn raw(&self) -> CUcontext {
        self.handle as CUcontext
    }
}

thread_local! {
    /// Saves asking for the handle and device while the id stays the same. It has no
    /// destructor, so it outlives the thread's other locals.
    static LAST: Cell<Context> = const { Cell::new(Context::NONE) };
}

impl Driver {
    /// The thread's context. A thread without one is bound to the first device's
    /// primary context, as the CUDA runtime would do.
    #[inline]
    pub fn current_context(&self) -> Result<Context> {
        match self.unchanged_context() {
            Some(context) => Ok(context),
            None => self.bind_context(),
        }
    }

    #[inline]
    fn unchanged_context(&self) -> Option<Context> {
        let (get_id, mut id, last) = (self.api.cuCtxGetId?, 0, LAST.get());
        // SAFETY: a null context means the current one.
        (unsafe { get_id(null_mut(), &mut id) } == status::SUCCESS && id == last.id).then_some(last)
    }

    #[cold]
    fn bind_context(&self) -> Result<Context> {
        let context = match self.bound_context()? {
            Some(context) => context,
            None => {
                let primary = self.primary_context(0)?;
                // SAFETY: the primary context is retained for good.
                unsafe { call!(self, cuCtxSetCurrent(primary.raw())) }?;
                primary
            }
        };
        LAST.set(context);
        Ok(context)
    }

    fn current_handle(&self) -> Result<CUcontext> {
        let mut handle = null_mut();
        // SAFETY: the out-pointer is a live local.
        unsafe { call!(self, cuCtxGetCurrent(&mut handle)) }.map(|()| handle)
    }

    /// The thread's context, without binding one. A primary context that has been reset, or that is
    /// current before its start, is started, as the CUDA runtime would do.
    pub fn bound_context(&self) -> Result<Option<Context>> {
        let handle = self.current_handle()?;
        if handle.is_null() {
            return Ok(None);
        }
        match self.unchanged_context().map_or_else(|| self.describe_current(handle), Ok) {
            Err(error) if error.status() == status::CONTEXT_IS_DESTROYED => {
                self.primary_of(handle)?.map_or(Err(error), |ordinal| self.primary_context(ordinal))
            }
            described => described,
        }
        .inspect(|&context| LAST.set(context))
        .map(Some)
    }

    /// The device whose primary context has the handle of the current one, which is not running. Only a retain
    /// tells a primary context's handle, and it costs a context, so the other devices are spared if they can be.
    fn primary_of(&self, current: CUcontext) -> Result<Option<u32>> {
        let mut named = 0;
        // SAFETY: the out-pointer is a live local.
        let named = unsafe { call!(self, cuCtxGetDevice(&mut named)) }.ok().map(|()| named);
        for (ordinal, device) in (0..).zip(&self.devices) {
            if device.primary.get().is_none() && named.is_none_or(|named| named == device.handle) {
                let handle = self.retain_primary(device)?;
                if handle == current {
                    _ = device.primary.set(handle as usize);
                } else {
                    // SAFETY: this undoes the retain above.
                    unsafe { call!(self, cuDevicePrimaryCtxRelease_v2(device.handle)) }?;
                }
            }
            if device.primary.get() == Some(&(current as usize)) {
                return Ok(Some(ordinal));
            }
        }
        Ok(None)
    }

    fn retain_primary(&self, device: &Device) -> Result<CUcontext> {
        let mut handle = null_mut();
        // SAFETY: the out-pointer is a live local.
        unsafe { call!(self, cuDevicePrimaryCtxRetain(&mut handle, device.handle)) }.map(|()| handle)
    }

    fn describe_current(&self, handle: CUcontext) -> Result<Context> {
        let mut device = 0;
        // SAFETY: the out-pointer is a live local.
        unsafe { call!(self, cuCtxGetDevice(&mut device)) }?;
        let device = self.devices.iter().position(|known| known.handle == device).unwrap_or(0) as u32;
        let id = self.identify_current(handle as usize, self.driver_id(null_mut())?)?;
        Ok(Context { id, device, handle: handle as usize })
    }

    /// The thread's context if it is on `device`, else that device's primary one.
    #[inline]
    pub fn context_on(&self, device: u32) -> Result<Context> {
        let current = if device == 0 { Some(self.current_context()?) } else { self.bound_context()? };
        current.filter(|context| context.device == device).map_or_else(|| self.primary_context(device), Ok)
    }

    /// A retained handle stays valid through a reset of the device, which a new retain undoes.
    fn primary_context(&self, ordinal: u32) -> Result<Context> {
        let device = self.device(ordinal)?;
        if let Some(context) = device.primary.get().and_then(|&handle| self.describe_context(handle as CUcontext).ok())
        {
            return Ok(context);
        }
        let handle = self.retain_primary(device)?;
        _ = device.primary.set(handle as usize);
        self.describe_context(handle)
    }

    /// Of a live context, or of the current one for null. Drivers before CUDA 12 have no ids.
    fn driver_id(&self, handle: CUcontext) -> Result<Option<u64>> {
        let (Some(get_id), mut id) = (self.api.cuCtxGetId, 0) else { return Ok(None) };
        // SAFETY: the handle is live or null, and the out-pointer is a live local.
        self.check("cuCtxGetId", unsafe { get_id(handle, &mut id) }).map(|()| Some(id))
    }

    /// Describes a context that the driver has just named.
    pub(super) fn describe_context(&self, handle: CUcontext) -> Result<Context> {
        self.with_pushed(handle, self.current_handle()?, || self.describe_current(handle))
    }

    /// Runs `work` with `context` current and in the relaxed capture mode, and leaves the thread as it was.
    pub fn within<T>(&self, context: &Context, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.generation.check("CUDA")?;
        let result = self.current_handle().and_then(|current| {
            self.check_alive(context, current)?;
            self.with_pushed(context.raw(), current, || self.relaxed(work))
        });
        result.map_err(|error| match error.status() {
            status::CONTEXT_IS_DESTROYED | status::INVALID_CONTEXT => Error::ContextDestroyed,
            _ => error,
        })
    }

    /// The id of the current context can always be asked for. Any other needs its probe first.
    fn check_alive(&self, context: &Context, current: CUcontext) -> Result<()> {
        let is_current = current == context.raw();
        if context.handle == 0
            || !(is_current && self.api.cuCtxGetId.is_some()) && self.is_gone(context.handle, context.id)
        {
            return Err(Error::ContextDestroyed);
        }
        match self.driver_id(if is_current { null_mut() } else { context.raw() })? {
            Some(id) if id != context.id => Err(Error::ContextDestroyed),
            _ => Ok(()),
        }
    }

    fn with_pushed<T>(&self, handle: CUcontext, current: CUcontext, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if current == handle {
            return work();
        }
        // SAFETY: the callers have validated the handle, and the out-pointer is a live local.
        unsafe {
            call!(self, cuCtxPushCurrent_v2(handle))?;
            let result = work();
            // `work` may have taken effect, so its result must reach the caller either way.
            // Binding null is the other way to pop.
            if call!(self, cuCtxPopCurrent_v2(&mut null_mut())).is_err() {
                (self.api.cuCtxSetCurrent)(null_mut());
            }
            result
        }
    }

    /// Waits for every stream of `context`. That breaks the capture of a non-blocking one.
    pub fn synchronize_context(&self, context: &Context) -> Result<()> {
        // SAFETY: takes no arguments.
        self.on_stream(context, StreamHandle::NULL, || unsafe { call!(self, cuCtxSynchronize()) })
    }
}
