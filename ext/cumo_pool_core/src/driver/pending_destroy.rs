//! Streams and events that nobody holds and the driver has not taken back yet.

use super::Driver;
use crate::base::sync::Mutex;
use crate::base::{Context, Error};

#[derive(Clone, Copy)]
pub(super) enum Destroyable {
    Stream(usize),
    Event(usize),
}

#[derive(Default)]
pub(super) struct PendingDestroy(Mutex<Vec<(Context, Destroyable)>>);

impl Driver {
    /// Destroys a handle now, or at a later [`Self::retry_destroys`]. The caller never uses it again.
    pub(super) fn discard(&self, context: &Context, handle: Destroyable) {
        // SAFETY: the handle lives as long as its context, and this is its last use.
        let destroyed = self.within(context, || unsafe {
            match handle {
                Destroyable::Stream(stream) => call!(self, cuStreamDestroy_v2(stream as _)),
                Destroyable::Event(event) => call!(self, cuEventDestroy_v2(event as _)),
            }
        });
        if let Err(Error::Driver { .. }) = destroyed {
            self.pending_destroy.0.lock().push((*context, handle));
        }
    }

    pub(crate) fn retry_destroys(&self) {
        let pending_destroy = std::mem::take(&mut *self.pending_destroy.0.lock());
        for (context, handle) in pending_destroy {
            self.discard(&context, handle);
        }
    }
}
