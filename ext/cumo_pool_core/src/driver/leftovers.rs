//! Streams and events that nobody holds and the driver has not taken back yet.

use super::{Context, Driver};
use crate::Error;
use crate::sync::Mutex;

#[derive(Clone, Copy)]
pub(super) enum Handle {
    Stream(usize),
    Event(usize),
}

#[derive(Default)]
pub(super) struct Leftovers(Mutex<Vec<(Context, Handle)>>);

impl Driver {
    /// Destroys a handle now, or at a later [`Self::discard_leftovers`]. The caller never uses it again.
    pub(super) fn discard(&self, context: &Context, handle: Handle) {
        // SAFETY: the handle lives as long as its context, and this is its last use.
        let destroyed = self.within(context, || unsafe {
            match handle {
                Handle::Stream(stream) => call!(self, cuStreamDestroy_v2(stream as _)),
                Handle::Event(event) => call!(self, cuEventDestroy_v2(event as _)),
            }
        });
        if let Err(Error::Driver { .. }) = destroyed {
            self.leftovers.0.lock().push((*context, handle));
        }
    }

    pub fn destroy_event(&self, context: &Context, event: usize) {
        self.discard(context, Handle::Event(event));
    }

    pub(crate) fn discard_leftovers(&self) {
        let leftovers = std::mem::take(&mut *self.leftovers.0.lock());
        for (context, handle) in leftovers {
            self.discard(&context, handle);
        }
    }
}
