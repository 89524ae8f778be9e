//! Finding data that has died without raising the gauge, also in a process that only sleeps.
//!
//! Only Ruby's own threads can collect, and only a signal wakes one from outside. A Ruby thread of the gem's own would
//! show in `Thread.list`, and hide deadlocks. So the idle thread sends itself a real-time signal, which Ruby traps.

use super::{allows_majors, collect_now, is_pacing};
use crate::ruby::process;
use crate::vm::{collect, signal, statistics};
use cumo_pool_core::base::sync::AtomicU64;
use cumo_pool_core::pacer::{Collection, SMALL_HEAP_CEILING};
use cumo_pool_core::runtime::Runtime;
use magnus::{Error, Ruby};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The time between two looks.
pub const INTERVAL: Duration = Duration::from_secs(10);

/// Looks take at most this part of the time, so a heap that needs over 0.6 s to collect gets fewer.
const TIME_DIVISOR: u32 = 16;

/// The objects that Ruby had ever made at the last look.
static OBJECTS_MADE: AtomicU64 = AtomicU64::new(0);

/// Ruby makes an Array to call a trap.
const OBJECTS_FOR_SIGNAL: u64 = 1;

/// The looks since the program last made an object.
static QUIET_LOOKS: AtomicU64 = AtomicU64::new(0);

/// How many calls of [`ask`] to pass over.
static SKIPS: AtomicU64 = AtomicU64::new(0);

/// Call it on the idle thread, once in each [`INTERVAL`]. As little as a small heap's garbage is not worth a look.
pub fn ask(runtime: &Runtime) {
    let is_due = SKIPS.fetch_update(Relaxed, Relaxed, |skips| skips.checked_sub(1)).is_err();
    if is_due && is_pacing() && runtime.gauge.level() > SMALL_HEAP_CEILING as i64 {
        signal::send();
    }
}

/// The signal's handler. A program that makes no object has hardly run. It may still have dropped something, so it
/// gets a collection each time that it has been quiet for twice as long.
pub(super) fn look(ruby: &Ruby) -> Result<(), Error> {
    let Some(runtime) = process::started().filter(|_| allows_majors() && !collect::is_disabled(ruby)) else {
        return Ok(());
    };
    let has_run = statistics::objects_made(ruby) > OBJECTS_MADE.load(Relaxed) + OBJECTS_FOR_SIGNAL;
    let quiet = if has_run { 0 } else { QUIET_LOOKS.load(Relaxed) + 1 };
    QUIET_LOOKS.store(quiet, Relaxed);
    if has_run || quiet > 1 && quiet.is_power_of_two() {
        let before = super::tally().time;
        collect_now(ruby, runtime, Collection::Major)?;
        SKIPS.store(((super::tally().time - before) * TIME_DIVISOR).div_duration_f64(INTERVAL) as u64, Relaxed);
    }
    OBJECTS_MADE.store(statistics::objects_made(ruby), Relaxed);
    Ok(())
}
