//! Freed blocks that other streams may still be using.

use super::StreamRef;
use crate::allocator::{Allocator, Block, Effort};
use crate::base::size::MIB;
use crate::base::sync::{AtomicBool, AtomicU64, Mutex};
use crate::base::{Context, Error, Owner};
use crate::driver::{Driver, Event};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A poll stops after this many blocks that are not ready, and the next one starts behind
/// them. So a long queue on a slow stream neither slows each allocation nor hides other blocks.
const POLL_MISSES: usize = 8;

/// A program that runs ahead of a stream waits once this much is held for it. Half of it is still
/// enough queued work to keep the stream busy.
const MOST_BYTES: u64 = 512 * MIB;

/// The point in a context that a block waits for. Without an event, because making one
/// failed, that is the end of all its work.
pub struct Fence(Context, Option<Event>);

impl Fence {
    /// The end of the work queued so far, on a stream of `context`.
    pub fn after(context: &Context, stream: &StreamRef) -> Self {
        Self(*context, stream.mark(context).ok())
    }

    pub fn at(event: Event) -> Self {
        Self(*event.context(), Some(event))
    }

    fn is_passed(&self, effort: Effort) -> bool {
        let passed = match (&self.1, effort) {
            (Some(event), Effort::Reclaim) => event.synchronize().map(|()| true),
            (Some(event), _) => event.is_done(),
            (None, Effort::Cached) => Ok(false),
            (None, _) => Driver::get().and_then(|driver| driver.synchronize_context(&self.0)).map(|()| true),
        };
        matches!(passed, Ok(true) | Err(Error::ContextDestroyed))
    }
}

struct Waiting {
    allocator: Arc<dyn Allocator>,
    address: u64,
    size: u64,
    /// The order of admission.
    turn: u64,
    fences: Vec<Fence>,
}

#[derive(Default)]
pub struct Quarantine {
    /// While it is false, a poll takes no lock.
    occupied: AtomicBool,
    bytes: AtomicU64,
    turns: AtomicU64,
    /// Held during a sweep, so that a drain also waits for the block in another thread's hands.
    sweeping: Mutex<()>,
    /// Never held during a driver call: a free from the GC must get it at once.
    held: Mutex<VecDeque<Waiting>>,
}

impl Quarantine {
    /// Frees a buffer's block once every fence is passed.
    pub(super) fn admit(&self, allocator: Arc<dyn Allocator>, block: &Block, fences: Vec<Fence>) {
        let (Block { address, size, .. }, turn) = (*block, self.turns.fetch_add(1, Relaxed));
        self.bytes.fetch_add(size, Relaxed);
        self.keep(Waiting { allocator, address, size, turn, fences });
        self.poll(Effort::Grow);
    }

    fn keep(&self, block: Waiting) {
        let mut held = self.held.lock();
        held.push_back(block);
        self.occupied.store(true, Relaxed);
    }

    /// Frees blocks whose streams have passed. The warm path leaves those whose free would wait.
    #[inline]
    pub fn poll(&self, effort: Effort) {
        if self.occupied.load(Relaxed)
            && let Some(_alone) = self.sweeping.try_lock()
        {
            self.sweep(effort.min(Effort::Grow), POLL_MISSES, 0);
        }
    }

    /// Waits for the streams and frees every block.
    pub fn drain(&self) {
        let _alone = self.sweeping.lock();
        self.sweep(Effort::Reclaim, usize::MAX, 0);
    }

    /// If too much is held, waits for the oldest blocks and frees them.
    pub(super) fn wait_for_room(&self) {
        let is_full = || self.bytes.load(Relaxed) > MOST_BYTES;
        if !is_full() {
            return;
        }
        let _alone = self.sweeping.lock();
        // What is ready goes first, so that nobody waits for a slow stream without need.
        self.sweep(Effort::Grow, usize::MAX, 0);
        if is_full() {
            self.held.lock().make_contiguous().sort_unstable_by_key(|block| block.turn);
            self.sweep(Effort::Reclaim, usize::MAX, MOST_BYTES / 2);
        }
    }

    /// Stops early once only `enough` bytes are held.
    #[cold]
    fn sweep(&self, effort: Effort, mut misses: usize, enough: u64) {
        let count = self.held.lock().len();
        for _ in (0..count).take_while(|_| self.bytes.load(Relaxed) > enough) {
            let Some(mut block) = self.held.lock().pop_front() else { break };
            block.fences.retain(|fence| !fence.is_passed(effort));
            if block.fences.is_empty() && (effort > Effort::Cached || !block.allocator.free_would_wait(block.address)) {
                // Whoever freed the buffer has moved on. A source retries what it could not release.
                _ = block.allocator.free(block.address, Owner::Buffer);
                self.bytes.fetch_sub(block.size, Relaxed);
                continue;
            }
            self.keep(block);
            misses -= 1;
            if misses == 0 {
                break;
            }
        }
        let held = self.held.lock();
        self.occupied.store(!held.is_empty(), Relaxed);
    }
}
