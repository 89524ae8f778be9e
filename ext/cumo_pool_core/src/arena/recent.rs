//! Freed blocks that wait unmerged, in case the same size is asked for next.
//!
//! The first request that finds none of its size has all of them merged, so they never make the arena
//! cut more than it would have.

use super::Class;
use super::node::{NIL, NodeId, Nodes};

/// One bit of `occupied` for each.
const SLOTS: usize = u64::BITS as usize;

/// Bounds the time of that merge, to a few microseconds.
const MOST_BLOCKS: u32 = 256;

/// Each slot is a stack of blocks of one size and class.
pub struct Recent {
    occupied: u64,
    count: u32,
    keys: [u64; SLOTS],
    tops: [NodeId; SLOTS],
}

/// Sizes are multiples of the grain, which leaves the low bits for the class.
#[inline]
fn key_and_slot(size: u64, class: Class) -> (u64, usize) {
    let key = size | class as u64;
    (key, (key.wrapping_mul(super::address_table::SPREAD) >> (u64::BITS - SLOTS.ilog2())) as usize)
}

impl Recent {
    pub fn new() -> Self {
        Self { occupied: 0, count: 0, keys: [0; SLOTS], tops: [NIL; SLOTS] }
    }

    pub fn len(&self) -> usize {
        self.count as usize
    }

    /// Refuses if it is full, or if the slot holds another size.
    #[inline]
    pub fn put(&mut self, nodes: &mut Nodes, id: NodeId) -> bool {
        let node = &mut nodes[id];
        let (key, slot) = key_and_slot(node.size, node.class);
        if self.count == MOST_BLOCKS || (self.keys[slot] != key && self.tops[slot] != NIL) {
            return false;
        }
        node.prev = std::mem::replace(&mut self.tops[slot], id);
        self.keys[slot] = key;
        self.occupied |= 1 << slot;
        self.count += 1;
        true
    }

    #[inline]
    pub fn take(&mut self, nodes: &Nodes, size: u64, class: Class) -> Option<NodeId> {
        let (key, slot) = key_and_slot(size, class);
        if self.keys[slot] == key { self.pop(nodes, slot) } else { None }
    }

    #[inline]
    pub fn take_any(&mut self, nodes: &Nodes) -> Option<NodeId> {
        while self.occupied != 0 {
            match self.pop(nodes, self.occupied.trailing_zeros() as usize) {
                None => self.occupied &= self.occupied - 1,
                found => return found,
            }
        }
        None
    }

    #[inline]
    fn pop(&mut self, nodes: &Nodes, slot: usize) -> Option<NodeId> {
        let id = Some(self.tops[slot]).filter(|&id| id != NIL)?;
        self.tops[slot] = nodes[id].prev;
        self.count -= 1;
        Some(id)
    }
}
