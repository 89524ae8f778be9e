//! Keeping freed blocks whole, for the queue that they were freed on.
//!
//! A full cache gives up its oldest blocks, so those of a destroyed stream cannot clog it.

use super::live_blocks::{Guarded, LiveBlocks};
use super::shelf::Shelf;
use super::{Allocator, Block, Effort, Request, Shared, outside, size_range};
use crate::base::{Error, Owner, Queue, Result, StreamHandle, size};
use std::ops::RangeInclusive;

/// A block outlives its owners here, so the upstream knows every one by this owner.
const HOLDER: Owner = Owner::Native;

enum CachePolicy {
    Fixed { sizes: RangeInclusive<u64>, keep: u64 },
    Tree { max_bytes: u64, threshold: f64 },
}

impl CachePolicy {
    /// What to ask the upstream for.
    fn order(&self, size: u64) -> Result<u64> {
        match self {
            Self::Fixed { sizes, .. } if sizes.contains(&size) => Ok(*sizes.end()),
            Self::Fixed { sizes, .. } if size > 0 => Err(outside(size, sizes)),
            _ => Ok(size),
        }
    }

    /// Whether a block that is large enough is not too large.
    fn suits(&self, size: u64, block: &Block) -> bool {
        match self {
            Self::Fixed { .. } => true,
            Self::Tree { threshold, .. } => size::round(size) as f64 >= threshold * block.size as f64,
        }
    }

    fn holds(&self, count: u64, bytes: u64) -> bool {
        match self {
            Self::Fixed { keep, .. } => count <= *keep,
            Self::Tree { max_bytes, .. } => bytes <= *max_bytes,
        }
    }

    fn has_room(&self, idle: &Shelf, block: &Block) -> bool {
        self.holds(idle.count() + 1, idle.bytes() + block.size)
    }
}

#[derive(Default)]
struct CacheState {
    live: LiveBlocks<Block>,
    idle: Shelf,
}

/// Gives its idle blocks back on drop.
pub struct Cache {
    upstream: Shared,
    policy: CachePolicy,
    state: Guarded<CacheState>,
}

impl Cache {
    /// Serves requests of `min` to `max` bytes with blocks of `max`, and keeps up to `keep` idle.
    pub fn fixed(upstream: Shared, min: u64, max: u64, keep: u64) -> Result<Self> {
        let sizes = size_range(min, max)?;
        if !upstream.accepts(max) {
            return Err(Error::Argument(format!("max ({max}) is not a size that the upstream serves")));
        }
        Ok(Self { upstream, policy: CachePolicy::Fixed { sizes, keep }, state: Guarded::new() })
    }

    /// Keeps up to `max_bytes` idle, and reuses the best fit if the request is at least
    /// the share `threshold` of it.
    pub fn tree(upstream: Shared, max_bytes: u64, threshold: f64) -> Result<Self> {
        if !(0.0..=1.0).contains(&threshold) {
            return Err(Error::Argument(format!("threshold must be from 0 to 1, but is {threshold}")));
        }
        Ok(Self { upstream, policy: CachePolicy::Tree { max_bytes, threshold }, state: Guarded::new() })
    }

    fn reuse(&self, order: &Request, owner: Owner) -> Option<Block> {
        let mut found = None;
        self.upstream.find_queue(order, &mut |queue| {
            found = self.state.lock().ok().and_then(|mut state| {
                let block = state.idle.take_best(queue, order.size, |block| self.policy.suits(order.size, block))?;
                state.live.insert(block.address, owner, block);
                Some(block)
            });
            found.is_some()
        });
        found
    }

    /// Carries on after a failure, and reports the first.
    fn give_back(&self, blocks: Vec<Block>) -> Result<()> {
        blocks.iter().map(|block| self.upstream.free(block.address, HOLDER).map(drop)).fold(Ok(()), Result::and)
    }

