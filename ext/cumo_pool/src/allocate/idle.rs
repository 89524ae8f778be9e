//! A native thread that returns idle segments, also while the program only sleeps. Ruby never sees it.

use crate::ruby::process;
use cumo_pool_core::allocator::Effort;
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::pool::{IDLE_CHECKS, IDLE_KEPT};
use cumo_pool_core::runtime::Runtime;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Keeps an idle time of zero from making a busy loop.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Sweeper {
    started: AtomicBool,
    /// Whether the process is exiting. It is held during each sweep.
    stopped: Mutex<bool>,
}

/// A forked child has no such thread, and starts its own.
static SWEEPER: PerProcess<Sweeper> = PerProcess::empty();

/// Call after growth. A process that never holds much never gets the thread.
pub fn watch(runtime: &'static Runtime) {
    let (Some(idle), sweeper) = (process::settings().idle, SWEEPER.get_or_init(Sweeper::default)) else { return };
    if sweeper.started.load(Relaxed) || runtime.reserved() <= IDLE_KEPT || sweeper.started.swap(true, Relaxed) {
        return;
    }
    let sweep = move || {
        loop {
            std::thread::sleep((idle / IDLE_CHECKS).max(SHORTEST_INTERVAL));
            let stopped = sweeper.stopped.lock();
            if *stopped {
                return;
            }
            runtime.quarantine.poll(Effort::Grow);
            runtime.machine.retry_releases();
            runtime.caches.pools().iter().for_each(|pool| pool.release_idle());
        }
    };
    // SAFETY: the sets are live locals. The library is never unloaded, and `stop` needs no Ruby.
    unsafe {
        // Registered after the driver's own handler, so it runs first.
        libc::atexit(stop);
        // The thread inherits this mask, so that signals go to Ruby's threads.
        let (mut all, mut usual) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut usual);
        // Without the thread, memory goes back only on request.
        _ = std::thread::Builder::new().name("cumo_pool idle".into()).spawn(sweep);
        libc::pthread_sigmask(libc::SIG_SETMASK, &usual, std::ptr::null_mut());
    }
}

extern "C" fn stop() {
    SWEEPER.get().inspect(|sweeper| *sweeper.stopped.lock() = true);
}
