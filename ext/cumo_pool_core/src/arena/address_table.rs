//! Used blocks by address: a hash table chained through the nodes themselves.
//!
//! A general map would cost 17 to 34 bytes a block and leave tombstones that force
//! a rehash under steady churn. This costs 8 to 16, and grows only at a new peak.

use super::node::{NIL, NodeId, Nodes};

const FIRST_BUCKETS: usize = 256;

/// 2^64 over the golden ratio, which spreads evenly spaced addresses evenly.
pub const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

pub struct AddressTable {
    buckets: Vec<NodeId>,
    shift: u32,
    len: usize,
}

impl AddressTable {
    pub fn new() -> Self {
        Self::with_buckets(FIRST_BUCKETS)
    }

    fn with_buckets(count: usize) -> Self {
        Self { buckets: vec![NIL; count], shift: u64::BITS - count.ilog2(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn bucket(&self, address: u64) -> usize {
        let hash = address.wrapping_mul(SPREAD);
        // One multiplication alone crowds some power-of-two strides into few buckets.
        ((hash ^ (hash >> 32)).wrapping_mul(SPREAD) >> self.shift) as usize
    }

    #[inline]
    pub fn insert(&mut self, nodes: &mut Nodes, id: NodeId) {
        if self.len * 2 == self.buckets.len() {
            self.grow(nodes);
        }
        let bucket = self.bucket(nodes[id].address);
        nodes[id].next = std::mem::replace(&mut self.buckets[bucket], id);
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self, nodes: &mut Nodes) {
        let old = std::mem::replace(self, Self::with_buckets(self.buckets.len() * 2));
        for mut id in old.buckets {
            while id != NIL {
                let next = nodes[id].next;
                self.insert(nodes, id);
                id = next;
            }
        }
    }

    #[inline]
    pub fn find(&self, nodes: &Nodes, address: u64) -> Option<NodeId> {
        nodes.chain(self.buckets[self.bucket(address)]).find(|&id| nodes[id].address == address)
    }

    #[inline]
    pub fn remove(&mut self, nodes: &mut Nodes, id: NodeId) {
        let (bucket, next) = (self.bucket(nodes[id].address), nodes[id].next);
        let mut link = &mut self.buckets[bucket];
        while *link != id {
            let other = *link;
            link = &mut nodes[other].next;
        }
        *link = next;
        self.len -= 1;
    }
}
