//! Looking into an arena: reports, searches and the invariant checker.

use super::node::{NIL, Node, NodeState};
use super::{Arena, Counters, Risk, SegmentSpec, close_fit};
use crate::base::Owner;
use crate::base::size::GRAIN;
use std::collections::HashSet;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockState {
    Used(Owner),
    Free,
    /// Free, and counted only as reserved.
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
        self.used_block(self.table.find(&self.nodes, address)?)
    }

    /// The used block that holds `address`. Linear in the segments and in one's blocks.
    pub fn block_around(&self, address: u64) -> Option<BlockReport> {
        self.block_at(address).or_else(|| {
            let holds = |start: u64, size: u64| (start..start + size).contains(&address);
            let segment = self.live_segments().find(|segment| holds(segment.spec.address, segment.spec.size))?;
            let id = self.nodes.row(segment.first).find(|&id| holds(self.nodes[id].address, self.nodes[id].size))?;
            self.used_block(id)
        })
    }

    fn used_block(&self, id: u32) -> Option<BlockReport> {
        let Node { address, size, state, .. } = self.nodes[id];
        let (NodeState::Used(owner) | NodeState::Lent(owner)) = state else { return None };
        Some(BlockReport { address, size, state: BlockState::Used(owner) })
    }

    pub fn largest_free_block(&mut self) -> u64 {
        self.merge_recent();
        self.holes.iter().chain(&self.empties).map(|bins| bins.largest(&self.nodes)).max().unwrap_or(0)
    }

    /// Every segment with its blocks in order of address.
    pub fn segments(&mut self) -> Vec<(SegmentSpec, Vec<BlockReport>)> {
        self.merge_recent();
        let parts = |id| {
            let Node { address, size, cut, .. } = self.nodes[id];
            let first = self.used_block(id).unwrap_or(BlockReport { address, size: cut, state: BlockState::Free });
            [first, BlockReport { address: address + cut, size: size - cut, state: BlockState::Uncut }]
        };
        let blocks = |first| self.nodes.row(first).flat_map(parts).filter(|block| block.size > 0).collect();
        self.live_segments().map(|segment| (segment.spec, blocks(segment.first))).collect()
    }

    /// Verifies every invariant of [`Arena`] against a recount.
    pub fn check(&self) -> Result<(), String> {
        let mut binned = HashSet::new();
        for (index, bins) in self.holes.iter().chain(&self.empties).enumerate() {
            bins.check(&self.nodes)?;
            for id in bins.all(&self.nodes) {
                let node = &self.nodes[id];
                let is_whole = node.before == NIL && node.after == NIL;
                ensure!(node.class as usize + usize::from(is_whole) * self.holes.len() == index && binned.insert(id));
            }
        }
        let mut recount = Counters { allocations: self.counters.allocations, ..Counters::default() };
        let (mut nodes, mut listed, mut recent, mut class_bytes) = (0, 0, 0, self.class_bytes.map(|_| 0));
        for segment in self.live_segments() {
            let (mut before, mut address) = (NIL, segment.spec.address);
            for id in self.nodes.row(segment.first) {
                let node = &self.nodes[id];
                ensure!(node.before == before && node.address == address && node.class == segment.spec.class);
                ensure!(node.size > 0 && node.size.is_multiple_of(GRAIN));
                ensure!(self.segments[node.segment as usize].first == segment.first);
                recount.cut += node.cut;
                address += node.size;
                if node.state == NodeState::Free {
                    ensure!(binned.remove(&id) && (before == NIL || self.nodes[before].state != node.state));
                    ensure!(node.cut <= node.size);
                    recount.free_blocks += u64::from(node.cut > 0);
                } else {
                    ensure!(self.table.find(&self.nodes, node.address) == Some(id) && node.cut == node.size);
                    ensure!(segment.safe_bytes <= close_fit(node.size));
                    recount.used += if node.state == NodeState::Recent { 0 } else { node.size };
                    recent += usize::from(node.state == NodeState::Recent);
                    listed += 1;
                }
                nodes += 1;
                before = id;
            }
            ensure!(address == segment.spec.address + segment.spec.size);
            class_bytes[segment.spec.class as usize] += segment.spec.size;
            recount.reserved += segment.spec.size;
        }
        let risks = self.live_segments().map(|segment| segment.risk_between(segment.at_stake(), segment.safe_bytes));
        ensure!(self.risk == risks.fold(Risk::default(), Risk::plus));
        ensure!(binned.is_empty() && nodes == self.nodes.in_use() && listed == self.table.len());
        ensure!(recount == self.counters && class_bytes == self.class_bytes);
        ensure!(recent == self.recent.len() + self.loans.held.len());
        Ok(())
    }
}
