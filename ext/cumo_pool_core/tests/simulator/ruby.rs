//! A model of Ruby's heap: its generations, and what a collection costs.

use cumo_pool_core::pacer::Collection;
use std::time::Duration;

/// How a block that the program has dropped gets back to the pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freeing {
    ByHand,
    /// Any collection finds it, as for objects without a write barrier.
    Young,
    /// Once it has survived three collections, only a major one finds it.
    Aging,
    /// The same after one collection, as before Ruby 3.3 for a block that an old object refers to.
    Promoted,
}

impl Freeing {
    fn old_age(self) -> u64 {
        match self {
            Self::ByHand | Self::Young => u64::MAX,
            Self::Aging => 3,
            Self::Promoted => 1,
        }
    }
}

pub struct Heap {
    pub freeing: Freeing,
    /// Live objects beside the arrays.
    pub objects: u64,
    pub minors: u64,
    pub majors: u64,
    /// The count of collections when each block was taken.
    births: Vec<u64>,
    dead_young: Vec<usize>,
    dead_old: Vec<usize>,
}

impl Heap {
    pub fn new(freeing: Freeing, objects: u64) -> Self {
        Self { freeing, objects, minors: 0, majors: 0, births: vec![], dead_young: vec![], dead_old: vec![] }
    }

    pub fn add(&mut self) {
        self.births.push(self.minors + self.majors);
    }

    pub fn drop(&mut self, block: usize) {
        let is_old = self.minors + self.majors - self.births[block] >= self.freeing.old_age();
        if is_old { &mut self.dead_old } else { &mut self.dead_young }.push(block);
    }

    /// Gives the blocks that it found dead, and the time that it took.
    pub fn collect(&mut self, collection: Collection) -> (Vec<usize>, Duration) {
        let mut dead = std::mem::take(&mut self.dead_young);
        let nanoseconds = if collection == Collection::Major {
            self.majors += 1;
            dead.append(&mut self.dead_old);
            2_000_000 + 100 * self.objects
        } else {
            self.minors += 1;
            250_000 + 6 * self.objects
        };
        (dead, Duration::from_nanos(nanoseconds))
    }
}
