//! A recording as plain Ruby data, in the shape that the report's page reads.

use cumo_pool_core::profile::{Recording, SegmentMap, Span};
use magnus::{Error, RHash, Ruby};

/// Stores each value in `hash` under its name as a Symbol, and gives the hash.
macro_rules! fill {
    ($ruby:expr, $hash:expr, { $($key:ident: $value:expr),* $(,)? }) => {{
        let hash: magnus::RHash = $hash;
        $(hash.aset($ruby.sym_new(stringify!($key)), $value)?;)*
        hash
    }};
}

macro_rules! hash {
    ($ruby:expr, $pairs:tt) => {
        $crate::observe::convert::fill!($ruby, $ruby.hash_new(), $pairs)
    };
}

pub(super) use {fill, hash};

pub fn recording(ruby: &Ruby, recording: &Recording, map: &SegmentMap) -> Result<RHash, Error> {
    let Recording { ledger, timeline, .. } = recording;
    let span = |span: &Span| (span.offset, span.size, span.used, span.blocks, span.site, span.garbage);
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
