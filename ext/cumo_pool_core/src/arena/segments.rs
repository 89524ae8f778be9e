//! Segments entering and leaving an arena.

use super::node::{NIL, Node, NodeId, NodeState};
use super::{Arena, Class};
use crate::base::Owner;

/// A segment as its pool knows it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SegmentSpec {
    pub address: u64,
    pub size: u64,
    pub class: Class,
    /// While empty it refuses small requests, which would pin it.
    pub keep_whole: bool,
}

pub(super) struct Segment {
    pub span: SegmentSpec,
    /// No byte from this address on has been handed out.
    pub cut: u64,
    pub first: NodeId,
    /// Its place among its class's segments, by age.
    pub rank: usize,
}

impl Arena {
    pub fn add_empty(&mut self, span: SegmentSpec) {
        let segment = self.add(span);
        self.empties[span.class as usize].set(self.segments[segment].rank, span.size);
    }

    /// Adds a segment and cuts its first block.
    pub fn add_and_allocate(&mut self, span: SegmentSpec, size: u64, owner: Owner) -> u64 {
        let segment = self.add(span);
        self.hand_out(self.segments[segment].first, size, owner)
    }

    fn add(&mut self, span: SegmentSpec) -> usize {
        let index = self.spare_segments.pop().unwrap_or(self.segments.len() as u32);
        let SegmentSpec { address, size, class, .. } = span;
        let (before, after, prev, next) = (NIL, NIL, NIL, NIL);
        let node = Node { address, size, class, before, after, prev, next, segment: index, state: NodeState::Uncut };
        let segment =
            Segment { span, cut: address, first: self.nodes.add(node), rank: self.empties[class as usize].push(index) };
        match self.segments.get_mut(index as usize) {
            Some(spare) => *spare = segment,
            None => self.segments.push(segment),
        }
        self.counters.reserved += size;
        index as usize
    }

    /// Removes the empty segments that `wanted` picks. Linear in the segments.
    pub fn remove_empties(&mut self, wanted: impl Fn(&SegmentSpec) -> bool) -> Vec<SegmentSpec> {
        let mut removed = Vec::new();
        for empties in self.empties.iter_mut().filter(|empties| empties.largest() > 0) {
            let old = std::mem::take(empties);
            for (rank, &index) in old.by_age().iter().enumerate() {
                let segment = &mut self.segments[index as usize];
                if old.get(rank) == 0 || !wanted(&segment.span) {
                    segment.rank = empties.push(index);
                    empties.set(segment.rank, old.get(rank));
                    continue;
                }
                self.counters.reserved -= segment.span.size;
                self.counters.cut -= segment.cut - segment.span.address;
                self.counters.free_blocks -= u64::from(self.nodes[segment.first].state == NodeState::Free);
                self.nodes.remove(segment.first);
                self.spare_segments.push(index);
                removed.push(segment.span);
            }
        }
        removed
    }

    /// Gives each segment's last free block back to its tail. Linear in the holes.
    pub fn trim_tails(&mut self) {
        for bins in self.bins.iter() {
            for id in bins.all(&self.nodes) {
                let node = &mut self.nodes[id];
                if node.after == NIL && node.state == NodeState::Free {
                    node.state = NodeState::Uncut;
                    self.counters.free_blocks -= 1;
                    self.counters.cut -=
                        std::mem::replace(&mut self.segments[node.segment as usize].cut, node.address) - node.address;
                }
            }
        }
    }

    pub(super) fn live_segments(&self) -> impl Iterator<Item = &Segment> {
        self.empties.iter().flat_map(|empties| empties.by_age()).map(|&index| &self.segments[index as usize])
    }
}
