//! Counting what passes through to an allocator.

use super::live_blocks::{Guarded, LiveBlocks};
use super::{Allocator, Block, Request, Shared};
use crate::base::{Error, Owner, Result};
use std::time::{Duration, Instant};

/// Bytes are those of blocks, and `used_bytes == allocated_bytes - freed_bytes`. A null
/// block counts as nothing, and a refusal only as a failure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub allocations: u64,
    pub frees: u64,
    pub failures: u64,
    pub allocated_bytes: u64,
    pub freed_bytes: u64,
    pub used_bytes: u64,
    pub peak_used_bytes: u64,
    pub allocation_time: Duration,
    pub free_time: Duration,
}

impl Usage {
    fn change(&mut self, before: u64, after: u64) {
        self.allocated_bytes = self.allocated_bytes.saturating_add(after.saturating_sub(before));
        self.freed_bytes = self.freed_bytes.saturating_add(before.saturating_sub(after));
        self.used_bytes = self.used_bytes - before + after;
        self.peak_used_bytes = self.peak_used_bytes.max(self.used_bytes);
    }
}

#[derive(Default)]
struct MeterState {
    sizes: LiveBlocks<u64>,
    usage: Usage,
}

pub struct Meter {
    upstream: Shared,
    state: Guarded<MeterState>,
}

impl Meter {
    pub fn new(upstream: Shared) -> Self {
        Self { upstream, state: Guarded::new() }
    }

    pub fn usage(&self) -> Result<Usage> {
        self.state.lock().map(|state| state.usage)
    }
}

impl Allocator for Meter {
    fn allocate(&self, request: Request) -> Result<Block> {
        self.state.check_process()?;
        let start = Instant::now();
        let (outcome, time) = (self.upstream.allocate(request), start.elapsed());
        let MeterState { sizes, usage } = &mut *self.state.lock()?;
        match &outcome {
            Ok(block) if block.address == 0 => {}
            Ok(block) => {
                sizes.insert(block.address, request.owner, block.size);
                usage.allocations += 1;
                usage.allocation_time += time;
                usage.change(0, block.size);
            }
            Err(Error::NeedsMoreEffort) => {}
            Err(_) => usage.failures += 1,
        }
        outcome
    }

    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        // Counted first, or the block's next holder could push the peak past what ever was.
        let mut state = self.state.lock()?;
        let size = state.sizes.remove(address, owner)?;
        state.usage.frees += 1;
        state.usage.change(size, 0);
        drop(state);
        let start = Instant::now();
        let (outcome, time) = (self.upstream.free(address, owner), start.elapsed());
        self.state.lock()?.usage.free_time += time;
        outcome
    }

    fn owns(&self, address: u64) -> bool {
        self.state.lock().is_ok_and(|state| state.sizes.note(address).is_some())
    }

    fn upstreams(&self) -> &[Shared] {
        std::slice::from_ref(&self.upstream)
    }

    fn resize_in_place(&self, address: u64, size: u64) -> Option<u64> {
        let after = self.owns(address).then(|| self.upstream.resize_in_place(address, size))??;
        let mut state = self.state.lock().ok()?;
        let before = std::mem::replace(state.sizes.note_mut(address)?, after);
        state.usage.change(before, after);
        Some(after)
    }
}
