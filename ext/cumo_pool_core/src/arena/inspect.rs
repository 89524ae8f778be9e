//! Looking into an arena: reports, searches and the invariant checker.

use super::node::{NIL, NodeState};
use super::{Arena, Counters, SegmentSpec};
use crate::base::Owner;
use crate::base::size::GRAIN;
use std::collections::HashSet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockState {
    Used(Owner),
    Free,
    /// The tail of a segment, which counts as reserved only.
    Uncut,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockReport {
    pub address: u64,
    pub size: u64,
    pub state: BlockState,
}

impl Arena {
    /// The used block that starts at `address`.
    pub fn block_at(&self, address: u64) -> Option<BlockReport> {
        self.table.find(&self.nodes, address).map(|id| self.report(id))
    }

    /// The used block that holds `address`. Linear in the segments and in one's blocks.
    pub fn block_around(&self, address: u64) -> Option<BlockReport> {
        self.block_at(address).or_else(|| {
            let holds = |start: u64, size: u64| (start..start + size).contains(&address);
            let segment = self.live_segments().find(|segment| holds(segment.span.address, segment.span.size))?;
            let id = self.nodes.row(segment.first).find(|&id| holds(self.nodes[id].address, self.nodes[id].size))?;
            self.nodes[id].state.is_used().then(|| self.report(id))
        })
    }

    fn report(&self, id: u32) -> BlockReport {
        let node = &self.nodes[id];
        let state = match node.state {
            NodeState::Used(owner) => BlockState::Used(owner),
            NodeState::Free => BlockState::Free,
            NodeState::Uncut => BlockState::Uncut,
        };
        BlockReport { address: node.address, size: node.size, state }
    }

    pub fn largest_free_block(&self) -> u64 {
        let holes = self.bins.iter().map(|bins| bins.largest(&self.nodes));
        holes.chain(self.empties.iter().map(|empties| empties.largest())).max().unwrap_or(0)
    }

    /// Every segment with its blocks in order of address.
    pub fn segments(&self) -> impl Iterator<Item = (SegmentSpec, Vec<BlockReport>)> {
        self.live_segments().map(|segment| {
            let mut blocks: Vec<_> = self.nodes.row(segment.first).map(|id| self.report(id)).collect();
            let tail = segment.span.address + segment.span.size - segment.cut;
            if let Some(last) = blocks.last_mut().filter(|last| last.state == BlockState::Free && tail > 0) {
                last.size -= tail;
                blocks.push(BlockReport { address: segment.cut, size: tail, state: BlockState::Uncut });
            }
            (segment.span, blocks)
        })
    }

    /// Verifies every invariant of [`Arena`] against a recount.
    pub fn check(&self) -> Result<(), String> {
        let mut binned = HashSet::new();
        for (class, bins) in self.bins.iter().enumerate() {
            bins.check(&self.nodes)?;
            for id in bins.all(&self.nodes) {
                ensure!(self.nodes[id].class as usize == class && binned.insert(id));
            }
        }
        let mut recount = Counters { allocations: self.counters.allocations, ..Counters::default() };
        let (mut nodes, mut used_nodes) = (0, 0);
        for segment in self.live_segments() {
            let (mut before, mut address) = (NIL, segment.span.address);
            let mut empty_size = 0;
            for id in self.nodes.row(segment.first) {
                let node = &self.nodes[id];
                ensure!(node.before == before && node.address == address && node.class == segment.span.class);
                ensure!(node.size > 0 && node.size.is_multiple_of(GRAIN));
                ensure!(self.segments[node.segment as usize].first == segment.first);
                ensure!((node.state == NodeState::Uncut) == (address == segment.cut) && address <= segment.cut);
                address += node.size;
                if node.state.is_used() {
                    ensure!(self.table.find(&self.nodes, node.address) == Some(id) && address <= segment.cut);
                    recount.used += node.size;
                    used_nodes += 1;
                } else if node.size == segment.span.size {
                    empty_size = node.size;
                } else {
                    ensure!(binned.remove(&id) && (before == NIL || self.nodes[before].state.is_used()));
                }
                recount.free_blocks += u64::from(node.state == NodeState::Free);
                nodes += 1;
                before = id;
            }
            ensure!(address == segment.span.address + segment.span.size);
            ensure!(self.empties[segment.span.class as usize].get(segment.rank) == empty_size);
            recount.reserved += segment.span.size;
            recount.cut += segment.cut - segment.span.address;
        }
        ensure!(binned.is_empty() && nodes == self.nodes.in_use() && used_nodes == self.table.len());
        ensure!(recount == self.counters);
        Ok(())
    }
}
