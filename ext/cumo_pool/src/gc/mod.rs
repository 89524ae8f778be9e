//! Pacing Ruby's GC by the bytes that its objects hold on the card.

mod collect;
mod heap;
mod job;

pub use collect::{full_without_interrupts, is_disabled};
pub use heap::is_finalizing;

use crate::observe;
use crate::ruby::process;
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::pacer::{Collection, Decision, MIN_ALLOWANCE, Pacer, Reading};
use cumo_pool_core::runtime::Runtime;
use magnus::{Error, Object, RModule, Ruby, function};
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The collections that the pool has asked for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub minor: u64,
    pub major: u64,
    pub time: Duration,
}

#[derive(Default)]
struct PacingState {
    pacer: Pacer,
    tally: Tally,
}

static STATE: PerProcess<Mutex<PacingState>> = PerProcess::empty();

/// For tests of other people's code: collect at the first safe point after every allocation.
static EAGER: AtomicBool = AtomicBool::new(false);

fn with_state<T>(work: impl FnOnce(&mut PacingState) -> T) -> T {
    work(&mut STATE.get_or_init(Mutex::default).lock())
}

pub fn tally() -> Tally {
    with_state(|state| state.tally)
}

/// Whether the pool schedules collections, in place of Ruby's count of allocated bytes.
#[inline]
pub fn is_pacing() -> bool {
    let settings = process::settings();
    settings.pacing && settings.is_enabled()
}

/// Tells Ruby that its objects hold `change` more bytes, unless the pool is pacing.
/// It never collects, so the GC may call it.
#[inline]
pub fn report(change: isize) {
    if !is_pacing() {
        // SAFETY: callers hold the GVL.
        unsafe { rb_sys::rb_gc_adjust_memory_usage(change as _) };
    }
}

/// Call after each allocation for a Ruby object, with the GVL. It only schedules: Cumo
/// may be holding a buffer that no object refers to yet.
#[inline]
pub fn pace(runtime: &Runtime) {
    if runtime.gauge.is_due() {
        job::schedule();
    }
}

/// The limit has changed, and the allowance may have to.
pub fn reconsider() {
    if let Some(runtime) = process::started() {
        with_state(|state| state.pacer.reconsider());
        runtime.gauge.arm(0);
    }
}

/// Collects at once and runs the finalizers, whatever `GC.disable` says. Interrupts
/// come back as the error.
pub fn collect_now(ruby: &Ruby, runtime: &Runtime, collection: Collection) -> Result<(), Error> {
    timed(runtime, collection, || collect::by_method(ruby, collection))
}

fn timed(runtime: &Runtime, collection: Collection, collect: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    let (level, start) = (runtime.gauge.level(), Instant::now());
    // Keeps other Ractors from asking for the same collection.
    runtime.gauge.arm(MIN_ALLOWANCE);
    let outcome = collect();
    let cost = start.elapsed();
    with_state(|PacingState { pacer, tally }| {
        pacer.collected(collection, level, cost);
        *(if collection == Collection::Minor { &mut tally.minor } else { &mut tally.major }) += 1;
        tally.time += cost;
    });
    runtime.gauge.arm(0);
    observe::collected(collection, cost);
    outcome
}

/// Runs as a postponed job: at a safe point, but one where Ruby drops exceptions.
fn answer_gauge(ruby: &Ruby, runtime: &Runtime) -> Result<(), Error> {
    let gauge = &runtime.gauge;
    if !gauge.is_due() {
        return Ok(());
    }
    if !is_pacing() {
        // Ruby compares the reported bytes with its limit only inside a malloc, and a loop
        // over buffers makes none.
        gauge.arm(MIN_ALLOWANCE);
        return collect::let_ruby_decide();
    }
    let (room, majors) = (runtime.defaults.room().unwrap_or(u64::MAX), heap::major_count(ruby));
    let reading =
        Reading { level: gauge.level(), room, majors, slots: heap::slots(ruby), finalizing: is_finalizing(ruby) };
    let eager = EAGER.load(Relaxed).then_some(Decision::Collect(Collection::Minor));
    match eager.unwrap_or_else(|| with_state(|state| state.pacer.decide(reading))) {
        Decision::Wait(allowance) => gauge.arm(allowance),
        Decision::Collect(_) if is_disabled(ruby) => gauge.arm(MIN_ALLOWANCE),
        Decision::Collect(collection) => {
            timed(runtime, collection, || collect::in_job(ruby, collection).and_then(|()| heap::pad_if_cramped(ruby)))?
        }
    }
    Ok(())
}

unsafe extern "C" fn run_job(_: *mut c_void) {
    // SAFETY: Ruby runs postponed jobs with the GVL.
    let ruby = unsafe { Ruby::get_unchecked() };
    // Ruby would discard an error here. The next allocation schedules the job again.
    _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        process::started().map(|runtime| answer_gauge(&ruby, runtime))
    }));
}

fn collect_eagerly() {
    EAGER.store(true, Relaxed);
    reconsider();
}

pub fn init(ruby: &Ruby, native: RModule) -> Result<(), Error> {
    job::register();
    collect::init(ruby);
    heap::init(ruby);
    native.define_singleton_method("collect_eagerly", function!(collect_eagerly, 0))
}
