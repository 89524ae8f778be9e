//! A native thread that returns idle segments, also while the program only sleeps. Ruby never sees it.
//!
//! A sweep ages the empty segments. The thread then polls until the card has caught up, and frees the idle ones one at
//! a time.
//!
//! It also has Ruby look for dead data now and then.

use crate::gc::dead_data;
use crate::ruby::process;
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::pool::{IDLE_CHECKS, IDLE_KEPT, Progress};
use cumo_pool_core::runtime::Runtime;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The pause between two looks at a busy card. It also keeps an idle time of zero from making a busy loop.
const POLL: Duration = Duration::from_millis(10);

/// How long an exit lets a step finish before the driver shuts down. One that takes longer is inside a free that
/// the driver holds behind a kernel, which may never end.
const EXIT_GRACE: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Sweeper {
    started: AtomicBool,
    exiting: AtomicBool,
    /// Held for each step, and so whenever the thread may be in the driver.
    stepping: Mutex<()>,
}

impl Sweeper {
    /// Gives nothing once the process is exiting.
    fn step<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let _stepping = self.stepping.lock();
        (!self.exiting.load(SeqCst)).then(work)
    }

    fn run(&self, runtime: &Runtime, interval: Duration) -> Option<()> {
        let mut ticked = Instant::now();
        let mut rest = |mut left: Duration| {
            let period = dead_data::INTERVAL;
            while !left.is_zero() {
                let nap = left.min(period.saturating_sub(ticked.elapsed()));
                sleep(nap);
                left -= nap;
                if ticked.elapsed() >= period {
                    self.step(|| dead_data::ask(runtime));
                    ticked = Instant::now();
                }
            }
        };
        rest(interval);
        loop {
            self.step(|| runtime.caches.age())?;
            let swept = Instant::now();
            loop {
                match self.step(|| runtime.caches.release_idle())? {
                    Progress::Offered => {}
                    Progress::CardIsBusy if swept.elapsed() < interval => rest(POLL),
                    Progress::CardIsBusy | Progress::Done => break,
                }
            }
            rest(interval.saturating_sub(swept.elapsed()));
        }
    }
}

/// A forked child has no such thread, and starts its own.
static SWEEPER: PerProcess<Sweeper> = PerProcess::empty();

/// Call after growth. A process that never holds much never gets the thread.
pub fn watch(runtime: &'static Runtime) {
    let (settings, sweeper) = (process::settings(), SWEEPER.get_or_init(Sweeper::default));
    // Where segments are never idle, it only ticks.
    let Some(idle) = settings.idle.or(settings.pacing.then_some(Duration::MAX)) else { return };
    if sweeper.started.load(SeqCst) || runtime.reserved() <= IDLE_KEPT || sweeper.started.swap(true, SeqCst) {
        return;
    }
    let run = move || sweeper.run(runtime, (idle / IDLE_CHECKS).max(POLL));
    // SAFETY: the sets are live locals. The library is never unloaded, and `stop` needs no Ruby.
    unsafe {
        // Registered after the driver's own handler, so it runs first.
        libc::atexit(stop);
        // The thread inherits this mask, so that signals go to Ruby's threads.
        let (mut all, mut usual) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut usual);
        // Without the thread, memory goes back only on request.
        _ = std::thread::Builder::new().name("cumo_pool idle".into()).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &usual, std::ptr::null_mut());
    }
}

extern "C" fn stop() {
    let (Some(sweeper), asked) = (SWEEPER.get(), Instant::now()) else { return };
    sweeper.exiting.store(true, SeqCst);
    while sweeper.stepping.try_lock().is_none() && asked.elapsed() < EXIT_GRACE {
        sleep(POLL);
    }
}
