//! The table of segments: every one that an allocator holds, by address.

use super::Placement;
use crate::base::sync::Mutex;
use crate::base::{Context, Error, Kind, Result};
use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Segment {
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
    pub context: Context,
    pub placement: Placement,
}

/// Beside each segment stands its lane, if a pool holds it. Any other pool that looks there finds no such block.
#[derive(Default)]
pub struct Segments(Mutex<BTreeMap<u64, (Segment, usize)>>);

impl Segments {
    /// Refuses a segment that overlaps another.
    pub(super) fn add(&self, segment: Segment) -> bool {
        let mut table = self.0.lock();
        let last = table.range(..segment.address + segment.size).next_back();
        let is_apart = last.is_none_or(|(start, (last, _))| start + last.size <= segment.address);
        is_apart && table.insert(segment.address, (segment, 0)).is_none()
    }

    pub(super) fn remove(&self, address: u64) -> Result<Segment> {
        self.0.lock().remove(&address).map(|(segment, _)| segment).ok_or(Error::UnknownBlock(address))
    }

    pub(crate) fn assign(&self, address: u64, lane: usize) {
        self.0.lock().entry(address).and_modify(|entry| entry.1 = lane);
    }

    /// The segment that holds `address`, and its lane.
    pub fn find(&self, address: u64) -> Option<(Segment, usize)> {
        let (_, &(segment, lane)) = self.0.lock().range(..=address).next_back()?;
        (address - segment.address < segment.size).then_some((segment, lane))
    }

    pub(super) fn all(&self) -> Vec<Segment> {
        self.0.lock().values().map(|&(segment, _)| segment).collect()
    }
}
