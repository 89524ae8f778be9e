//! Freed blocks that other streams may still be using.

use crate::driver::{Context, Driver, Event};
use crate::sync::{AtomicBool, Mutex};
use crate::{Allocator, Error, Owner, StreamRef};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The point in a context that a block waits for. Without an event, because making one
/// failed, that is the end of all its work.
struct Fence(Context, Option<Event>);

impl Fence {
    fn is_passed(&self, wait: bool) -> bool {
        let passed = match (&self.1, wait) {
            (Some(event), false) => event.is_done(),
            (Some(event), true) => event.synchronize().map(|()| true),
            (None, _) => Driver::get().and_then(|driver| driver.synchronize_context(&self.0)).map(|()| true),
        };
        matches!(passed, Ok(true) | Err(Error::ContextDestroyed))
    }
}

struct Held {
    allocator: Arc<dyn Allocator>,
    address: u64,
    fences: Vec<Fence>,
}

#[derive(Default)]
pub struct Quarantine {
    /// Spares programs that never declare a use the lock.
    occupied: AtomicBool,
    held: Mutex<Vec<Held>>,
}

impl Quarantine {
    /// Frees a buffer's block once each of `streams` is past its present work.
    pub fn admit(&self, allocator: Arc<dyn Allocator>, address: u64, streams: &[(Context, StreamRef)]) {
        let fences = streams.iter().map(|(context, stream)| Fence(*context, stream.mark(context).ok())).collect();
        self.keep(vec![Held { allocator, address, fences }]);
        self.poll();
    }

    fn keep(&self, blocks: Vec<Held>) {
        let mut held = self.held.lock();
        held.extend(blocks);
        self.occupied.store(!held.is_empty(), Relaxed);
    }

    /// Frees the blocks whose streams have passed.
    #[inline]
    pub fn poll(&self) {
        if self.occupied.load(Relaxed) {
            self.sweep(false);
        }
    }

    /// Waits for the streams and frees every block.
    pub fn drain(&self) {
        self.sweep(true);
    }

    /// Works outside the lock, which a free from the GC must be able to take at once.
    #[cold]
    fn sweep(&self, wait: bool) {
        let mut blocks = std::mem::take(&mut *self.held.lock());
        blocks.retain_mut(|block| {
            block.fences.retain(|fence| !fence.is_passed(wait));
            if block.fences.is_empty() {
                // Whoever freed the buffer has moved on. A source retries what it could not release.
                _ = block.allocator.free(block.address, Owner::Buffer);
            }
            !block.fences.is_empty()
        });
        self.keep(blocks);
    }
}
