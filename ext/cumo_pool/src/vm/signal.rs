//! The signal by which a native thread wakes Ruby's main thread.

use super::threads::has_ended;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

/// Ruby's handler, once it traps the signal.
static HANDLER: OnceLock<usize> = OnceLock::new();

/// One that Ruby has no name for, away from both ends of the range, where libraries take theirs.
fn number() -> i32 {
    libc::SIGRTMIN() + 11
}

fn handler() -> usize {
    // SAFETY: it only reads into a local.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number(), null(), &mut action);
        action.sa_sigaction
    }
}

/// Yields the signal to trap, unless something else has taken it.
pub(super) fn claim(ruby: &magnus::Ruby) -> Result<(), magnus::Error> {
    if handler() == libc::SIG_DFL {
        ruby.yield_value::<_, magnus::Value>(number())?;
        HANDLER.get_or_init(handler);
    }
    Ok(())
}

/// The calling thread takes it, so that no system call of the program's is interrupted.
pub fn send() {
    if HANDLER.get() == Some(&handler()) && !has_ended() {
        // SAFETY: the set is a live local, and Ruby's handler may run on any thread.
        unsafe {
            let mut only = std::mem::zeroed();
            libc::sigemptyset(&mut only);
            libc::sigaddset(&mut only, number());
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, null_mut());
            libc::raise(number());
        }
    }
}
