//! Cutting segments into blocks. Pure bookkeeping: it never touches the memory.
//!
//! `allocate`, `free` and every counter take constant time.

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
mod inspect;
mod loans;
mod node;
mod recent;
mod risk;
mod segments;
#[cfg(test)]
mod tests;

pub use inspect::{BlockReport, BlockState};
pub use risk::{Leeway, Risk, SHALLOW_BLOCKS, close_fit};
pub use segments::SegmentSpec;

use crate::base::Owner;
use address_table::AddressTable;
use bins::{Bins, QUICK_LOOK};
use node::{NIL, Node, NodeId, NodeState, Nodes};
use recent::Recent;
use segments::SegmentState;

/// Blocks of different classes never share a segment, and so never a page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Small blocks that the host is likely to read.
    HostKept,
    /// Small blocks whose pages go back and forth.
    Migrating,
    /// Blocks of one grain.
    Tiny,
    /// Blocks that would pin a large segment if they outlived their neighbours.
    Small,
    Large,
}

impl Class {
    pub const ALL: [Self; 5] = [Self::HostKept, Self::Migrating, Self::Tiny, Self::Small, Self::Large];
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub used: u64,
    /// The sum over all nodes.
    pub cut: u64,
    pub reserved: u64,
    /// Merged ones of which something is cut.
    pub free_blocks: u64,
    pub allocations: u64,
}

/// - The nodes of a segment tile it, and no two neighbours are both binned.
/// - A used or recent node is in `table`. Any other is in its class's `empties` if it spans
///   its segment, and otherwise in its class's `holes`.
/// - `used <= cut <= reserved`.
/// - `risk` is the sum of its segments' risks. Only a block that is put there by force takes it over `most_risk`.
pub struct Arena {
    counters: Counters,
    risk: Risk,
    most_risk: Risk,
    least_fill: u64,
    nodes: Nodes,
    table: AddressTable,
    recent: Recent,
    loans: loans::Loans,
    /// A released segment leaves a gap, which `spare_segments` lists.
    segments: Vec<SegmentState>,
    spare_segments: Vec<u32>,
    class_bytes: [u64; Class::ALL.len()],
    holes: [Bins; Class::ALL.len()],
    empties: [Bins; Class::ALL.len()],
}

