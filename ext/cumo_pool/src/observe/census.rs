//! The full collections that a profile asks for, to tell a line's survivors from its garbage.
//!
//! They run as a postponed job, never inside the allocator.

use super::with_observers;
use crate::ruby::job::job;
use magnus::Ruby;
use std::sync::OnceLock;

/// Runs a full collection unless the program has disabled the GC, and says whether it did. It must call
/// no Ruby method, because a postponed job would swallow an interrupt.
pub static COLLECT: OnceLock<fn(&Ruby) -> bool> = OnceLock::new();

job! { static JOB = take; }

pub fn register() {
    JOB.register();
}

pub fn schedule() {
    JOB.schedule();
}

fn take(ruby: &Ruby) {
    if COLLECT.get().is_some_and(|collect| collect(ruby)) {
        with_observers(|observers| observers.each_profiler(|profiler| profiler.open_census(ruby)));
    }
}
