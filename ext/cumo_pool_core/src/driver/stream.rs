//! Streams. Every handle given here must be live for the length of the call.

use super::Driver;
use super::pending_destroy::Destroyable;
use crate::base::{Context, Error, Queue, Result, StreamHandle};
use cudarc::driver::sys::{CUstream, CUstream_flags};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Before CUDA 12 streams have no ids, and a handle comes back once its stream is destroyed. So those whose start we
/// see get an id from here, above every handle. Any other has only its handle.
static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 63);

thread_local! {
    /// Saves asking for a stream's context while its id stays the same.
    static LAST: Cell<Queue> = const { Cell::new(Queue::null(Context::NONE)) };
    static PER_THREAD_ID: u64 = NEXT_ID.fetch_add(1, Relaxed);
}

impl StreamHandle {
    pub(super) fn raw(self) -> CUstream {
        self.0 as CUstream
    }
}

impl Driver {
    /// The queue that `stream` means on this thread, ready for the blocks that were freed on it.
    #[inline]
    pub fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        if stream.is_null() { self.current_context().map(Queue::null) } else { self.ready_queue(stream) }
    }

    /// A stream that is known only by its handle may be the heir of a destroyed one, whose blocks it is about to
    /// get. All of that one's work was queued before this call.
    fn ready_queue(&self, stream: StreamHandle) -> Result<Queue> {
        let queue = self.named_queue(stream)?;
        if self.api.cuStreamGetId.is_none() && queue.id == stream.0 as u64 {
            self.synchronize_context(&queue.context)?;
        }
        Ok(queue)
    }

    /// The queue of a stream other than the null one, without a wait. Fails while it is being captured.
    pub(crate) fn named_queue(&self, stream: StreamHandle) -> Result<Queue> {
        if stream == StreamHandle::PER_THREAD {
            self.current_context()?;
        }
        self.check_not_captured(stream)?;
        let (id, last) = (self.driver_stream_id(stream)?, LAST.get());
        if (Some(last.id), last.stream) == (id, stream) {
            return Ok(last);
        }
        let mut context = null_mut();
        // SAFETY: the handle is live, and the out-pointer is a live local.
        unsafe { call!(self, cuStreamGetCtx(stream.raw(), &mut context)) }?;
        let context = self.describe_context(context)?;
        let id = id.unwrap_or_else(|| match stream {
            StreamHandle::PER_THREAD => PER_THREAD_ID.with(|id| *id),
            _ => self.own_streams.lock().get(&(context.id, stream)).copied().unwrap_or(stream.0 as u64),
        });
        let queue = Queue { context, stream, id };
        LAST.set(queue);
        Ok(queue)
    }

    /// One more than the driver's, because zero stands for the null stream. Drivers before CUDA 12 have no ids.
    fn driver_stream_id(&self, stream: StreamHandle) -> Result<Option<u64>> {
        let (Some(get_id), mut id) = (self.api.cuStreamGetId, 0) else { return Ok(None) };
        // SAFETY: the handle is live, and the out-pointer is a live local.
        self.check("cuStreamGetId", unsafe { get_id(stream.raw(), &mut id) }).map(|()| Some(id + 1))
    }

    /// A blocking stream: it is ordered against the null stream, where Cumo works.
    pub(crate) fn create_stream(&self, context: &Context) -> Result<Queue> {
        let mut stream = null_mut();
        // SAFETY: the out-pointer is a live local.
        self.within(context, || unsafe {
            call!(self, cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_DEFAULT as u32))
        })?;
        let stream = StreamHandle(stream as usize);
        let id = self.driver_stream_id(stream).inspect_err(|_| self.discard(context, Destroyable::Stream(stream.0)))?;
        let id = id.unwrap_or_else(|| NEXT_ID.fetch_add(1, Relaxed));
        self.own_streams.lock().insert((context.id, stream), id);
        Ok(Queue { context: *context, stream, id })
    }

    /// Does not wait: the driver lets queued work finish. If it refuses, it is asked again later.
    pub(crate) fn destroy_stream(&self, queue: &Queue) {
        self.own_streams.lock().remove(&(queue.context.id, queue.stream));
        self.discard(&queue.context, Destroyable::Stream(queue.stream.0));
    }

    /// Only the null stream and our own can be asked, as any other handle may be dead.
    pub(crate) fn is_known_idle(&self, queue: &Queue) -> bool {
        let own = self.own_streams.lock();
        // SAFETY: the handle is live, and nobody destroys it while the lock is held.
        let query = || unsafe { call!(self, cuStreamQuery(queue.stream.raw())) };
        (queue.stream.is_null() || own.get(&(queue.context.id, queue.stream)) == Some(&queue.id))
            && matches!(self.on_stream(&queue.context, queue.stream, query), Ok(()) | Err(Error::ContextDestroyed))
    }

    pub(crate) fn synchronize_stream(&self, context: &Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handle is live.
        self.on_stream(context, stream, || unsafe { call!(self, cuStreamSynchronize(stream.raw())) })
    }
}
