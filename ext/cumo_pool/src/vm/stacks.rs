//! Clearing the machine stack. The GC takes any word on it for a reference, also one that a finished call left.

/// More than a collection uses of the stack before it scans it, and little of a fiber's.
const STALE_BYTES: usize = 32 << 10;

/// An address that the calls of a collection from here would not pass.
#[inline(never)]
pub fn depth() -> usize {
    let here = 0u8;
    std::ptr::from_ref(std::hint::black_box(&here)).addr() - STALE_BYTES
}

/// Overwrites the words that finished calls have left just below the caller's frame.
#[inline(never)]
pub fn wipe() {
    std::hint::black_box(&mut [0u8; STALE_BYTES]);
}

/// The same, down to a [`depth`] that this stack has had.
#[inline(never)]
pub fn wipe_to(deepest: usize) {
    let mut zeros = [0u8; STALE_BYTES / 8];
    if std::hint::black_box(&mut zeros).as_ptr().addr() > deepest {
        wipe_to(deepest);
    }
    std::hint::black_box(&zeros);
}
