//! Recording allocations and frees for profiles, traces and measurements.
//!
//! While nothing is watching, an allocation and a free each cost one relaxed load.
//! Lock order: the observers, then a pool's locks. Nothing under the lock allocates a Ruby object.

mod census;
pub mod convert;
mod findings;
mod measure;
mod profiler;
mod sites;
mod tracer;

use cumo_pool_core::allocator::Block;
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::base::{Cause, OutOfMemory};
use cumo_pool_core::pacer::Collection;
use magnus::{Error, RModule, Ruby};
use measure::Measure;
use profiler::Profiler;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tracer::Tracer;

const HOW_TO_FIND_THE_LINE: &str = "\nTo find the line that allocated it, run again with \
    CUMO_MEMORY_POOL_REPORT=memory.html. CumoPool.holders names the variables that hold it.";

static WATCHING: AtomicBool = AtomicBool::new(false);
static OBSERVERS: PerProcess<Mutex<Observers>> = PerProcess::empty();

/// Each comes with the id by which Ruby knows it.
struct Observers {
    profilers: Vec<(u64, Profiler)>,
    tracers: Vec<(u64, Tracer)>,
    measures: Vec<(u64, Measure)>,
}

#[inline]
pub fn is_watching() -> bool {
    WATCHING.load(Relaxed)
}

/// Never reused, so an id from before a fork finds nothing in the child.
fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// A forked child starts afresh, but for the trace that the environment asked for.
fn with_observers<T>(work: impl FnOnce(&mut Observers) -> T) -> T {
    let fresh = || {
        let tracers = Tracer::for_child().map(|tracer| (next_id(), tracer)).into_iter().collect();
        Mutex::new(Observers { profilers: Vec::new(), tracers, measures: Vec::new() })
    };
    let mut observers = OBSERVERS.get_or_init(fresh).lock();
    let result = work(&mut observers);
    WATCHING.store(observers.profilers.len() + observers.tracers.len() + observers.measures.len() > 0, Relaxed);
    result
}

fn take<T>(observers: &mut Vec<(u64, T)>, id: u64) -> Option<T> {
    let index = observers.iter().position(|(other, _)| *other == id)?;
    Some(observers.remove(index).1)
}

impl Observers {
    fn each_profiler(&mut self, mut work: impl FnMut(&mut Profiler)) {
        self.profilers.iter_mut().for_each(|(_, profiler)| work(profiler));
    }

    fn each_measure(&mut self, mut work: impl FnMut(&mut Measure)) {
        self.measures.iter_mut().for_each(|(_, measure)| work(measure));
    }

    /// Drops the tracers for which `work` fails, with a warning.
    fn each_tracer(&mut self, mut work: impl FnMut(&mut Tracer) -> std::io::Result<()>) {
        self.tracers.retain_mut(|(_, tracer)| work(tracer).map_err(|error| tracer.warn_stopped(&error)).is_ok());
    }
}

/// After an allocation, with no lock held. `ruby` gives Ruby if this thread has the GVL.
/// The block may be null. `from_default` tells the default pool, on or off, from a chosen allocator.
#[inline]
pub fn allocated(ruby: impl FnOnce() -> Option<Ruby>, requested: u64, block: &Block, from_default: bool) {
    if WATCHING.load(Relaxed) {
        record_allocation(ruby().as_ref(), requested, block, from_default);
    }
}

#[cold]
fn record_allocation(ruby: Option<&Ruby>, requested: u64, block: &Block, from_default: bool) {
    with_observers(|observers| {
        observers.each_profiler(|profiler| profiler.allocated(ruby, requested, block));
        if let Some(ruby) = ruby {
            observers.each_measure(|measure| measure.allocated(ruby, requested, block));
        }
        // A trace answers whether a program fits a card, so memory that was put on the host is left out.
        if from_default || block.kind.is_on_card() {
            observers.each_tracer(|tracer| tracer.allocated(requested, block));
        }
    });
}

/// Before a block becomes reusable, with no pool lock held. It may run in the GC, on a
/// native thread, or after Ruby is gone, and the address may never have been announced.
#[inline]
pub fn freeing(address: u64) {
    if WATCHING.load(Relaxed) {
        record_free(address, false);
    }
}

/// As [`freeing`], where it is known that the program asked for the free and the GC did not.
#[inline]
pub fn freeing_by_hand(address: u64) {
    if WATCHING.load(Relaxed) {
        record_free(address, true);
    }
}

#[cold]
fn record_free(address: u64, by_hand: bool) {
    with_observers(|observers| {
        observers.each_profiler(|profiler| profiler.freeing(address, by_hand));
        observers.each_measure(|measure| measure.freeing(address));
        observers.each_tracer(|tracer| tracer.freeing(address));
    });
}

/// After a collection that the pool asked for.
pub fn collected(collection: Collection, cost: Duration) {
    if WATCHING.load(Relaxed) {
        with_observers(|observers| observers.each_profiler(|profiler| profiler.collected(collection, cost)));
    }
}

/// Just before the error is raised.
pub fn failed(details: &OutOfMemory) {
    if WATCHING.load(Relaxed) {
        with_observers(|observers| {
            observers.each_profiler(Profiler::settle_census);
            observers.each_tracer(|tracer| tracer.failed(details.requested));
        });
    }
}

pub fn out_of_memory_message(details: &OutOfMemory) -> String {
    // The oldest profile has seen the most.
    let lines = with_observers(|observers| findings::top_lines(&observers.profilers.first()?.1));
    let advice = match details.cause() {
        Cause::LiveData | Cause::Fragmentation => HOW_TO_FIND_THE_LINE,
        _ => "",
    };
    format!("{details}{}", lines.as_deref().unwrap_or(advice))
}

pub fn init(native: RModule) -> Result<(), Error> {
    census::register();
    measure::init(native)?;
    profiler::init(native)?;
    tracer::init(native)
}
