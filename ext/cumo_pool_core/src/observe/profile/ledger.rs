//! The live blocks, and those of the peak: the first moment at which requested live bytes were highest.

use super::{Extent, SegmentMap};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub block: Extent,
    pub requested: u64,
    pub site: u32,
    pub stack: u32,
    /// By the clock of [`super::Survival`].
    pub birth: u64,
}

/// Bytes are as requested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SiteUse {
    pub allocations: u64,
    pub bytes: u64,
    pub live_blocks: u64,
    pub live_bytes: u64,
    pub peak_bytes: u64,
    /// The part of `peak_bytes` that the first collection to meet it freed.
    pub peak_garbage_bytes: u64,
}

/// Requests above half of `2^log2` bytes, and up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SizeClass {
    pub log2: u32,
    pub allocations: u64,
    pub bytes: u64,
}

#[derive(Clone)]
struct Entry {
    allocation: Allocation,
    /// Counts allocations from 1.
    serial: u64,
    /// The epoch of the allocation.
    epoch: u32,
}

/// A block that was live at the peak and has been freed since.
#[derive(Clone)]
struct Departed {
    entry: Entry,
    garbage: bool,
}

/// Nothing is copied at a new peak, so every event takes amortised constant time:
///
/// ```text
/// live at the peak = { entry in live : entry.serial <= peak_serial } + departed
/// ```
///
/// An **epoch** ends when the caller sees that the collector has run. Frees cannot ask the collector,
/// so `departed[judged..]` wait for the next look to learn the epoch in which they happened.
#[derive(Clone, Default)]
pub struct Ledger {
    live: FxHashMap<u64, Entry>,
    departed: Vec<Departed>,
    judged: usize,
    epoch: u32,
    sites: Vec<SiteUse>,
    sizes: Vec<SizeClass>,
    allocations: u64,
    live_bytes: u64,
    peak_bytes: u64,
    peak_serial: u64,
}

impl Ledger {
    /// Records a block under a `key` that is not live, and says whether it made a new peak.
    #[inline]
    pub fn allocate(&mut self, key: u64, allocation: Allocation) -> bool {
        self.count(allocation.requested, allocation.site);
        let site = &mut self.sites[allocation.site as usize];
        site.live_blocks += 1;
        site.live_bytes += allocation.requested;
        self.live_bytes += allocation.requested;
        self.live.insert(key, Entry { allocation, serial: self.allocations, epoch: self.epoch });

        let new_peak = self.live_bytes > self.peak_bytes;
        if new_peak {
            self.peak_bytes = self.live_bytes;
            self.peak_serial = self.allocations;
            self.departed.clear();
            self.judged = 0;
        }
        new_peak
    }

    /// Counts a request without keeping a block for it.
    #[inline]
    pub fn count(&mut self, requested: u64, site: u32) {
        self.allocations += 1;
        let site = slot(&mut self.sites, site);
        site.allocations += 1;
        site.bytes = site.bytes.saturating_add(requested);

        let log2 = u64::BITS - requested.saturating_sub(1).leading_zeros();
        let class = slot(&mut self.sizes, log2);
        *class = SizeClass { log2, allocations: class.allocations + 1, bytes: class.bytes.saturating_add(requested) };
    }

    /// Forgets a block. One that the program freed `by_hand` was never garbage.
    #[inline]
    pub fn free(&mut self, key: u64, by_hand: bool) -> Option<Allocation> {
        let entry = self.live.remove(&key)?;
        let allocation = entry.allocation;
        let site = &mut self.sites[allocation.site as usize];
        site.live_blocks -= 1;
        site.live_bytes -= allocation.requested;
        self.live_bytes -= allocation.requested;
        if entry.serial <= self.peak_serial {
            self.departed.push(Departed { entry, garbage: !by_hand });
        }
        Some(allocation)
    }

    /// Says whether the collector has run since the last look, and so judges the frees since then.
    pub fn look_at_collector(&mut self, has_run: bool) {
        self.epoch = self.epoch.wrapping_add(has_run.into());
        for departed in &mut self.departed[self.judged..] {
            departed.garbage &= self.epoch.wrapping_sub(departed.entry.epoch) == 1;
        }
        self.judged = self.departed.len();
    }

