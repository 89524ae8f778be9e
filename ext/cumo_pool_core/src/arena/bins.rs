//! Free blocks by size, in two levels of bitmaps. The last freed comes first.

use super::node::{NIL, NodeId, Nodes};
use crate::base::size::{GRAIN, MAX_BLOCK};
use std::num::NonZero;

/// Each power of two has 64 bins, one word of bitmap: sizes in a bin differ by under 1.6%.
const STEP_BITS: u32 = 6;
const STEPS: usize = 1 << STEP_BITS;
/// A power of two, so that a level needs no bounds check.
const LEVELS: usize = (bin_of(MAX_BLOCK) / STEPS + 1).next_power_of_two();

/// How many blocks of its own bin a request tries before it takes from a higher one.
pub const QUICK_LOOK: usize = 4;

/// Exact up to 128 grains; beyond, rounds down.
#[inline]
pub const fn bin_of(size: u64) -> usize {
    let grains = size / GRAIN;
    let shift = (grains | STEPS as u64).ilog2() - STEP_BITS;
    shift as usize * STEPS + (grains >> shift) as usize
}

/// Bit `b` of `steps[l]` is set exactly when bin `l * STEPS + b` has a block, and bit
/// `l` of `levels` exactly when `steps[l]` is not zero.
pub struct Bins {
    levels: u64,
    steps: [u64; LEVELS],
    /// As many as the largest segment needs, so that a stream with little memory has little bookkeeping.
    heads: Vec<NodeId>,
}

impl Bins {
    pub fn new() -> Self {
        Self { levels: 0, steps: [0; LEVELS], heads: Vec::new() }
    }

    /// Call it before a block of `size` can be inserted.
    pub fn make_room_for(&mut self, size: u64) {
        self.heads.resize(self.heads.len().max(bin_of(size) + 1), NIL);
    }

    #[inline]
    pub fn insert(&mut self, nodes: &mut Nodes, id: NodeId) {
        let node = &mut nodes[id];
        let bin = bin_of(node.size);
        let head = std::mem::replace(&mut self.heads[bin], id);
        (node.prev, node.next) = (NIL, head);
        if head != NIL {
            nodes[head].prev = id;
        }
        self.steps[bin / STEPS % LEVELS] |= 1 << (bin % STEPS);
        self.levels |= 1 << (bin / STEPS);
    }

    #[inline]
    pub fn remove(&mut self, nodes: &mut Nodes, id: NodeId) {
        let (prev, next, size) = (nodes[id].prev, nodes[id].next, nodes[id].size);
        if next != NIL {
            nodes[next].prev = prev;
        }
        if prev != NIL {
            nodes[prev].next = next;
            return;
        }
        let bin = bin_of(size);
        let level = bin / STEPS % LEVELS;
        self.heads[bin] = next;
        self.steps[level] &= !(u64::from(next == NIL) << (bin % STEPS));
        self.levels &= !(u64::from(self.steps[level] == 0) << level);
    }

    /// A block of at least `size` that `accept` takes, from the lowest bin that has one. It gives up on its
    /// own bin after `look` blocks, and on the higher ones after as many more.
    #[inline(always)]
    pub fn find(&self, nodes: &Nodes, size: u64, mut look: usize, accept: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let mut bin = bin_of(size);
        if let Some(id) = nodes.chain(*self.heads.get(bin)?).take(look).find(|&id| nodes[id].size >= size && accept(id))
        {
            return Some(id);
        }
        loop {
            bin = self.next_after(bin)?;
            for id in nodes.chain(self.heads[bin]) {
                if accept(id) {
                    return Some(id);
                }
                look = look.checked_sub(1)?;
            }
        }
    }

    #[inline(always)]
    fn next_after(&self, bin: usize) -> Option<usize> {
        let mut level = bin / STEPS % LEVELS;
        let mut steps = self.steps[level] & (!1 << (bin % STEPS));
        if steps == 0 {
            level = NonZero::new(self.levels & (!1 << level))?.trailing_zeros() as usize;
            steps = self.steps[level % LEVELS];
        }
        Some(level * STEPS + steps.trailing_zeros() as usize)
    }

    /// Linear in the highest bin.
    pub fn largest(&self, nodes: &Nodes) -> u64 {
        let Some(level) = self.levels.checked_ilog2() else { return 0 };
        let bin = level as usize * STEPS + self.steps[level as usize].ilog2() as usize;
        nodes.chain(self.heads[bin]).map(|id| nodes[id].size).max().unwrap_or(0)
    }

    pub fn all(&self, nodes: &Nodes) -> Vec<NodeId> {
        // No size belongs in bin zero.
        let bins = std::iter::successors(self.next_after(0), |&bin| self.next_after(bin));
        bins.flat_map(|bin| nodes.chain(self.heads[bin])).collect()
    }

    pub fn check(&self, nodes: &Nodes) -> Result<(), String> {
        for (level, heads) in self.heads.chunks(STEPS).enumerate() {
            ensure!((self.levels >> level & 1 == 1) == (self.steps[level] != 0));
            for (step, &head) in heads.iter().enumerate() {
                ensure!((self.steps[level] >> step & 1 == 1) == (head != NIL));
                let mut prev = NIL;
                for id in nodes.chain(head) {
                    ensure!(nodes[id].prev == prev && bin_of(nodes[id].size) == level * STEPS + step);
                    prev = id;
                }
            }
        }
        Ok(())
    }
}