impl Arena {
    pub fn new() -> Self {
        Self {
            counters: Counters::default(),
            risk: Risk::default(),
            most_risk: Risk::default(),
            least_fill: 0,
            nodes: Nodes::new(),
            table: AddressTable::new(),
            recent: Recent::new(),
            loans: Default::default(),
            segments: Vec::new(),
            spare_segments: Vec::new(),
            class_bytes: Default::default(),
            holes: Class::ALL.map(|_| Bins::new()),
            empties: Class::ALL.map(|_| Bins::new()),
        }
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    /// Whether it has segments, and no live block.
    pub fn is_unused(&self) -> bool {
        self.counters.used == 0 && self.counters.reserved > 0
    }

    pub fn live_blocks(&self) -> u64 {
        (self.table.len() - self.recent.len() - self.loans.held.len()) as u64
    }

    /// Takes a recent block of this size, else the best hole, else the best empty segment. `size` is
    /// a multiple of the grain, from one grain to `MAX_BLOCK`.
    #[inline]
    pub fn allocate(&mut self, size: u64, class: Class, owner: Owner) -> Option<u64> {
        let Some(id) = self.recent.take(&self.nodes, size, class) else {
            return self.cut(size, class, owner, QUICK_LOOK);
        };
        self.counters.used += size;
        self.counters.allocations += 1;
        let node = &mut self.nodes[id];
        node.state = NodeState::Used(owner);
        Some(node.address)
    }

    /// Like `allocate`, but misses nothing that it may take. Linear in the free blocks, which is still far
    /// cheaper than the driver call that it may save.
    pub fn allocate_thoroughly(&mut self, size: u64, class: Class, owner: Owner) -> Option<u64> {
        self.cut(size, class, owner, usize::MAX)
    }

    /// Takes any free block that is large enough, whatever its class and whatever it may pin.
    pub fn allocate_anywhere(&mut self, size: u64, owner: Owner) -> Option<u64> {
        self.merge_recent();
        let mut all = self.holes.iter_mut().rev().chain(self.empties.iter_mut().rev());
        let (id, bins) = all.find_map(|bins| Some((bins.find(&self.nodes, size, usize::MAX, |_| true)?, bins)))?;
        bins.remove(&mut self.nodes, id);
        Some(self.hand_out(id, size, owner))
    }

    #[inline(never)]
    fn cut(&mut self, size: u64, class: Class, owner: Owner, look: usize) -> Option<u64> {
        self.merge_recent();
        let (class, segment) = (class as usize, |id: NodeId| &self.segments[self.nodes[id].segment as usize]);
        let (may_join, may_open) = (|id| self.may_join(segment(id), size), |id| self.may_open(segment(id), size));
        let (id, bins) = match self.holes[class].find(&self.nodes, size, look, may_join) {
            Some(id) => (id, &mut self.holes[class]),
            None => (self.empties[class].find(&self.nodes, size, look, may_open)?, &mut self.empties[class]),
        };
        bins.remove(&mut self.nodes, id);
        Some(self.hand_out(id, size, owner))
    }

    #[inline(always)]
    fn hand_out(&mut self, id: NodeId, size: u64, owner: Owner) -> u64 {
        self.nodes[id].state = NodeState::Used(owner);
        self.counters.free_blocks -= u64::from(self.nodes[id].cut > 0);
        self.counters.used += size;
        self.counters.allocations += 1;
        self.take_risk(self.nodes[id].segment, size);
        self.split(id, size);
        self.table.insert(&mut self.nodes, id);
        self.nodes[id].address
    }

    /// Shortens a used node to `size` and bins the rest. Its right neighbour is used, or absent.
    #[inline(always)]
    fn split(&mut self, id: NodeId, size: u64) {
        let node = self.nodes[id];
        self.counters.cut += size.saturating_sub(node.cut);
        self.nodes[id].cut = size;
        if node.size == size {
            return;
        }
        let (address, cut, state) = (node.address + size, node.cut.saturating_sub(size), NodeState::Free);
        let rest = self.nodes.add(Node { address, size: node.size - size, cut, before: id, state, ..node });
        if node.after != NIL {
            self.nodes[node.after].before = rest;
        }
        (self.nodes[id].size, self.nodes[id].after) = (size, rest);
        self.counters.free_blocks += u64::from(cut > 0);
        self.holes[node.class as usize].insert(&mut self.nodes, rest);
    }

    /// Returns the block's size, or nothing if `owner` holds no block at `address`.
    #[inline]
    pub fn free(&mut self, address: u64, owner: Owner) -> Option<u64> {
        let id = self.table.find(&self.nodes, address)?;
        let node = &mut self.nodes[id];
        if node.state != NodeState::Used(owner) {
            return self.free_lent(id, owner);
        }
        let size = node.size;
        node.state = NodeState::Recent;
        self.counters.used -= size;
        if !self.recent.put(&mut self.nodes, id) {
            self.merge_now(id);
        }
        Some(size)
    }

    #[inline]
    pub fn merge_recent(&mut self) {
        while let Some(id) = self.recent.take_any(&self.nodes) {
            self.merge(id);
        }
    }

    #[inline(never)]
    fn merge_now(&mut self, id: NodeId) {
        self.merge(id);
    }

    #[inline(always)]
    fn merge(&mut self, mut id: NodeId) {
        self.table.remove(&mut self.nodes, id);
        let Node { before, after, class, segment, .. } = self.nodes[id];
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
            self.note_empty(segment);
            self.empties[class as usize].insert(&mut self.nodes, id);
        } else {
            self.holes[class as usize].insert(&mut self.nodes, id);
        }
    }

    #[inline]
    fn unbin_if_unused(&mut self, id: NodeId) -> bool {
        if id == NIL || self.nodes[id].state != NodeState::Free {
            return false;
        }
        self.counters.free_blocks -= u64::from(self.nodes[id].cut > 0);
        self.holes[self.nodes[id].class as usize].remove(&mut self.nodes, id);
        true
    }

    /// The left node always survives, so a segment's first node never changes.
    #[inline]
    fn absorb_next(&mut self, id: NodeId) {
        let gone = self.nodes[id].after;
        let Node { size, cut, after, .. } = self.nodes[gone];
        self.nodes.remove(gone);
        self.nodes[id].size += size;
        self.nodes[id].cut += cut;
        self.nodes[id].after = after;
        if after != NIL {
            self.nodes[after].before = id;
        }
    }

    /// Shrinks a block, or grows it into the hole after it. Returns whether it could.
    pub fn resize(&mut self, address: u64, size: u64) -> bool {
        self.merge_recent();
        let is_own = |&id: &NodeId| matches!(self.nodes[id].state, NodeState::Used(_));
        let Some(id) = self.table.find(&self.nodes, address).filter(is_own) else { return false };
        let Node { size: old, after, class, .. } = self.nodes[id];
        let hole = if after == NIL || self.nodes[after].state != NodeState::Free { 0 } else { self.nodes[after].size };
        if size > old + hole || (size > old && matches!(class, Class::HostKept | Class::Tiny)) {
            return false;
        }
        if self.unbin_if_unused(after) {
            self.absorb_next(id);
        }
        self.counters.used = self.counters.used - old + size;
        self.take_risk(self.nodes[id].segment, size);
        self.split(id, size);
        true
    }
}
