//! One running profile.
//!
//! Ruby starts it, closes it, collects, and takes the result. Between the close and the result only
//! frees count: what they take away was garbage, and what is left is referenced.

use super::sites::Sites;
use super::{convert, next_id, with_observers};
use crate::ruby::{fill, hash, process};
use cumo_pool_core::allocator::Block;
use cumo_pool_core::base::size::Human;
use cumo_pool_core::observe::profile::{Allocation, Extent, Recording, SiteUse};
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::pool::Pool;
use magnus::prelude::*;
use magnus::{Error, RArray, RHash, RModule, RString, Ruby, function};
use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many lines an out-of-memory message names.
const TOP_LINES: usize = 5;

/// More marks than a chart has pixels would only merge.
const MAX_MARKS: usize = 2048;

#[derive(Default)]
struct Collections {
    minor: u64,
    major: u64,
    time: Duration,
    /// Event, microseconds, and whether it was major, for every `2^thinnings`-th collection.
    marks: Vec<(u64, u64, bool)>,
    thinnings: u32,
}

/// The totals of the default pools.
#[derive(Default)]
struct Totals {
    used: u64,
    reserved: u64,
    driver_allocations: u64,
}

impl Totals {
    fn now() -> Self {
        pools().iter().map(|pool| pool.stats()).fold(Self::default(), |sum, stats| Self {
            used: sum.used + stats.used_bytes,
            reserved: sum.reserved + stats.reserved_bytes,
            driver_allocations: sum.driver_allocations + stats.driver_allocations,
        })
    }
}

fn pools() -> &'static [Arc<Pool>] {
    process::started().map_or(&[], |runtime| runtime.defaults.pools())
}

pub struct Profiler {
    recording: Recording,
    sites: Sites,
    collections: Collections,
    started: Instant,
    before: Totals,
    /// Of the blocks recorded here. With the pool off, or another allocator, the pools show less.
    used: u64,
    gc_count: usize,
    /// The length of the run, and the sites as it ended.
    closed: Option<(Duration, Vec<SiteUse>)>,
}

impl Profiler {
    fn new(ruby: &Ruby, library_marks: Vec<Vec<u8>>) -> Self {
        Self {
            recording: Recording::default(),
            sites: Sites::new(library_marks),
            collections: Collections::default(),
            started: Instant::now(),
            before: Totals::now(),
            used: 0,
            gc_count: ruby.gc_count(),
            closed: None,
        }
    }

    pub fn allocated(&mut self, ruby: Option<&Ruby>, requested: u64, block: &Block) {
        if self.closed.is_some() {
            return;
        }
        if let Some(ruby) = ruby {
            self.look_at_collector(ruby);
        }
        let site = self.sites.current(ruby);
        if block.address == 0 {
            return self.recording.ledger.count(requested, site);
        }
        // An address comes back unannounced when its memory went with a destroyed context.
        self.freeing(block.address, true);
        let extent = Extent { address: block.address, size: block.size };
        self.recording.allocate(block.address, Allocation { block: extent, requested, site });
        self.used += block.size;
        self.sample(0);
    }

    pub fn freeing(&mut self, address: u64, by_hand: bool) {
        let Some(Allocation { block, .. }) = self.recording.free(address, by_hand, pools()) else { return };
        self.used -= block.size;
        if self.closed.is_none() {
            self.sample(block.size);
        }
    }

    pub fn collected(&mut self, collection: Collection, cost: Duration) {
        let major = collection == Collection::Major;
        let mark = (self.recording.timeline.latest().event, self.micros(), major);
        let Collections { minor: minors, major: majors, time, marks, thinnings } = &mut self.collections;
        if (*minors + *majors).trailing_zeros() >= *thinnings {
            marks.push(mark);
        }
        if marks.len() == MAX_MARKS {
            *marks = marks.iter().step_by(2).copied().collect();
            *thinnings += 1;
        }
        *(if major { majors } else { minors }) += 1;
        *time += cost;
    }

    /// The end of an out-of-memory message. A full collection has just run, so these are referenced.
    pub fn top_lines(&self) -> String {
        let mut sites: Vec<_> = self.recording.ledger.sites().into_iter().enumerate().collect();
        sites.retain(|(_, usage)| usage.live_bytes > 0);
        sites.sort_by_key(|(_, usage)| Reverse(usage.live_bytes));
        let mut text = String::from(if sites.is_empty() { "" } else { "\nStill referenced, by line:" });
        for (site, SiteUse { live_bytes, live_blocks, .. }) in sites.into_iter().take(TOP_LINES) {
            let site = self.sites.get(site);
            let plural = if live_blocks == 1 { "" } else { "s" };
            _ = write!(text, "\n  {} in {live_blocks} block{plural} from ", Human(live_bytes));
            _ = match &site.path {
                Some(path) => write!(text, "{}:{}", String::from_utf8_lossy(path), site.line),
                None => write!(text, "outside Ruby code"),
            };
        }
        text
    }