    /// Gives back its idle blocks, and leaves the upstream's own cache as it is.
    pub fn release_to_upstream(&self, stream: Option<StreamHandle>) -> Result<()> {
        let blocks = self.state.lock()?.idle.take_all(|block| block.queue.stream.is_selected_by(stream));
        self.give_back(blocks)
    }
}

impl Allocator for Cache {
    fn allocate(&self, request: Request) -> Result<Block> {
        self.state.check_process()?;
        let order = Request { size: self.policy.order(request.size)?, owner: HOLDER, ..request };
        let may_reuse = order.size > 0 && self.upstream.accepts(order.size);
        if let Some(block) = may_reuse.then(|| self.reuse(&order, request.owner)).flatten() {
            return Ok(block);
        }
        let block = match self.upstream.allocate(order) {
            Err(Error::OutOfMemory(details)) if details.could_fit() && self.state.lock()?.idle.count() > 0 => {
                request.effort.allows(Effort::Reclaim)?;
                // A failed release is not this request's failure.
                _ = self.release_to_upstream(None);
                self.upstream.allocate(order)
            }
            done => done,
        }?;
        self.state.lock()?.live.insert(block.address, request.owner, block);
        Ok(block)
    }

    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        let mut state = self.state.lock()?;
        let (block, mut surplus) = (state.live.remove(address, owner)?, Vec::new());
        if self.policy.holds(1, block.size) {
            while !self.policy.has_room(&state.idle, &block) {
                surplus.extend(state.idle.take_oldest());
            }
            state.idle.put(block);
        } else {
            surplus.push(block);
        }
        drop(state);
        self.give_back(surplus).map(|()| block.size)
    }

    fn owns(&self, address: u64) -> bool {
        self.state.lock().is_ok_and(|state| state.live.note(address).is_some())
    }

    fn upstreams(&self) -> &[Shared] {
        std::slice::from_ref(&self.upstream)
    }

    fn accepts(&self, size: u64) -> bool {
        self.policy.order(size).is_ok_and(|order| self.upstream.accepts(order))
    }

    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool {
        self.policy.order(request.size).is_ok_and(|size| self.upstream.find_queue(&Request { size, ..*request }, found))
    }

    fn resize_in_place(&self, address: u64, size: u64) -> Option<u64> {
        if size == 0 || !self.accepts(size) {
            return None;
        }
        let block = self.state.lock().ok()?.live.note(address)?;
        if size <= block.size && self.policy.suits(size, &block) {
            return Some(block.size);
        }
        let size = self.upstream.resize_in_place(address, size)?;
        self.state.lock().ok()?.live.note_mut(address)?.size = size;
        Some(size)
    }

    fn free_would_wait(&self, address: u64) -> bool {
        let overflows =
            |state: &CacheState| state.live.note(address).is_some_and(|b| !self.policy.has_room(&state.idle, &b));
        self.state.lock().is_ok_and(|state| overflows(&state)) && self.upstream.free_would_wait(address)
    }

    fn free_all_blocks(&self, stream: Option<StreamHandle>) -> Result<()> {
        self.state.check_process()?;
        self.release_to_upstream(stream).and(self.upstream.free_all_blocks(stream))
    }

    fn check(&self) -> Result<(), String> {
        // An inherited cache is not this process's to judge.
        let Ok(state) = self.state.lock() else { return Ok(()) };
        let (idle, live) = (&state.idle, &state.live);
        if !self.policy.holds(idle.count(), idle.bytes()) || idle.blocks().map(|b| b.size).sum::<u64>() != idle.bytes()
        {
            return Err(format!("a cache miscounts its {} idle blocks as {} bytes", idle.count(), idle.bytes()));
        }
        let both = idle.blocks().find(|block| live.note(block.address).is_some());
        both.map_or(Ok(()), |block| Err(format!("a cache has {:#x} both idle and live", block.address)))
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // A source retries what it could not release.
        _ = self.release_to_upstream(None);
    }
}
