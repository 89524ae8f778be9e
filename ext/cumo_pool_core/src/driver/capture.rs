//! Leaving stream captures intact.
//!
//! A capture forbids three kinds of call, on any thread. Allocations, frees and queries are allowed again in
//! the relaxed mode. Calls on the captured stream, or on the null stream if that one is blocking, are
//! checked first. A wait for the whole context breaks any capture in it, and CUDA reveals only those of
//! blocking streams, so neither growth nor release makes one.

use super::Driver;
use crate::base::{Context, Error, Result, StreamHandle, status};
use cudarc::driver::sys::{CUstreamCaptureMode, CUstreamCaptureStatus};

impl Driver {
    /// Runs `work` in the relaxed mode, and leaves the thread's own as it was.
    pub(super) fn relaxed<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: the pointer is to a live local.
        unsafe {
            call!(self, cuThreadExchangeStreamCaptureMode(&mut mode))?;
            let result = work();
            // `work` may have taken effect, so its result must reach the caller either way.
            (self.api.cuThreadExchangeStreamCaptureMode)(&mut mode);
            result
        }
    }

    /// Fails if a call on this live stream would be captured or break a capture. Any other fault is
    /// left for that call to report.
    pub(super) fn check_not_captured(&self, stream: StreamHandle) -> Result<()> {
        const NONE: u32 = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
        let mut capture = NONE;
        // SAFETY: the handle is live, and the out-pointer is a live local.
        match unsafe { (self.api.cuStreamIsCapturing)(stream.raw(), &mut capture) } {
            status::SUCCESS if capture != NONE => Err(Error::Captured("the stream")),
            status::CAPTURE_IMPLICIT => Err(Error::Captured("a stream that this call would wait for")),
            _ => Ok(()),
        }
    }

    /// [`Self::within`], for `work` that uses a live stream of `context`.
    pub(crate) fn on_stream<T>(
        &self,
        context: &Context,
        stream: StreamHandle,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.within(context, || self.check_not_captured(stream).and_then(|()| work()))
    }
}
