//! Streams that we own, and references to any stream.

use crate::base::sync::{AtomicBool, RwLock};
use crate::base::{Context, Error, Queue, Result, StreamHandle};
use crate::driver::{Driver, Event};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Destroyed by `close`, or on drop.
pub struct Stream {
    queue: Queue,
    closed: AtomicBool,
    /// Read-held while CUDA has the handle, so that `close` cannot pull it away.
    in_use: RwLock<()>,
}

impl Stream {
    /// Without a device, on the calling thread's.
    pub fn new(driver: &Driver, device: Option<u32>) -> Result<Self> {
        let context = device.map_or_else(|| driver.current_context(), |device| driver.context_on(device))?;
        let handle = driver.create_stream(&context)?;
        let queue = driver.queue(handle).inspect_err(|_| _ = driver.destroy_stream(&context, handle))?;
        Ok(Self { queue, closed: AtomicBool::new(false), in_use: RwLock::new(()) })
    }

    pub fn device(&self) -> u32 {
        self.queue.context.device
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    pub fn handle(&self) -> Result<StreamHandle> {
        if self.is_closed() { Err(Error::Closed("stream")) } else { Ok(self.queue.stream) }
    }

    /// Runs `work` with a handle that stays live meanwhile.
    fn pinned<T>(&self, work: impl FnOnce(StreamHandle) -> Result<T>) -> Result<T> {
        Driver::get()?;
        let _in_use = self.in_use.read();
        work(self.handle()?)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.pinned(|handle| Driver::get()?.synchronize_stream(&self.queue.context, handle))
    }

    /// Waits for the stream's work and destroys it. A second call does nothing.
    pub fn close(&self) -> Result<()> {
        while !self.is_closed() {
            match self.synchronize().and_then(|()| self.destroy_if_idle()) {
                Err(Error::Closed(_) | Error::ContextDestroyed) => self.closed.store(true, Relaxed),
                done => done?,
            }
        }
        Ok(())
    }

    /// Never waits, because a free from the GC may need the lock.
    fn destroy_if_idle(&self) -> Result<()> {
        let (driver, _alone) = (Driver::get()?, self.in_use.write());
        if driver.is_stream_idle(&self.queue.context, self.handle()?)? {
            driver.destroy_stream(&self.queue.context, self.queue.stream)?;
            self.closed.store(true, Relaxed);
        }
        Ok(())
    }
}

impl Drop for Stream {
    /// Does not wait: the driver lets queued work finish.
    fn drop(&mut self) {
        if !self.is_closed() {
            _ = Driver::get().and_then(|driver| driver.destroy_stream(&self.queue.context, self.queue.stream));
        }
    }
}

/// A stream as a caller names it.
#[derive(Clone)]
pub enum StreamRef {
    /// The null stream, or someone else's, which is known to live only during the call.
    Handle(StreamHandle),
    Owned(Arc<Stream>),
}

impl StreamRef {
    pub const NULL: Self = Self::Handle(StreamHandle::NULL);

    /// The handle that the stream has, or had before it was destroyed.
    pub fn last_handle(&self) -> StreamHandle {
        match self {
            Self::Handle(handle) => *handle,
            Self::Owned(stream) => stream.queue.stream,
        }
    }

    /// Whether it is someone else's, and so may be dead after the call that named it.
    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self, Self::Handle(handle) if !handle.is_null())
    }

    /// Whether it is ours and closed, and so has no work left.
    pub(crate) fn is_closed(&self) -> bool {
        matches!(self, Self::Owned(stream) if stream.is_closed())
    }

    /// Runs `work` with the handle, during the call that named the stream.
    pub fn now<T>(&self, work: impl FnOnce(StreamHandle) -> Result<T>) -> Result<T> {
        match self {
            Self::Handle(handle) => work(*handle),
            Self::Owned(stream) => stream.pinned(work),
        }
    }

    /// Runs `work` at any later time: with the handle if it is known to live, else without.
    pub(crate) fn later<T>(&self, work: impl Fn(Option<StreamHandle>) -> Result<T>) -> Result<T> {
        match self {
            Self::Handle(handle) => work(handle.is_null().then_some(*handle)),
            Self::Owned(stream) => match stream.pinned(|handle| work(Some(handle))) {
                Err(Error::Closed(_)) => work(Some(StreamHandle::NULL)),
                done => done,
            },
        }
    }

    /// Waits for the work queued so far, on a stream of `context`.
    pub(crate) fn wait(&self, context: &Context) -> Result<()> {
        let driver = Driver::get()?;
        self.later(|handle| match handle {
            Some(handle) => driver.synchronize_stream(context, handle),
            None => driver.synchronize_context(context),
        })
    }

    /// An event after the work queued so far, on a stream of `context`.
    pub(crate) fn mark(&self, context: &Context) -> Result<Event> {
        let event = Event::new(*context)?;
        self.later(|handle| handle.map_or_else(|| event.record_context(), |handle| event.record(handle)))?;
        Ok(event)
    }
}
