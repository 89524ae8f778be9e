//! Events: marks in a stream that other streams, or the host, can wait for.

use super::Driver;
use super::pending_destroy::Destroyable;
use crate::base::{Context, Error, Result, StreamHandle, status};
use cudarc::driver::sys::{CUevent, CUevent_flags};

/// Destroyed on drop.
pub struct Event {
    driver: &'static Driver,
    context: Context,
    handle: usize,
}

impl Event {
    pub fn new(context: Context) -> Result<Self> {
        let (driver, mut handle) = (Driver::get()?, std::ptr::null_mut());
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the out-pointer is a live local.
        driver.within(&context, || unsafe { call!(driver, cuEventCreate(&mut handle, flags)) })?;
        Ok(Self { driver, context, handle: handle as usize })
    }

    /// An event can be recorded only on streams of this context.
    pub fn context(&self) -> &Context {
        &self.context
    }

    fn raw(&self) -> CUevent {
        self.handle as CUevent
    }

    pub fn record(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the event lives as long as its context, and the caller's stream is live.
        let record = || unsafe { call!(self.driver, cuEventRecord(self.raw(), stream.raw())) };
        self.driver.on_stream(&self.context, stream, record)
    }

    /// Whether [`Self::record_context`] returns without waiting.
    pub fn can_mark_contexts() -> bool {
        Driver::get().is_ok_and(|driver| driver.api.cuCtxRecordEvent.is_some())
    }

    /// Marks the work of every stream of the context. A driver that cannot waits for it.
    pub fn record_context(&self) -> Result<()> {
        let Some(record) = self.driver.api.cuCtxRecordEvent else {
            return self.driver.synchronize_context(&self.context);
        };
        self.driver.on_stream(&self.context, StreamHandle::NULL, || {
            // SAFETY: the event lives as long as its context.
            self.driver.check("cuCtxRecordEvent", unsafe { record(self.context.raw(), self.raw()) })
        })
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the event lives as long as its context.
        let answer = self.driver.within(&self.context, || unsafe { call!(self.driver, cuEventQuery(self.raw())) });
        answer.map(|()| true).or_else(|error| if error.status() == status::NOT_READY { Ok(false) } else { Err(error) })
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event lives as long as its context.
        self.driver.within(&self.context, || unsafe { call!(self.driver, cuEventSynchronize(self.raw())) })
    }

    /// Makes `stream`, of `context`, wait for the event.
    pub fn hold(&self, context: &Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the outer `within` shows that the event still lives, and the caller's stream is live.
        let wait = || unsafe { call!(self.driver, cuStreamWaitEvent(stream.raw(), self.raw(), 0)) };
        self.driver.within(&self.context, || self.driver.on_stream(context, stream, wait))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.driver.discard(&self.context, Destroyable::Event(self.handle));
    }
}

/// Which work of a context a [`Mark`] covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The null stream and every stream that is ordered against it.
    BlockingStreams,
    /// Every stream. Marking it breaks the capture of a non-blocking one.
    Context,
}

/// A point in the work of a context, which can be asked about without a wait.
pub struct Mark(Option<Event>);

impl Mark {
    pub const PASSED: Self = Self(None);

    /// Gives nothing if the driver cannot make one now, or not without waiting.
    pub fn new(context: &Context, reach: Reach) -> Option<Self> {
        let marked = |event: Event| match reach {
            Reach::BlockingStreams => event.record(StreamHandle::NULL).map(|()| event),
            Reach::Context => event.record_context().map(|()| event),
        };
        match (reach != Reach::Context || Event::can_mark_contexts()).then(|| Event::new(*context).and_then(marked))? {
            Err(Error::ContextDestroyed) => Some(Self::PASSED),
            marked => marked.ok().map(|event| Self(Some(event))),
        }
    }

    pub fn has_passed(&self) -> bool {
        self.0.as_ref().is_none_or(|event| matches!(event.is_done(), Ok(true) | Err(Error::ContextDestroyed)))
    }
}
