//! Clearing the machine stack. The GC takes any word on it for a reference, also one that a finished call left.

use super::job::job;
use super::objects;
use magnus::Ruby;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// More than a collection uses of the stack before it scans it, and little of a fiber's.
const STALE_BYTES: usize = 32 << 10;

/// The fiber that has raised, and how deep its stack was. Another that raises meanwhile only spoils the wipe.
static RAISED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Overwrites the words that finished calls have left just below the caller's frame.
#[inline(never)]
pub fn wipe() {
    std::hint::black_box(&mut [0u8; STALE_BYTES]);
}

/// Call it as an exception leaves. The calls that it ends would leave their arrays' addresses where the frames of
/// the next ones come to lie, and no collection could then free those arrays. So this wipes the stack at the next
/// safe point, by when it has unwound.
pub fn wipe_once_unwound(ruby: &Ruby) {
    let fiber = objects::fiber(ruby).0 as usize;
    RAISED[0].store(fiber, Relaxed);
    RAISED[1].store((&raw const fiber).addr() - STALE_BYTES, Relaxed);
    JOB.schedule();
}

job! { static JOB = |ruby| {
    if objects::fiber(ruby).0 as usize == RAISED[0].load(Relaxed) {
        wipe_to(RAISED[1].load(Relaxed));
    }
}; }

#[inline(never)]
fn wipe_to(deepest: usize) {
    let mut zeros = [0u8; STALE_BYTES / 8];
    if std::hint::black_box(&mut zeros).as_ptr().addr() > deepest {
        wipe_to(deepest);
    }
    std::hint::black_box(&zeros);
}

pub(super) fn init() {
    JOB.register();
}