    fn micros(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }

    /// `leaving` bytes are about to go back to their pool.
    fn sample(&mut self, leaving: u64) {
        let totals = Totals::now();
        let used = totals.used.saturating_sub(leaving).max(self.used);
        self.recording.timeline.record(self.micros(), used, totals.reserved.max(used));
    }

    fn look_at_collector(&mut self, ruby: &Ruby) {
        let before = std::mem::replace(&mut self.gc_count, ruby.gc_count());
        self.recording.ledger.look_at_collector(self.gc_count != before);
    }

    fn close(&mut self, ruby: &Ruby) {
        self.look_at_collector(ruby);
        self.closed = Some((self.started.elapsed(), self.recording.ledger.sites()));
    }

    fn lines(&self, ruby: &Ruby, at_close: &[SiteUse]) -> Result<RArray, Error> {
        let text = |bytes: &[u8]| ruby.enc_str_new(bytes, ruby.utf8_encoding());
        let sites = self.recording.ledger.sites().into_iter().zip(at_close).enumerate();
        ruby.ary_try_from_iter(sites.filter(|(_, (usage, _))| usage.allocations > 0).map(
            |(index, (usage, at_close))| {
                let site = self.sites.get(index);
                Ok(hash!(ruby, {
                    site: index,
                    path: site.path.as_deref().map(text),
                    lineno: site.line,
                    label: text(&site.label),
                    allocations: usage.allocations,
                    bytes: usage.bytes,
                    peak_bytes: usage.peak_bytes,
                    peak_garbage_bytes: usage.peak_garbage_bytes,
                    referenced_blocks: usage.live_blocks,
                    referenced_bytes: usage.live_bytes,
                    garbage_bytes: at_close.live_bytes - usage.live_bytes,
                }))
            },
        ))
    }

    fn into_result(mut self, ruby: &Ruby) -> Result<RHash, Error> {
        self.look_at_collector(ruby);
        let (duration, at_close) = self.closed.take().unwrap_or_default();
        let map = self.recording.map(pools());
        let collections = &self.collections;
        Ok(fill!(ruby, convert::recording(ruby, &self.recording, &map)?, {
            seconds: duration.as_secs_f64(),
            start: (self.before.used, self.before.reserved),
            peak_reserved_bytes: self.recording.timeline.samples().iter().map(|sample| sample.reserved).max().unwrap_or(0),
            driver_allocations: Totals::now().driver_allocations - self.before.driver_allocations,
            lines: self.lines(ruby, &at_close)?,
            collections: hash!(ruby, {
                minor: collections.minor,
                major: collections.major,
                seconds: collections.time.as_secs_f64(),
                marks: ruby.ary_from_iter(collections.marks.iter().copied()),
            }),
        }))
    }
}

fn start(ruby: &Ruby, library_marks: RArray) -> Result<u64, Error> {
    // SAFETY: no Ruby code runs while a string's bytes are copied.
    let copy = |mark| RString::try_convert(mark).map(|mark| unsafe { mark.as_slice() }.to_vec());
    let (id, profiler) =
        (next_id(), Profiler::new(ruby, library_marks.into_iter().map(copy).collect::<Result<_, _>>()?));
    with_observers(|observers| observers.profilers.push((id, profiler)));
    Ok(id)
}

fn close(ruby: &Ruby, id: u64) {
    with_observers(|observers| {
        observers.profilers.iter_mut().filter(|(other, _)| *other == id).for_each(|(_, profiler)| profiler.close(ruby));
    });
}

fn take(id: u64) -> Option<Profiler> {
    with_observers(|observers| {
        let index = observers.profilers.iter().position(|(other, _)| *other == id)?;
        Some(observers.profilers.remove(index).1)
    })
}

/// In a child that was forked inside the block, the profile is empty.
fn result(ruby: &Ruby, id: u64) -> Result<RHash, Error> {
    take(id).unwrap_or_else(|| Profiler::new(ruby, Vec::new())).into_result(ruby)
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("profile_start", function!(start, 1))?;
    native.define_singleton_method("profile_close", function!(close, 1))?;
    native.define_singleton_method("profile_result", function!(result, 1))?;
    native.define_singleton_method("profile_discard", function!(|id: u64| drop(take(id)), 1))
}