    pub fn allocations(&self) -> u64 {
        self.allocations
    }

    pub fn live(&self) -> impl Iterator<Item = &Allocation> {
        self.live.values().map(|entry| &entry.allocation)
    }

    pub fn live_blocks(&self) -> u64 {
        self.live.len() as u64
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// The classes that had a request, smallest first.
    pub fn sizes(&self) -> Vec<SizeClass> {
        self.sizes.iter().filter(|class| class.allocations > 0).copied().collect()
    }

    /// Indexed by site. Linear in the live blocks.
    pub fn sites(&self) -> Vec<SiteUse> {
        let mut sites = self.sites.clone();
        for (allocation, garbage) in self.at_peak() {
            let site = &mut sites[allocation.site as usize];
            site.peak_bytes += allocation.requested;
            site.peak_garbage_bytes += if garbage { allocation.requested } else { 0 };
        }
        sites
    }

    /// The blocks of the peak, placed in the `segments` of the peak.
    pub fn map(&self, segments: Vec<Extent>) -> SegmentMap {
        let blocks = self.at_peak().map(|(allocation, garbage)| (allocation.block, allocation.site, garbage));
        SegmentMap::new(segments, blocks.filter(|(block, ..)| block.size > 0).collect())
    }

    fn at_peak(&self) -> impl Iterator<Item = (Allocation, bool)> {
        let still_live = self.live.values().filter(|entry| entry.serial <= self.peak_serial);
        let departed = self.departed.iter().map(|departed| (departed.entry.allocation, departed.garbage));
        still_live.map(|entry| (entry.allocation, false)).chain(departed)
    }
}

#[inline]
pub(super) fn slot<T: Clone + Default>(items: &mut Vec<T>, index: u32) -> &mut T {
    let index = index as usize;
    if index >= items.len() {
        items.resize(index + 1, T::default());
    }
    &mut items[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocate(ledger: &mut Ledger, address: u64, size: u64, site: u32) {
        ledger.allocate(
            address,
            Allocation { block: Extent { address, size }, requested: size, site, stack: 0, birth: 0 },
        );
    }

    #[test]
    fn the_peak_outlives_its_blocks() {
        let mut ledger = Ledger::default();
        allocate(&mut ledger, 0, 100, 0);
        ledger.free(0, true);
        allocate(&mut ledger, 0, 300, 1);
        allocate(&mut ledger, 512, 200, 2);
        ledger.free(0, true);
        allocate(&mut ledger, 0, 50, 0);

        let at_peak: Vec<u64> = ledger.sites().iter().map(|site| site.peak_bytes).collect();
        assert_eq!(at_peak, [0, 300, 200]);
        let map = ledger.map(vec![Extent { address: 0, size: 1024 }]);
        let spans: Vec<_> = map.segments[0].spans.iter().map(|span| (span.offset, span.size, span.site)).collect();
        assert_eq!(spans, [(0, 300, 1), (512, 200, 2)]);
    }

    #[test]
    fn garbage_is_what_its_first_collection_frees() {
        let mut ledger = Ledger::default();
        allocate(&mut ledger, 1, 1, 0); // survives a collection
        ledger.look_at_collector(true);
        allocate(&mut ledger, 2, 1, 1); // freed before any collection
        allocate(&mut ledger, 3, 1, 2); // collected
        allocate(&mut ledger, 4, 1, 3); // swept late
        allocate(&mut ledger, 5, 1, 4); // freed by hand
        ledger.free(2, false);
        ledger.look_at_collector(false);
        ledger.free(1, false);
        ledger.free(3, false);
        ledger.free(5, true);
        ledger.look_at_collector(true);
        ledger.free(4, false);
        ledger.look_at_collector(false);

        let garbage: Vec<u64> = ledger.sites().iter().map(|site| site.peak_garbage_bytes).collect();
        assert_eq!(garbage, [0, 0, 1, 1, 0]);
    }
}
