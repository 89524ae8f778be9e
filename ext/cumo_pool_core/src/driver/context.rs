//! Contexts: which one is current, and borrowing another for a moment.

use super::{Driver, status};
use crate::{Error, Result};
use cudarc::driver::sys::CUcontext;
use std::cell::Cell;
use std::ptr::null_mut;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Context {
    /// `cuCtxGetId`, which is never reused; the handle where the driver lacks it.
    pub id: u64,
    pub device: u32,
    handle: usize,
}

impl Context {
    /// Stands in where memory has no context.
    pub const NONE: Self = Self { id: u64::MAX, device: 0, handle: 0 };

    /// Names a device for its budget. No call can be made in it.
    pub(crate) fn any_of(device: u32) -> Self {
        Self { device, ..Self::NONE }
    }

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
        if let Some(get_id) = self.api.cuCtxGetId {
            let (mut id, last) = (0, LAST.get());
            // SAFETY: a null context means the current one.
            if unsafe { get_id(null_mut(), &mut id) } == status::SUCCESS && id == last.id {
                return Ok(last);
            }
        }
        self.bind_context()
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

    /// The thread's context, without binding one.
    pub fn bound_context(&self) -> Result<Option<Context>> {
        let (mut handle, mut device) = (null_mut(), 0);
        // SAFETY: the out-pointers are live locals.
        unsafe {
            call!(self, cuCtxGetCurrent(&mut handle))?;
            if handle.is_null() {
                return Ok(None);
            }
            call!(self, cuCtxGetDevice(&mut device))?;
        }
        let device = self.devices.iter().position(|known| known.handle == device).unwrap_or(0) as u32;
        Ok(Some(Context { id: self.context_id(handle)?, device, handle: handle as usize }))
    }

    /// The thread's context if it is on `device`, else that device's primary one.
    #[inline]
    pub fn context_on(&self, device: u32) -> Result<Context> {
        let current = if device == 0 { Some(self.current_context()?) } else { self.bound_context()? };
        current.filter(|context| context.device == device).map_or_else(|| self.primary_context(device), Ok)
    }

    fn primary_context(&self, ordinal: u32) -> Result<Context> {
        let device = self.device(ordinal)?;
        let known = device.primary.get().and_then(|&handle| Some((handle, self.context_id(handle as CUcontext).ok()?)));
        let (handle, id) = match known {
            Some(known) => known,
            // Also after a reset of the device, which a new retain undoes.
            None => {
                let mut handle = null_mut();
                // SAFETY: the out-pointer is a live local.
                unsafe { call!(self, cuDevicePrimaryCtxRetain(&mut handle, device.handle)) }?;
                _ = device.primary.set(handle as usize);
                (handle as usize, self.context_id(handle)?)
            }
        };
        Ok(Context { id, device: ordinal, handle })
    }

    fn context_id(&self, handle: CUcontext) -> Result<u64> {
        let mut id = handle as u64;
        if let Some(get_id) = self.api.cuCtxGetId {
            // SAFETY: the driver validates the handle, and the out-pointer is a live local.
            self.check("cuCtxGetId", unsafe { get_id(handle, &mut id) })?;
        }
        Ok(id)
    }

    /// Describes a context that the driver has just named.
    pub(super) fn describe_context(&self, handle: CUcontext) -> Result<Context> {
        self.with_pushed(handle, || self.bound_context()?.ok_or(Error::ContextDestroyed))
    }

    /// Runs `work` with `context` current, and leaves the thread's own as it was.
    pub fn within<T>(&self, context: &Context, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.birth.check("CUDA")?;
        let result = match self.context_id(context.raw()) {
            Ok(id) if id == context.id => self.with_pushed(context.raw(), work),
            Ok(_) => Err(Error::ContextDestroyed),
            Err(error) => Err(error),
        };
        result.map_err(|error| match error.status() {
            status::CONTEXT_IS_DESTROYED | status::INVALID_CONTEXT => Error::ContextDestroyed,
            _ => error,
        })
    }

    fn with_pushed<T>(&self, handle: CUcontext, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut current = null_mut();
        // SAFETY: the out-pointer is a live local, and the callers have validated the handle.
        unsafe {
            call!(self, cuCtxGetCurrent(&mut current))?;
            if current == handle {
                return work();
            }
            call!(self, cuCtxPushCurrent_v2(handle))?;
            let result = work();
            // `work` may have taken effect, so its result must reach the caller either way.
            if call!(self, cuCtxPopCurrent_v2(&mut null_mut())).is_err() {
                (self.api.cuCtxSetCurrent)(current);
            }
            result
        }
    }

    /// Waits for every stream of `context`.
    pub fn synchronize_context(&self, context: &Context) -> Result<()> {
        // SAFETY: takes no arguments.
        self.within(context, || unsafe { call!(self, cuCtxSynchronize()) })
    }
}
