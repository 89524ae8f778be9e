//! One running profile.
//!
//! Ruby starts it, closes it, collects, and takes the result. Between the close and the result only
//! frees count: what they take away was garbage, and what is left is referenced.

use super::sites::{Marks, Sites};
use super::{Observers, census, convert, findings, next_id, take, with_observers};
use crate::ruby::{fill, hash, process};
use cumo_pool_core::allocator::Block;
use cumo_pool_core::observe::profile::{Allocation, Extent, Recording, SiteUse, Survival};
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::pool::Pool;
use magnus::prelude::*;
use magnus::{Error, RArray, RHash, RModule, RString, Ruby};
use crate::ruby::{function};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// More marks than a chart has pixels would only merge.
const MAX_MARKS: usize = 2048;

#[derive(Clone, Default)]
struct Collections {
    minor: u64,
    major: u64,
    time: Duration,
    /// Event, microseconds, and whether it was major, for every `2^thinnings`-th collection.
    marks: Vec<(u64, u64, bool)>,
    thinnings: u32,
}

/// The totals of the default pools.
#[derive(Clone, Default)]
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

#[derive(Clone)]
pub struct Profiler {
    pub recording: Recording,
    pub sites: Sites,
    pub survival: Survival,
    /// A full collection has run, and may still have finalizers to come.
    census_is_open: bool,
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
    fn new(ruby: &Ruby, marks: Marks) -> Self {
        Self {
            recording: Recording::default(),
            sites: Sites::new(marks),
            survival: Survival::default(),
            census_is_open: false,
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
        self.settle_census();
        let (site, stack) = self.sites.charge(ruby, requested);
        if block.address == 0 {
            return self.recording.ledger.count(requested, site);
        }
        // An address comes back unannounced when its memory went with a destroyed context.
        self.freeing(block.address, true);
        let extent = Extent { address: block.address, size: block.size };
        self.used += block.size;
        self.sample(0);
        let birth = self.survival.allocate(site, stack, requested, self.recording.timeline.latest().micros);
        self.recording.allocate(block.address, Allocation { block: extent, requested, site, stack, birth });
        if ruby.is_some() && self.survival.wants_census(site) {
            census::schedule();
        }
    }

    pub fn freeing(&mut self, address: u64, by_hand: bool) {
        let Some(allocation) = self.recording.free(address, by_hand, pools()) else { return };
        let Allocation { block, requested, site, stack, birth } = allocation;
        self.survival.free(site, stack, requested, birth, by_hand);
        self.sites.release(stack, requested);
        self.used -= block.size;
        if self.closed.is_none() {
            self.sample(block.size);
        }
    }

    pub fn collected(&mut self, collection: Collection, cost: Duration) {
        let major = collection == Collection::Major;
        self.census_is_open |= major;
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

    /// After a full collection that a profile asked for.
    pub fn open_census(&mut self, ruby: &Ruby) {
        self.look_at_collector(ruby);
        self.census_is_open = true;
    }

    /// Call it once the program has run again, by when Cumo's finalizers have too.
    #[inline]
    pub fn settle_census(&mut self) {
        if std::mem::take(&mut self.census_is_open) && self.closed.is_none() {
            self.survival.census();
            self.sites.census();
        }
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
        self.settle_census();
        self.survival.end();
        self.closed = Some((self.started.elapsed(), self.recording.ledger.sites()));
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
            lines: findings::lines(ruby, &self, &at_close, duration)?,
            frames: findings::frames(ruby, &self.sites),
            survival_micros: self.survival.sample_micros(duration.as_micros() as u64),
            collections: hash!(ruby, {
                minor: collections.minor,
                major: collections.major,
                seconds: collections.time.as_secs_f64(),
                marks: ruby.ary_from_iter(collections.marks.iter().copied()),
            }),
        }))
    }
}

fn start(ruby: &Ruby, own: RArray, libraries: RArray, project: RString) -> Result<u64, Error> {
    let (id, profiler) = (next_id(), Profiler::new(ruby, Marks::from_ruby(own, libraries, project)?));
    with_observers(|observers| observers.profilers.push((id, profiler)));
    Ok(id)
}

fn close(ruby: &Ruby, id: u64) {
    with_observers(|observers| {
        observers.profilers.iter_mut().filter(|(other, _)| *other == id).for_each(|(_, profiler)| profiler.close(ruby));
    });
}

/// Starts a profile that has seen all that `id` has, so that it can end while that one goes on.
fn copy(id: u64) -> u64 {
    let new_id = next_id();
    with_observers(|Observers { profilers, .. }| {
        let original = profilers.iter().find(|(other, _)| *other == id);
        profilers.extend(original.map(|(_, profiler)| (new_id, profiler.clone())));
    });
    new_id
}

fn remove(id: u64) -> Option<Profiler> {
    with_observers(|observers| take(&mut observers.profilers, id))
}

/// In a child that was forked inside the block, the profile is empty.
fn result(ruby: &Ruby, id: u64) -> Result<RHash, Error> {
    remove(id).unwrap_or_else(|| Profiler::new(ruby, Marks::default())).into_result(ruby)
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("profile_start", function!(start, 3))?;
    native.define_singleton_method("profile_copy", function!(copy, 1))?;
    native.define_singleton_method("profile_close", function!(close, 1))?;
    native.define_singleton_method("profile_result", function!(result, 1))?;
    native.define_singleton_method("profile_discard", function!(|id: u64| drop(remove(id)), 1))
}
