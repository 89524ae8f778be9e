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
    /// It refuses smaller requests, which would pin it.
    pub smallest_request: u64,
    /// It is meant to be cut into many blocks, and does not count towards the risk.
    pub is_shared: bool,
}

pub(super) struct Segment {
    pub spec: SegmentSpec,
    /// No byte from this address on has been handed out.
    pub cut: u64,
    /// `NIL` once the segment has been released.
    pub first: NodeId,
    /// How many calls of [`Arena::age_empties`] have found it empty since it was last used.
    pub idle_checks: u32,
    /// The part of it that is not at risk, or zero if it is shared.
    pub safe_bytes: u64,
}

impl Arena {
    /// The bytes in segments of one class.
    pub fn reserved_for(&self, class: Class) -> u64 {
        self.class_bytes[class as usize]
    }

    pub fn add_empty(&mut self, spec: SegmentSpec) {
        let id = self.add(spec);
        self.empties[spec.class as usize].insert(&mut self.nodes, id);
    }

    /// Adds a segment and cuts its first block.
    pub fn add_and_allocate(&mut self, spec: SegmentSpec, size: u64, owner: Owner) -> u64 {
        let id = self.add(spec);
        self.hand_out(id, size, owner)
    }

    fn add(&mut self, spec: SegmentSpec) -> NodeId {
        let index = self.spare_segments.pop().unwrap_or(self.segments.len() as u32);
        let SegmentSpec { address, size, class, .. } = spec;
        let (before, after, prev, next) = (NIL, NIL, NIL, NIL);
        let node = Node { address, size, class, before, after, prev, next, segment: index, state: NodeState::Uncut };
        let first = self.nodes.add(node);
        let mut segment = Segment { spec, cut: address, first, idle_checks: 0, safe_bytes: 0 };
        segment.safe_bytes = segment.at_stake();
        match self.segments.get_mut(index as usize) {
            Some(spare) => *spare = segment,
            None => self.segments.push(segment),
        }
        self.holes[class as usize].make_room_for(size);
        self.empties[class as usize].make_room_for(size);
        self.class_bytes[class as usize] += size;
        self.counters.reserved += size;
        first
    }

    /// The index of each empty segment.
    fn empty_indices(&mut self) -> Vec<usize> {
        self.merge_recent();
        self.empties.iter().flat_map(|bins| bins.all(&self.nodes)).map(|id| self.nodes[id].segment as usize).collect()
    }

    /// Each empty segment, with its count of idle checks.
    pub fn empty_segments(&mut self) -> Vec<(SegmentSpec, u32)> {
        self.empty_indices()
            .into_iter()
            .map(|index| (self.segments[index].spec, self.segments[index].idle_checks))
            .collect()
    }

    pub fn age_empties(&mut self) {
        for index in self.empty_indices() {
            self.segments[index].idle_checks = self.segments[index].idle_checks.saturating_add(1);
        }
    }

    /// Removes the empty segments that `wanted` picks.
    pub fn remove_empties(&mut self, wanted: impl Fn(&SegmentSpec) -> bool) -> Vec<SegmentSpec> {
        let mut indices = self.empty_indices();
        indices.retain(|&index| wanted(&self.segments[index].spec));
        let remove = |index: usize| {
            let Segment { spec, cut, first, .. } = self.segments[index];
            self.empties[spec.class as usize].remove(&mut self.nodes, first);
            self.class_bytes[spec.class as usize] -= spec.size;
            self.counters.reserved -= spec.size;
            self.counters.cut -= cut - spec.address;
            self.counters.free_blocks -= u64::from(self.nodes[first].state == NodeState::Free);
            self.nodes.remove(first);
            self.segments[index].first = NIL;
            self.spare_segments.push(index as u32);
            spec
        };
        indices.into_iter().map(remove).collect()
    }

    /// Gives each segment's last free block back to its tail. Linear in the holes.
    pub fn trim_tails(&mut self) {
        self.merge_recent();
        for bins in &self.holes {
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
        self.segments.iter().filter(|segment| segment.first != NIL)
    }
}
