//! What was recorded, as plain Ruby data and as the end of an error's message.

use super::printable;
use super::profiler::{Profiler, totals};
use super::sites::Frame;
use crate::ruby::{fill, hash};
use cumo_pool_core::base::size::Human;
use cumo_pool_core::observe::profile::{Line, Recording, Trend};
use magnus::{Error, RHash, Ruby};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// How many lines an out-of-memory message names.
const TOP_LINES: usize = 5;

/// This keeps the worst map of segments under 3 MB of JSON.
const DRAWN_SEGMENTS: usize = 256;

/// A full collection has just run, so the live blocks are referenced. Nothing if there are none.
pub fn top_lines(profiler: &Profiler) -> Option<String> {
    let (ledger, mut growth, mut held) = (&profiler.recording.ledger, profiler.growth.clone(), BTreeMap::new());
    growth.census(ledger, profiler.micros(), false);
    for (usage, (line, _)) in ledger.stacks.iter().zip(&profiler.sites.stacks).filter(|it| it.0.live_blocks > 0) {
        let is_growing = growth.lines[*line as usize].trend == Trend::Growing;
        let (_, bytes, blocks) = held.entry(*line as usize).or_insert((is_growing, 0, 0));
        (*bytes, *blocks) = (*bytes + usage.live_bytes, *blocks + usage.live_blocks);
    }
    let mut lines = Vec::from_iter(held);
    lines.sort_by_key(|&(_, figures)| Reverse(figures));
    let describe = |&(number, (is_growing, bytes, blocks)): &(usize, _)| {
        let Frame { path, line, .. } = &profiler.sites.frames[number];
        let place = if number == 0 { "outside Ruby code".into() } else { format!("{}:{line}", printable(path)) };
        let (plural, trend) = (if blocks == 1 { "" } else { "s" }, if is_growing { ", and growing" } else { "" });
        format!("\n  {} in {blocks} block{plural} from {place}{trend}", Human(bytes))
    };
    let text: String = lines.iter().take(TOP_LINES).map(describe).collect();
    (!text.is_empty()).then(|| format!("\nStill referenced, by line:{text}"))
}

/// What the page draws of a run and of a replay alike.
pub fn recording(ruby: &Ruby, recording: &Recording) -> Result<RHash, Error> {
    let (samples, (segments, spans)) = (recording.timeline.samples(), recording.map(DRAWN_SEGMENTS));
    Ok(hash!(ruby, {
        allocations: recording.ledger.allocations,
        peak_live_bytes: recording.ledger.peak_bytes,
        peak_reserved_bytes: samples.iter().map(|it| it.reserved).max().unwrap_or(0),
        timeline: ruby.ary_from_iter(samples.iter().map(|it| (it.event, it.micros, it.used, it.reserved))),
        sizes: recording.ledger.sizes.clone(),
        map: hash!(ruby, {
            omitted_segments: segments.len() - spans.len(),
            omitted_bytes: segments[spans.len()..].iter().sum::<u64>(),
            segments: ruby.ary_from_iter(segments.iter().copied().zip(spans)),
        }),
    }))
}

/// `Profile` in Ruby sums the stacks to lines. A line is known by the number of its frame.
pub fn profile(ruby: &Ruby, profiler: &Profiler) -> Result<RHash, Error> {
    let (Profiler { sites, growth, before, .. }, ledger) = (profiler, &profiler.recording.ledger);
    let mut at_peak = vec![(0, 0); ledger.stacks.len()];
    for block in ledger.at_peak() {
        at_peak[block.stack as usize].0 += block.requested;
        at_peak[block.stack as usize].1 += if block.is_garbage { block.requested } else { 0 };
    }
    let stacks = sites.stacks.iter().zip(&ledger.stacks).zip(at_peak).zip(&growth.most_kept);
    let text = |bytes: &[u8]| ruby.enc_str_new(bytes, ruby.utf8_encoding());
    let line = |it: &Line| (it.trend as u8, it.bytes_per_second, it.kept.clone(), it.projected_bytes, it.sizes.clone());
    let frames = sites.frames.iter().map(|it| (text(&it.path), it.line, text(&it.label), it.author as u8));
    Ok(fill!(ruby, recording(ruby, &profiler.recording)?, {
        start: (before.0, before.1),
        driver_allocations: totals().2 - before.2,
        collections: hash!(ruby, {
            minor: profiler.collections[0],
            major: profiler.collections[1],
            seconds: profiler.collection_time.as_secs_f64(),
            marks: profiler.marks.clone(),
        }),
        frames: ruby.ary_from_iter(frames),
        stacks: ruby.ary_from_iter(stacks.map(|((((line, frames), it), (peak, garbage)), &kept)| {
            (*line, frames.clone(), it.allocations, it.bytes, it.live_blocks, it.live_bytes, peak, garbage, kept)
        })),
        lines: ruby.ary_from_iter(growth.lines.iter().map(line)),
        census_micros: growth.census_micros.clone(),
    }))
}
