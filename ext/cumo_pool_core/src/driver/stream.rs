//! Streams. Every handle given here must be live for the length of the call.

use super::Driver;
use super::pending_destroy::Destroyable;
use crate::base::{Context, Queue, Result, StreamHandle};
use cudarc::driver::sys::{CUstream, CUstream_flags};
use std::cell::Cell;
use std::ptr::null_mut;

thread_local! {
    /// Saves asking for a stream's context while its id stays the same.
    static LAST: Cell<Queue> = const { Cell::new(Queue::null(Context::NONE)) };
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
        let id = id.or_else(|| self.stream_ids.get(&context, stream)).unwrap_or(stream.0 as u64);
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
    pub(crate) fn create_stream(&self, context: &Context) -> Result<StreamHandle> {
        let mut stream = null_mut();
        // SAFETY: the out-pointer is a live local.
        self.within(context, || unsafe {
            call!(self, cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_DEFAULT as u32))
        })?;
        let stream = StreamHandle(stream as usize);
        self.stream_ids.add(context, stream);
        Ok(stream)
    }

    /// Fails only in a forked child. If the driver refuses, it is asked again later.
    pub(crate) fn destroy_stream(&self, context: &Context, stream: StreamHandle) -> Result<()> {
        self.generation.check("CUDA")?;
        self.stream_ids.remove(context, stream);
        self.discard(context, Destroyable::Stream(stream.0));
        Ok(())
    }

    pub(crate) fn is_stream_idle(&self, context: &Context, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        self.on_stream(context, stream, || super::readiness(unsafe { call!(self, cuStreamQuery(stream.raw())) }))
    }

    pub(crate) fn synchronize_stream(&self, context: &Context, stream: StreamHandle) -> Result<()> {
        super::check_may_wait()?;
        // SAFETY: the handle is live.
        self.on_stream(context, stream, || unsafe { call!(self, cuStreamSynchronize(stream.raw())) })
    }
}
