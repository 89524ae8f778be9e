//! Streams that we own, and references to any stream.

use crate::base::sync::{AtomicBool, Mutex};
use crate::base::{Context, Error, Queue, Result, StreamHandle};
use crate::driver::{Driver, Event};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Destroys its stream on drop, except in a forked child.
struct LiveStream(Queue);

impl Drop for LiveStream {
    fn drop(&mut self) {
        _ = Driver::get().map(|driver| driver.destroy_stream(&self.0));
    }
}

/// Destroyed by `close`, or on drop.
pub struct Stream {
    pub queue: Queue,
    closed: AtomicBool,
    /// Whoever shows CUDA the handle holds a share, so that `close` cannot pull it away.
    live: Mutex<Option<Arc<LiveStream>>>,
}

impl Stream {
    /// Without a device, on the calling thread's.
    pub fn new(driver: &Driver, device: Option<u32>) -> Result<Self> {
        let context = device.map_or_else(|| driver.current_context(), |device| driver.context_on(device))?;
        let queue = driver.create_stream(&context)?;
        Ok(Self { queue, closed: AtomicBool::new(false), live: Mutex::new(Some(Arc::new(LiveStream(queue)))) })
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
        let live = self.live.lock().clone().ok_or(Error::Closed("stream"))?;
        work(live.0.stream)
    }

    pub fn synchronize(&self) -> Result<()> {
        self.pinned(|handle| Driver::get()?.synchronize_stream(&self.queue.context, handle))
    }

    /// Waits for the stream's work and destroys it. A second call does nothing.
    pub fn close(&self) -> Result<()> {
        match self.synchronize() {
            Ok(()) | Err(Error::Closed(_) | Error::ContextDestroyed) => self.closed.store(true, Relaxed),
            failed => return failed,
        }
        let _last_share = self.live.lock().take();
        Ok(())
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
