//! The live blocks, and those of the peak: the first moment at which requested live bytes were highest.

use super::slot;
use crate::base::size::round;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub address: u64,
    pub requested: u64,
    /// Counts allocations from 1.
    pub serial: u64,
    pub stack: u32,
    /// It wraps, and only a difference of one matters.
    epoch: u16,
    /// The first collection to meet it freed it.
    pub is_garbage: bool,
}

/// What one call stack has allocated. Bytes are as requested.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackUse {
    pub allocations: u64,
    pub bytes: u64,
    pub live_blocks: u64,
    pub live_bytes: u64,
}

/// Nothing is copied at a new peak, so every event takes amortised constant time:
///
/// ```text
/// live at the peak = { block in live : block.serial <= peak_serial } + departed
/// ```
///
/// An **epoch** ends when the caller sees that the collector has run. Frees cannot ask the collector,
/// so `departed[judged..]` wait for the next look to learn the epoch in which they happened.
#[derive(Clone, Default)]
pub struct Ledger {
    pub allocations: u64,
    pub live_bytes: u64,
    /// The same after rounding.
    pub used_bytes: u64,
    pub peak_bytes: u64,
    pub(super) has_new_peak: bool,
    pub stacks: Vec<StackUse>,
    /// At index `n`, the number and the bytes of the requests above half of `2^n` bytes, and up to it.
    pub sizes: Vec<(u64, u64)>,
    live: FxHashMap<u64, Allocation>,
    departed: Vec<Allocation>,
    judged: usize,
    epoch: u16,
    peak_serial: u64,
}

impl Ledger {
    /// Records a block under a `key` that is not live.
    pub fn allocate(&mut self, key: u64, address: u64, requested: u64, stack: u32) {
        self.count(requested, stack);
        self.stacks[stack as usize].live_blocks += 1;
        self.stacks[stack as usize].live_bytes += requested;
        (self.live_bytes, self.used_bytes) = (self.live_bytes + requested, self.used_bytes + round(requested));
        let (serial, epoch) = (self.allocations, self.epoch);
        self.live.insert(key, Allocation { address, requested, serial, stack, epoch, is_garbage: false });
        if self.live_bytes > self.peak_bytes {
            (self.peak_bytes, self.peak_serial, self.judged, self.has_new_peak) = (self.live_bytes, serial, 0, true);
            self.departed.clear();
        }
    }

    /// Counts a request without keeping a block for it.
    pub fn count(&mut self, requested: u64, stack: u32) {
        self.allocations += 1;
        let stack = slot(&mut self.stacks, stack);
        stack.allocations += 1;
        stack.bytes = stack.bytes.saturating_add(requested);
        let class = slot(&mut self.sizes, u64::BITS - requested.saturating_sub(1).leading_zeros());
        *class = (class.0 + 1, class.1.saturating_add(requested));
    }

    /// Forgets a block. One that the program freed `by_hand` was never garbage.
    pub fn free(&mut self, key: u64, by_hand: bool) -> Option<Allocation> {
        let block = self.live.remove(&key)?;
        self.stacks[block.stack as usize].live_blocks -= 1;
        self.stacks[block.stack as usize].live_bytes -= block.requested;
        self.live_bytes -= block.requested;
        self.used_bytes -= round(block.requested);
        if block.serial <= self.peak_serial {
            self.departed.push(Allocation { is_garbage: !by_hand, ..block });
        }
        Some(block)
    }

    /// Says whether the collector has run since the last look, and so judges the frees since then.
    pub fn look_at_collector(&mut self, has_run: bool) {
        self.epoch = self.epoch.wrapping_add(has_run.into());
        for block in &mut self.departed[self.judged..] {
            block.is_garbage &= self.epoch.wrapping_sub(block.epoch) == 1;
        }
        self.judged = self.departed.len();
    }

    pub fn live(&self) -> impl ExactSizeIterator<Item = &Allocation> {
        self.live.values()
    }

    pub fn at_peak(&self) -> impl Iterator<Item = &Allocation> {
        self.live().filter(|block| block.serial <= self.peak_serial).chain(&self.departed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_peak(ledger: &Ledger) -> Vec<(u32, u64, bool)> {
        let mut blocks: Vec<_> = ledger.at_peak().map(|it| (it.stack, it.requested, it.is_garbage)).collect();
        blocks.sort_unstable();
        blocks
    }

    #[test]
    fn the_peak_outlives_its_blocks() {
        let mut ledger = Ledger::default();
        ledger.allocate(0, 0, 100, 0);
        ledger.free(0, true);
        ledger.allocate(0, 0, 300, 1);
        ledger.allocate(512, 512, 200, 2);
        ledger.free(0, true);
        ledger.allocate(0, 0, 50, 0);
        assert_eq!(at_peak(&ledger), [(1, 300, false), (2, 200, false)]);
    }

    #[test]
    fn garbage_is_what_its_first_collection_frees() {
        let mut ledger = Ledger::default();
        ledger.allocate(1, 1, 1, 0); // survives a collection
        ledger.look_at_collector(true);
        ledger.allocate(2, 2, 1, 1); // freed before any collection
        ledger.allocate(3, 3, 1, 2); // collected
        ledger.allocate(4, 4, 1, 3); // swept late
        ledger.allocate(5, 5, 1, 4); // freed by hand
        ledger.free(2, false);
        ledger.look_at_collector(false);
        ledger.free(1, false);
        ledger.free(3, false);
        ledger.free(5, true);
        ledger.look_at_collector(true);
        ledger.free(4, false);
        ledger.look_at_collector(false);

        let garbage: Vec<bool> = at_peak(&ledger).into_iter().map(|(.., is_garbage)| is_garbage).collect();
        assert_eq!(garbage, [false, false, true, true, false]);
    }
}
