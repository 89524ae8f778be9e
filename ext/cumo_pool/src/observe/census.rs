//! The full collections by which profiles and measurements tell survivors from garbage.
//!
//! They run as a postponed job, never inside the allocator, and not while the program has disabled the GC.

use super::measure::Measure;
use super::with_observers;
use crate::vm::collect;
use crate::vm::job::job;
use magnus::Ruby;

job! { static JOB = take; }

pub fn register() {
    JOB.register();
}

pub fn schedule() {
    JOB.schedule();
}

fn take(ruby: &Ruby) {
    if collect::is_disabled(ruby) {
        return;
    }
    with_observers(|observers| observers.each_measure(Measure::begin_census));
    let has_run = collect::full_without_interrupts(ruby).is_ok();
    with_observers(|observers| {
        observers.each_measure(Measure::end_census);
        if has_run {
            observers.each_profiler(|profiler| profiler.open_census(ruby));
        }
    });
}
