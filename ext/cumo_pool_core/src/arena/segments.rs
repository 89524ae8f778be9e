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
    /// It is meant to be cut into many blocks, and does not count towards the risk.
    pub is_shared: bool,
    /// It goes back only on request, or to make room.
    pub is_initial: bool,
}

pub(super) struct SegmentState {
    pub spec: SegmentSpec,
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
        let state = NodeState::Free;
        let node = Node { address, size, cut: 0, class, before, after, prev, next, segment: index, state };
        let first = self.nodes.add(node);
        let mut segment = SegmentState { spec, first, idle_checks: 0, safe_bytes: 0 };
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
            let SegmentState { spec, first, .. } = self.segments[index];
            self.empties[spec.class as usize].remove(&mut self.nodes, first);
            self.class_bytes[spec.class as usize] -= spec.size;
            self.counters.reserved -= spec.size;
            self.counters.cut -= self.nodes[first].cut;
            self.counters.free_blocks -= u64::from(self.nodes[first].cut > 0);
            self.nodes.remove(first);
            self.segments[index].first = NIL;
            self.spare_segments.push(index as u32);
            spec
        };
        let removed = indices.into_iter().map(remove).collect();
        if self.counters.reserved == 0 {
            // No work can touch memory that it does not have.
            self.settle(u64::MAX);
        }
        removed
    }

    /// Makes free blocks count only as reserved, until they are used again. Linear in them.
    pub fn uncut_free_blocks(&mut self) {
        self.merge_recent();
        for bins in self.holes.iter().chain(&self.empties) {
            bins.all(&self.nodes)
                .into_iter()
                .for_each(|id| self.counters.cut -= std::mem::take(&mut self.nodes[id].cut));
        }
        self.counters.free_blocks = 0;
    }

    /// The address and the size of each segment.
    pub fn extents(&self) -> Vec<(u64, u64)> {
        self.live_segments().map(|segment| (segment.spec.address, segment.spec.size)).collect()
    }

    pub(super) fn live_segments(&self) -> impl Iterator<Item = &SegmentState> {
        self.segments.iter().filter(|segment| segment.first != NIL)
    }
}
