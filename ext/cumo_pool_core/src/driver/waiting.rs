//! Work that must not wait for the card.

use crate::base::{Error, Result};
use std::cell::Cell;

thread_local! {
    static MAY_WAIT: Cell<bool> = const { Cell::new(true) };
}

/// Runs `work` while every wait for the card is refused on this thread. A segment that it releases is put off,
/// for [`Machine::release_put_off`](crate::source::Machine::release_put_off) or the next release that may wait.
pub fn without_waiting<T>(work: impl FnOnce() -> T) -> T {
    let before = MAY_WAIT.replace(false);
    let result = work();
    MAY_WAIT.set(before);
    result
}

/// Comes before every driver call that waits for the card.
pub(super) fn check_may_wait() -> Result<()> {
    if MAY_WAIT.get() { Ok(()) } else { Err(Error::NeedsMoreEffort) }
}
