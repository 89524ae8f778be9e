//! Blocks placed in their segments, coarsened to what a picture can show.

use std::cmp::Reverse;

/// With `CELLS`, this keeps the worst map under 3 MB of JSON.
const MAX_SEGMENTS: usize = 256;

/// Blocks that start in the same one of a segment's cells share a span.
const CELLS: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent {
    pub address: u64,
    pub size: u64,
}

/// One block, or a stretch of small ones with the gaps between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MapSpan {
    pub offset: u64,
    pub size: u64,
    pub used: u64,
    pub blocks: u64,
    /// `site` and `garbage` are those of the largest block.
    pub site: u32,
    pub garbage: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedSegment {
    pub size: u64,
    pub used: u64,
    pub spans: Vec<MapSpan>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SegmentMap {
    /// The largest first.
    pub segments: Vec<MappedSegment>,
    pub omitted_segments: u64,
    pub omitted_bytes: u64,
}

impl SegmentMap {
    /// Each block comes with its site, and whether it was garbage.
    pub(super) fn new(mut segments: Vec<Extent>, mut blocks: Vec<(Extent, u32, bool)>) -> Self {
        segments.sort_unstable_by_key(|segment| (Reverse(segment.size), segment.address));
        let omitted = segments.split_off(segments.len().min(MAX_SEGMENTS));
        blocks.sort_unstable();
        let below = |address: u64| blocks.partition_point(|(block, ..)| block.address < address);
        Self {
            segments: segments
                .iter()
                .map(|segment| place(segment, &blocks[below(segment.address)..below(segment.address + segment.size)]))
                .collect(),
            omitted_segments: omitted.len() as u64,
            omitted_bytes: omitted.iter().map(|segment| segment.size).sum(),
        }
    }
}

fn place(segment: &Extent, blocks: &[(Extent, u32, bool)]) -> MappedSegment {
    let cell = |block: &Extent| (block.address - segment.address) / segment.size.div_ceil(CELLS);
    let spans: Vec<MapSpan> = blocks
        .chunk_by(|left, right| cell(&left.0) == cell(&right.0))
        .map(|group| {
            let (first, last) = (group[0].0, group[group.len() - 1].0);
            let &(_, site, garbage) = group.iter().max_by_key(|(block, ..)| block.size).unwrap_or(&group[0]);
            MapSpan {
                offset: first.address - segment.address,
                size: last.address + last.size - first.address,
                used: group.iter().map(|(block, ..)| block.size).sum(),
                blocks: group.len() as u64,
                site,
                garbage,
            }
        })
        .collect();
    MappedSegment { size: segment.size, used: spans.iter().map(|span| span.used).sum(), spans }
}
