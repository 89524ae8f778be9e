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
    /// The queue that `stream` means on this thread.
    #[inline]
    pub fn queue(&self, stream: StreamHandle) -> Result<Queue> {
        if stream.is_null() { self.current_context().map(Queue::null) } else { self.named_queue(stream) }
    }

    fn named_queue(&self, stream: StreamHandle) -> Result<Queue> {
        let mut id = stream.0 as u64;
        if stream == StreamHandle::PER_THREAD {
            // SAFETY: `pthread_self` cannot fail.
            let thread = unsafe { libc::pthread_self() } as u64;
            id = thread ^ self.current_context()?.id;
        }
        if let Some(get_id) = self.api.cuStreamGetId {
            // SAFETY: the handle is live, and the out-pointer is a live local.
            self.check("cuStreamGetId", unsafe { get_id(stream.raw(), &mut id) })?;
            // Zero stands for the null stream.
            id += 1;
            let last = LAST.get();
            if (last.id, last.stream) == (id, stream) {
                return Ok(last);
            }
        }
        let mut context = null_mut();
        // SAFETY: as above.
        unsafe { call!(self, cuStreamGetCtx(stream.raw(), &mut context)) }?;
        let queue = Queue { context: self.describe_context(context)?, stream, id };
        LAST.set(queue);
        Ok(queue)
    }

    /// A blocking stream: it is ordered against the null stream, where Cumo works.
    pub(crate) fn create_stream(&self, context: &Context) -> Result<StreamHandle> {
        let mut stream = null_mut();
        // SAFETY: the out-pointer is a live local.
        self.within(context, || unsafe {
            call!(self, cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_DEFAULT as u32))
        })?;
        Ok(StreamHandle(stream as usize))
    }

    /// Fails only in a forked child. If the driver refuses, it is asked again later.
    pub(crate) fn destroy_stream(&self, context: &Context, stream: StreamHandle) -> Result<()> {
        self.generation.check("CUDA").map(|()| self.discard(context, Destroyable::Stream(stream.0)))
    }

    pub(crate) fn is_stream_idle(&self, context: &Context, stream: StreamHandle) -> Result<bool> {
        // SAFETY: the handle is live.
        self.within(context, || super::readiness(unsafe { call!(self, cuStreamQuery(stream.raw())) }))
    }

    pub(crate) fn synchronize_stream(&self, context: &Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the handle is live.
        self.within(context, || unsafe { call!(self, cuStreamSynchronize(stream.raw())) })
    }
}
