//! Collecting while the host would only wait for the card.
//!
//! A wait is expected to take as long as the last one from the same line did.

use super::{is_pacing, read, timed, with_state};
use crate::ruby::process;
use crate::vm::{self, collect, frames};
use cumo_pool_core::pacer::{Collection, LEAST};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Cumo's method, its caller, and the two beyond, in case the line is in a helper.
const FRAMES: usize = 4;

/// In nanoseconds. A first wait is taken to be long. Lines that share a slot only spoil a guess.
static LAST_WAITS: [AtomicU64; 64] = [const { AtomicU64::new(u64::MAX) }; 64];

/// Runs `wait`, after a collection if that is hidden by it. Cumo's finalizers are deferred, so no array loses its
/// memory before the next check for interrupts, which could follow a collection without the gem too.
#[inline]
pub fn while_waiting<T>(wait: impl FnOnce() -> T) -> T {
    let runtime = process::started().filter(|runtime| runtime.gauge.risen() >= LEAST && is_pacing());
    let Some((runtime, ruby)) = runtime.and_then(|runtime| Some((runtime, vm::ruby_if_usable()?))) else {
        return wait();
    };
    let (line, began) = (frames::fingerprint::<FRAMES>(&ruby).0, Instant::now());
    let last_wait = &LAST_WAITS[line as usize % LAST_WAITS.len()];
    let expected = Duration::from_nanos(last_wait.load(Relaxed));
    _ = catch_unwind(AssertUnwindSafe(|| {
        let is_free = with_state(|state| state.pacer.is_worth_hiding(runtime.gauge.risen(), expected));
        if is_free && !vm::has_ractors() && !collect::is_disabled(&ruby) {
            let minor = || collect::without_interrupts(&ruby, Collection::Minor);
            let reading = read(&ruby, runtime);
            _ = timed(&ruby, runtime, Collection::Minor, &reading, minor);
            with_state(|state| state.pacer.hidden(reading.risen));
        }
    }));
    let (collected, outcome) = (began.elapsed(), wait());
    // Unless the card was still busy after the collection, the wait was shorter than that by an unknown time.
    let all = began.elapsed();
    let waited = if all > collected + collected / 8 { all } else { expected.min(all) * 7 / 8 };
    last_wait.store(waited.as_nanos() as u64, Relaxed);
    outcome
}
