//! Where the profiler, the tracer and the out-of-memory handlers hear of what happens.
//!
//! While nothing is watching, an allocation and a free each cost one relaxed load.
//! Lock order: the observers, then a pool's locks. Nothing under the lock allocates a Ruby object.

mod convert;
mod inspect;
mod profiler;
mod replay;
mod sites;
mod tracer;

use cumo_pool_core::fork::PerProcess;
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::sync::Mutex;
use cumo_pool_core::{Block, Kind, OutOfMemory, Request};
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby};
use profiler::Profiler;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tracer::Tracer;

static WATCHING: AtomicBool = AtomicBool::new(false);
static OBSERVERS: PerProcess<Mutex<Observers>> = PerProcess::new();

/// Each comes with the id by which Ruby knows it.
struct Observers {
    profilers: Vec<(u64, Profiler)>,
    tracers: Vec<(u64, Tracer)>,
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
        Mutex::new(Observers { profilers: Vec::new(), tracers })
    };
    let mut observers = OBSERVERS.get_or_init(fresh).lock();
    let result = work(&mut observers);
    WATCHING.store(!observers.profilers.is_empty() || !observers.tracers.is_empty(), Relaxed);
    result
}

impl Observers {
    fn each_profiler(&mut self, mut work: impl FnMut(&mut Profiler)) {
        self.profilers.iter_mut().for_each(|(_, profiler)| work(profiler));
    }

    /// Drops the tracers for which `work` fails, with a warning.
    fn each_tracer(&mut self, mut work: impl FnMut(&mut Tracer) -> std::io::Result<()>) {
        self.tracers.retain_mut(|(_, tracer)| work(tracer).map_err(|error| tracer.warn_stopped(&error)).is_ok());
    }
}

/// After an allocation, with no lock held. `ruby` is there if this thread has the GVL.
/// The block may be null. `from_default` tells the default pool, on or off, from a chosen allocator.
#[inline]
pub fn allocated(ruby: Option<&Ruby>, request: &Request, block: &Block, from_default: bool) {
    if WATCHING.load(Relaxed) {
        record_allocation(ruby, request, block, from_default);
    }
}

#[cold]
fn record_allocation(ruby: Option<&Ruby>, request: &Request, block: &Block, from_default: bool) {
    with_observers(|observers| {
        observers.each_profiler(|profiler| profiler.allocated(ruby, request.size, block));
        // A trace answers whether a program fits a card, so memory that was put on the host is left out.
        if from_default || matches!(block.kind, Kind::Managed | Kind::Device) {
            observers.each_tracer(|tracer| tracer.allocated(request, block.address));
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
        observers.each_tracer(|tracer| tracer.freeing(address));
    });
}

/// After a collection that the pool asked for.
pub fn collected(collection: Collection, cost: Duration) {
    if WATCHING.load(Relaxed) {
        with_observers(|observers| observers.each_profiler(|profiler| profiler.collected(collection, cost)));
    }
}

/// Returns whether a handler ran, which earns the request one more try.
pub fn call_out_of_memory_handlers(ruby: &Ruby, details: &OutOfMemory) -> Result<bool, Error> {
    let gem: RModule = ruby.class_object().const_get("CumoPool")?;
    gem.const_get::<_, magnus::RClass>("OutOfMemoryHandlers")?.funcall("call", (details.requested,))
}

/// Just before the error is raised.
pub fn failed(details: &OutOfMemory) {
    if WATCHING.load(Relaxed) {
        with_observers(|observers| observers.each_tracer(|tracer| tracer.failed(details.requested)));
    }
}

pub fn out_of_memory_message(details: &OutOfMemory) -> String {
    // The oldest profile has seen the most.
    let lines = with_observers(|observers| observers.profilers.first().map(|(_, profiler)| profiler.top_lines()));
    format!("{details}{}", lines.unwrap_or_default())
}

pub fn init(_ruby: &Ruby, native: RModule) -> Result<(), Error> {
    inspect::init(native)?;
    profiler::init(native)?;
    replay::init(native)?;
    tracer::init(native)
}
