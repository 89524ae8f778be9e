//! Recording allocations and frees for profiles, traces and measurements.
//!
//! While nothing is watching, an allocation and a free each cost one relaxed load.
//! Lock order: the observers, then a pool's locks. Nothing under the lock allocates a Ruby object.

pub mod findings;
mod measure;
mod profiler;
mod sites;
mod tracer;

use crate::ruby::function;
use cumo_pool_core::allocator::Block;
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::base::{Cause, OutOfMemory};
use cumo_pool_core::pacer::Collection;
use magnus::prelude::*;
use magnus::{Error, RModule, Ruby};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const HOW_TO_FIND_THE_LINE: &str = "\nTo find the line that allocated it, run again with \
    CUMO_MEMORY_POOL_REPORT=memory.html. CumoPool.holders names the variables that hold it.";

static WATCHING: AtomicBool = AtomicBool::new(false);
static OBSERVERS: PerProcess<Mutex<Observers>> = PerProcess::empty();

/// By the ids that Ruby knows them by, and so oldest first. A forked child starts with none.
#[derive(Default)]
struct Observers {
    profilers: BTreeMap<u64, profiler::Profiler>,
    tracers: BTreeMap<u64, tracer::Tracer>,
    measures: BTreeMap<u64, measure::Measure>,
}

#[inline]
pub fn is_watching() -> bool {
    WATCHING.load(Relaxed)
}

#[cold]
fn with_observers<T>(work: impl FnOnce(&mut Observers) -> T) -> T {
    let mut observers = OBSERVERS.get_or_init(Mutex::default).lock();
    let result = work(&mut observers);
    WATCHING.store(observers.profilers.len() + observers.tracers.len() + observers.measures.len() > 0, Relaxed);
    result
}

/// Ids are never reused, so one from before a fork finds nothing in the child.
fn add<T>(list: fn(&mut Observers) -> &mut BTreeMap<u64, T>, observer: T) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let id = NEXT.fetch_add(1, Relaxed);
    with_observers(|observers| list(observers).insert(id, observer));
    id
}

fn stop(id: u64) {
    with_observers(|it| drop((it.profilers.remove(&id), it.tracers.remove(&id), it.measures.remove(&id))));
}

#[inline]
fn if_watching(work: impl FnOnce(&mut Observers)) {
    if is_watching() {
        with_observers(work);
    }
}

/// After an allocation, with no lock held. `ruby` gives Ruby if this thread has the GVL.
/// The block may be null. `from_default` tells the default pool, on or off, from a chosen allocator.
#[inline]
pub fn allocated(ruby: impl FnOnce() -> Option<Ruby>, requested: u64, block: &Block, from_default: bool) {
    if_watching(|observers| {
        let ruby = ruby();
        observers.profilers.values_mut().for_each(|it| it.allocated(ruby.as_ref(), requested, block.address));
        observers.measures.values_mut().for_each(|it| it.allocated(ruby.as_ref(), requested, block.address));
        // A trace answers whether a program fits a card, so memory that was put on the host is left out.
        observers.tracers.retain(|_, it| !(from_default || block.kind.is_on_card()) || it.allocated(requested, block));
    });
}

/// Before a block becomes reusable, with no pool lock held. It may run in the GC, on a
/// native thread, or after Ruby is gone, and the address may never have been announced.
#[inline]
pub fn freeing(address: u64) {
    if_watching(|observers| record_free(observers, address, false));
}

/// As [`freeing`], where it is known that the program asked for the free and the GC did not.
#[inline]
pub fn freeing_by_hand(address: u64) {
    if_watching(|observers| record_free(observers, address, true));
}

fn record_free(observers: &mut Observers, address: u64, by_hand: bool) {
    observers.profilers.values_mut().for_each(|it| it.freeing(address, by_hand));
    observers.measures.values_mut().for_each(|it| it.freeing(address));
    observers.tracers.retain(|_, it| it.freeing(address));
}

/// After a collection that the pool asked for.
pub fn collected(collection: Collection, cost: Duration) {
    if_watching(|all| all.profilers.values_mut().for_each(|it| it.collected(collection == Collection::Major, cost)));
}

/// Just before the error is raised.
pub fn failed(details: &OutOfMemory) {
    if_watching(|observers| observers.tracers.retain(|_, it| it.failed(details.requested)));
}

pub fn out_of_memory_message(details: &OutOfMemory) -> String {
    // The oldest profile has seen the most.
    let lines = with_observers(|observers| findings::top_lines(observers.profilers.values().next()?));
    let has_holder = matches!(details.cause(), Cause::LiveData | Cause::Fragmentation);
    format!("{details}{}", lines.as_deref().unwrap_or(if has_holder { HOW_TO_FIND_THE_LINE } else { "" }))
}

/// A file's name, with what a terminal would act on escaped.
pub fn printable(name: &[u8]) -> String {
    let escape = |it: char| if it.is_control() { it.escape_default().to_string() } else { it.into() };
    String::from_utf8_lossy(name).chars().map(escape).collect()
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("stop_observing", function!(stop, 1))?;
    measure::init(native)?;
    profiler::init(native)?;
    tracer::init(native)
}
