//! Cutting segments into blocks. Pure bookkeeping: it never touches the memory.
//!
//! `allocate`, `free` and every counter take constant time, except that taking or
//! returning an empty segment is logarithmic in the segments.

/// Fails a check with the text of the invariant that broke.
macro_rules! ensure {
    ($holds:expr) => {
        if !$holds {
            return Err(format!("broken invariant: {}", stringify!($holds)));
        }
    };
}
pub(crate) use ensure;

mod address_table;
mod bins;
mod empties;
mod inspect;
mod node;
mod segments;
#[cfg(test)]
mod tests;

pub use inspect::{BlockReport, BlockState};
pub use segments::SegmentSpec;

use crate::base::Owner;
use address_table::AddressTable;
use bins::{Bins, QUICK_LOOK};
use empties::Empties;
use node::{NIL, Node, NodeId, NodeState, Nodes};
use segments::Segment;

/// Blocks of different classes never share a segment, and so never a page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Blocks of one grain that the host is likely to read.
    HostKept,
    /// Other blocks of one grain.
    Tiny,
    General,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::HostKept, Self::Tiny, Self::General];
}

/// An empty segment that is kept whole serves only requests of at least this part of it.
const WHOLE_SEGMENT_RATIO: u64 = 4;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub used: u64,
    /// Bytes of all segments, less their uncut tails.
    pub cut: u64,
    pub reserved: u64,
    pub free_blocks: u64,
    pub allocations: u64,
}

/// - The nodes of a segment tile it, and no two neighbours are both unused.
/// - A used node is in `table`. An unused one is in its class's `empties` if it spans
///   its segment, and otherwise in its class's `bins`.
/// - `used <= cut <= reserved`.
pub struct Arena {
    counters: Counters,
    nodes: Nodes,
    table: AddressTable,
    segments: Vec<Segment>,
    spare_segments: Vec<u32>,
    empties: [Empties; 3],
    bins: Box<[Bins; 3]>,
}

impl Arena {
    pub fn new() -> Self {
        Self {
            counters: Counters::default(),
            nodes: Nodes::new(),
            table: AddressTable::new(),
            segments: Vec::new(),
            spare_segments: Vec::new(),
            empties: Default::default(),
            bins: Box::new(Class::ALL.map(|_| Bins::new())),
        }
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn live_blocks(&self) -> u64 {
        self.table.len() as u64
    }

    /// Cuts a block from a hole, else from an empty segment. `size` is a multiple of
    /// the grain, from one grain to `MAX_BLOCK`.
    #[inline]
    pub fn allocate(&mut self, size: u64, class: Class, owner: Owner) -> Option<u64> {
        let id = self.take_hole(size, class, QUICK_LOOK).or_else(|| self.take_empty(size, class))?;
        Some(self.hand_out(id, size, owner))
    }

    /// Like `allocate`, but misses no hole that fits. Linear in one bin, which is
    /// still far cheaper than the driver call that it may save.
    pub fn allocate_thoroughly(&mut self, size: u64, class: Class, owner: Owner) -> Option<u64> {
        let id = self.take_hole(size, class, usize::MAX).or_else(|| self.take_empty(size, class))?;
        Some(self.hand_out(id, size, owner))
    }

    #[inline]
    fn take_hole(&mut self, size: u64, class: Class, look: usize) -> Option<NodeId> {
        let bins = &mut self.bins[class as usize];
        let id = bins.find(&self.nodes, size, look)?;
        bins.remove(&mut self.nodes, id);
        Some(id)
    }

    #[inline]
    fn take_empty(&mut self, size: u64, class: Class) -> Option<NodeId> {
        let empties = &mut self.empties[class as usize];
        let found = empties.find(size, |segment| {
            let span = &self.segments[segment as usize].span;
            !span.keep_whole || span.size <= size * WHOLE_SEGMENT_RATIO
        })?;
        let segment = &self.segments[found as usize];
        empties.set(segment.rank, 0);
        Some(segment.first)
    }

    #[inline]
    fn hand_out(&mut self, id: NodeId, size: u64, owner: Owner) -> u64 {
        let was = std::mem::replace(&mut self.nodes[id].state, NodeState::Used(owner));
        self.counters.free_blocks -= u64::from(was == NodeState::Free);
        self.counters.used += size;
        self.counters.allocations += 1;
        self.split(id, size);
        self.table.insert(&mut self.nodes, id);
        self.nodes[id].address
    }

    /// Shortens a used node to `size` and bins the rest. Its right neighbour is used, or absent.
    #[inline]
    fn split(&mut self, id: NodeId, size: u64) {
        let node = self.nodes[id];
        let end = node.address + size;
        let mut state = NodeState::Free;
        if node.after == NIL {
            let cut = &mut self.segments[node.segment as usize].cut;
            if end >= *cut {
                self.counters.cut += end - std::mem::replace(cut, end);
                state = NodeState::Uncut;
            }
        }
        if node.size == size {
            return;
        }
        let rest = self.nodes.add(Node { address: end, size: node.size - size, before: id, state, ..node });
        if node.after != NIL {
            self.nodes[node.after].before = rest;
        }
        (self.nodes[id].size, self.nodes[id].after) = (size, rest);
        self.counters.free_blocks += u64::from(state == NodeState::Free);
        self.bins[node.class as usize].insert(&mut self.nodes, rest);
    }

    /// Returns the block's size, or nothing if `owner` holds no block at `address`.
    #[inline]
    pub fn free(&mut self, address: u64, owner: Owner) -> Option<u64> {
        let mut id = self.table.remove(&mut self.nodes, address, NodeState::Used(owner))?;
        let Node { size, before, after, class, segment, .. } = self.nodes[id];
        self.counters.used -= size;
        if self.unbin_if_unused(after) {
            self.absorb_next(id);
        }
        if self.unbin_if_unused(before) {
            id = before;
            self.absorb_next(id);
        }
        let node = &mut self.nodes[id];
        node.state = NodeState::Free;
        self.counters.free_blocks += 1;
        if node.before == NIL && node.after == NIL {
            self.empties[class as usize].set(self.segments[segment as usize].rank, node.size);
        } else {
            self.bins[class as usize].insert(&mut self.nodes, id);
        }
        Some(size)
    }

    #[inline]
    fn unbin_if_unused(&mut self, id: NodeId) -> bool {
        if id == NIL || self.nodes[id].state.is_used() {
            return false;
        }
        self.counters.free_blocks -= u64::from(self.nodes[id].state == NodeState::Free);
        self.bins[self.nodes[id].class as usize].remove(&mut self.nodes, id);
        true
    }

    /// The left node always survives, so a segment's first node never changes.
    #[inline]
    fn absorb_next(&mut self, id: NodeId) {
        let gone = self.nodes[id].after;
        let Node { size, after, .. } = self.nodes[gone];
        self.nodes.remove(gone);
        self.nodes[id].size += size;
        self.nodes[id].after = after;
        if after != NIL {
            self.nodes[after].before = id;
        }
    }

    /// Shrinks a block, or grows it into the hole after it. Returns whether it could.
    pub fn resize(&mut self, address: u64, size: u64) -> bool {
        let Some(id) = self.table.find(&self.nodes, address) else { return false };
        let Node { size: old, after, class, .. } = self.nodes[id];
        let hole = if after == NIL || self.nodes[after].state.is_used() { 0 } else { self.nodes[after].size };
        if size > old + hole || (size > old && class != Class::General) {
            return false;
        }
        if self.unbin_if_unused(after) {
            self.absorb_next(id);
        }
        self.counters.used = self.counters.used - old + size;
        self.split(id, size);
        true
    }
}
