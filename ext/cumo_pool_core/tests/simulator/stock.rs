//! A model of Cumo's own pool, on one stream. It takes the best fit, splits and merges. A miss buys the exact size,
//! and a refusal first returns every segment that is wholly free.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct StockPool {
    pub reserved: u64,
    pub purchases: u64,
    pub releases: u64,
    limit: u64,
    /// Sizes by address. Segments never touch, so neighbours are of one segment.
    segments: BTreeMap<u64, u64>,
    used: BTreeMap<u64, u64>,
    holes: BTreeMap<u64, u64>,
    holes_by_size: BTreeSet<(u64, u64)>,
    next_address: u64,
}

impl StockPool {
    pub fn new(limit: u64) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn allocate(&mut self, size: u64) -> Option<u64> {
        let address = match self.holes_by_size.range((size, 0)..).next() {
            Some(&(hole, address)) => {
                self.remove_hole(address);
                if hole > size {
                    self.add_hole(address + size, hole - size);
                }
                address
            }
            None => self.buy(size)?,
        };
        self.used.insert(address, size);
        Some(address)
    }

    pub fn free(&mut self, address: u64) {
        let end = address + self.used.remove(&address).unwrap();
        let before = self.holes.range(..address).next_back().filter(|&(start, size)| start + size == address);
        let start = before.map_or(address, |(&start, _)| start);
        self.remove_hole(start);
        let end = end + self.remove_hole(end);
        self.add_hole(start, end - start);
    }

    fn buy(&mut self, size: u64) -> Option<u64> {
        if self.reserved + size > self.limit {
            for (address, size) in self.segments.clone() {
                if self.holes.get(&address) == Some(&size) {
                    self.reserved -= self.remove_hole(address);
                    self.segments.remove(&address);
                    self.releases += 1;
                }
            }
        }
        (self.reserved + size <= self.limit).then(|| {
            let address = self.next_address;
            self.segments.insert(address, size);
            self.next_address += size + 1;
            self.reserved += size;
            self.purchases += 1;
            address
        })
    }

    fn add_hole(&mut self, address: u64, size: u64) {
        self.holes.insert(address, size);
        self.holes_by_size.insert((size, address));
    }

    /// Gives its size, or zero if there is none.
    fn remove_hole(&mut self, address: u64) -> u64 {
        self.holes.remove(&address).inspect(|&size| _ = self.holes_by_size.remove(&(size, address))).unwrap_or(0)
    }
}
