//! A recording as plain Ruby data, in the shape that the report's page reads.

use crate::ruby::hash;
use cumo_pool_core::observe::profile::{MapSpan, Recording, SegmentMap};
use magnus::{Error, RHash, Ruby};

pub fn recording(ruby: &Ruby, recording: &Recording, map: &SegmentMap) -> Result<RHash, Error> {
    let Recording { ledger, timeline, .. } = recording;
    let span = |span: &MapSpan| (span.offset, span.size, span.used, span.blocks, span.site, span.garbage);
    let segments = map
        .segments
        .iter()
        .map(|segment| (segment.size, segment.used, ruby.ary_from_iter(segment.spans.iter().map(span))));
    let samples =
        timeline.samples().into_iter().map(|sample| (sample.event, sample.micros, sample.used, sample.reserved));
    let sizes = ledger.sizes().into_iter().map(|class| (class.log2, class.allocations, class.bytes));
    Ok(hash!(ruby, {
        allocations: ledger.allocations(),
        peak_live_bytes: ledger.peak_bytes(),
        timeline: ruby.ary_from_iter(samples),
        sizes: ruby.ary_from_iter(sizes),
        map: hash!(ruby, {
            segments: ruby.ary_from_iter(segments),
            omitted_segments: map.omitted_segments,
            omitted_bytes: map.omitted_bytes,
        }),
    }))
}
