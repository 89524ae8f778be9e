//! Ids for streams where the driver has none, as before CUDA 12.
//!
//! A handle comes back once its stream is destroyed, while that stream's work may still be queued. Streams whose
//! start we see get an id that never comes back. Any other has only its handle.

use crate::base::sync::Mutex;
use crate::base::{Context, StreamHandle};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Above every handle.
const FIRST: u64 = 1 << 63;

static NEXT: AtomicU64 = AtomicU64::new(FIRST);

thread_local! {
    /// Of the per-thread stream. A thread's own name would come back after its end.
    static PER_THREAD: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The ids of the streams that we made, by context id and handle. No other lock is taken under this one.
#[derive(Default)]
pub(super) struct StreamIds(Mutex<FxHashMap<(u64, StreamHandle), u64>>);

impl StreamIds {
    pub fn add(&self, context: &Context, stream: StreamHandle) {
        self.0.lock().insert((context.id, stream), NEXT.fetch_add(1, Relaxed));
    }

    /// Call it before the stream is destroyed, when another thread can get the handle.
    pub fn remove(&self, context: &Context, stream: StreamHandle) {
        self.0.lock().remove(&(context.id, stream));
    }

    /// Nothing for someone else's stream.
    pub fn get(&self, context: &Context, stream: StreamHandle) -> Option<u64> {
        if stream != StreamHandle::PER_THREAD {
            return self.0.lock().get(&(context.id, stream)).copied();
        }
        PER_THREAD.set(PER_THREAD.get().or_else(|| Some(NEXT.fetch_add(1, Relaxed))));
        PER_THREAD.get()
    }
}
