//! One running profile, and the full collections by which it tells what is kept from garbage.

use super::sites::{CallStacks, Marks};
use super::{add, findings, with_observers};
use crate::ruby::{function, process, system};
use crate::vm::collect;
use crate::vm::job::job;
use cumo_pool_core::base::size::round;
use cumo_pool_core::observe::profile::{Recording, Trends};
use cumo_pool_core::pool::{Pool, Stats};
use magnus::prelude::*;
use magnus::{Error, RHash, RModule, Ruby};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A collection is not marked on the chart if it follows the last mark by less than this part of the run so far.
const MARK_DIVISOR: u64 = 256;

#[derive(Clone, Default)]
pub struct Profiler {
    pub recording: Recording,
    pub sites: CallStacks,
    pub growth: Trends,
    /// The pool's minor and major collections, their time, and the event, microseconds and kind of some.
    pub collections: [u64; 2],
    pub collection_time: Duration,
    pub marks: Vec<(u64, u64, bool)>,
    /// The [`totals`] at the start.
    pub before: (u64, u64, u64),
    started: Option<Instant>,
    gc_count: usize,
    /// A full collection has run. Cumo's finalizers will have too, once the program has gone on.
    has_open_census: bool,
    /// The report of a whole process looks for holders after each census.
    wants_holders: bool,
}

fn pools() -> &'static [Arc<Pool>] {
    process::started().map_or(&[], |runtime| runtime.defaults.pools())
}

/// The used bytes, the reserved bytes and the driver's allocations of the default pools.
pub fn totals() -> (u64, u64, u64) {
    let add = |(used, reserved, calls), it: Stats| {
        (used + it.used_bytes, reserved + it.reserved_bytes, calls + it.driver_allocations)
    };
    pools().iter().map(|pool| pool.stats()).fold((0, 0, 0), add)
}

impl Profiler {
    pub fn allocated(&mut self, ruby: Option<&Ruby>, requested: u64, address: u64) {
        self.catch_up(ruby);
        let stack = self.sites.current_stack(ruby);
        if address == 0 {
            return self.recording.ledger.count(requested, stack);
        }
        // An address comes back unannounced when its memory went with a destroyed context.
        self.freeing(address, true);
        self.recording.ledger.allocate(address, address, requested, stack);
        self.sample(0);
        let (line, micros) = (self.sites.stacks[stack as usize].0, self.recording.timeline.latest.micros);
        if self.growth.allocate(&self.recording.ledger, line, stack, requested, micros) && ruby.is_some() {
            CENSUS.schedule();
        }
    }

    pub fn freeing(&mut self, address: u64, by_hand: bool) {
        if let Some(block) = self.recording.free(address, by_hand, pools()) {
            self.sample(round(block.requested));
        }
    }

    pub fn collected(&mut self, is_major: bool, cost: Duration) {
        let now = self.micros();
        self.collections[usize::from(is_major)] += 1;
        self.collection_time += cost;
        if self.marks.last().is_none_or(|&(_, then, _)| now - then > now / MARK_DIVISOR) {
            self.marks.push((self.recording.timeline.latest.event, now, is_major));
        }
    }

    pub fn micros(&self) -> u64 {
        self.started.map_or(0, |started| started.elapsed().as_micros() as u64)
    }

    /// `leaving` bytes are about to go back to their pool. With the pool off, the pools show less than is recorded.
    fn sample(&mut self, leaving: u64) {
        let (used, reserved, _) = totals();
        let used = used.saturating_sub(leaving).max(self.recording.ledger.used_bytes);
        self.recording.timeline.record(self.micros(), used, reserved.max(used));
    }

    /// Takes in the collections since the last call.
    fn catch_up(&mut self, ruby: Option<&Ruby>) {
        if let Some(count) = ruby.map(Ruby::gc_count) {
            self.recording.ledger.look_at_collector(std::mem::replace(&mut self.gc_count, count) != count);
        }
        if std::mem::take(&mut self.has_open_census) {
            self.growth.census(&self.recording.ledger, self.micros(), true);
        }
    }
}

// A collection is not safe inside the allocator, so it runs as a postponed job.
job! { static CENSUS = collect_for_census; }

fn collect_for_census(ruby: &Ruby) {
    if collect::is_disabled(ruby) || collect::full_without_interrupts(ruby).is_err() {
        return;
    }
    let mut wants_holders = false;
    with_observers(|observers| {
        for profiler in observers.profilers.values_mut() {
            profiler.catch_up(Some(ruby));
            profiler.has_open_census = true;
            wants_holders |= profiler.wants_holders;
        }
    });
    if wants_holders {
        system::tell_holder_watch(ruby);
    }
}

fn start(ruby: &Ruby, marks: Marks, wants_holders: bool) -> u64 {
    let (sites, started, gc_count) = (CallStacks::new(marks), Some(Instant::now()), ruby.gc_count());
    let profiler = Profiler { sites, before: totals(), started, gc_count, wants_holders, ..Profiler::default() };
    add(|observers| &mut observers.profilers, profiler)
}

/// In a child that was forked inside the block, the profile is empty.
fn read<T: Default>(ruby: &Ruby, id: u64, figures: impl FnOnce(&Profiler) -> T) -> T {
    with_observers(|observers| {
        let profiler = observers.profilers.get_mut(&id)?;
        profiler.catch_up(Some(ruby));
        profiler.recording.leave_peak(pools());
        Some(figures(profiler))
    })
    .unwrap_or_default()
}

/// The length of the run, and each stack's live bytes. Ruby asks before the collection that ends a profile.
fn held(ruby: &Ruby, id: u64) -> (u64, Vec<u64>) {
    read(ruby, id, |it| (it.micros(), it.recording.ledger.stacks.iter().map(|stack| stack.live_bytes).collect()))
}

/// Works on a copy, as making Ruby objects under the lock could start a collection. The profile goes on.
fn result(ruby: &Ruby, id: u64, micros: u64) -> Result<RHash, Error> {
    let mut profiler = read(ruby, id, Profiler::clone);
    profiler.growth.census(&profiler.recording.ledger, micros, false);
    findings::profile(ruby, &profiler)
}

pub fn init(native: RModule) -> Result<(), Error> {
    CENSUS.register();
    native.define_singleton_method("profile_start", function!(start, 2))?;
    native.define_singleton_method("profile_held", function!(held, 1))?;
    native.define_singleton_method("profile_result", function!(result, 2))
}
