//! Pacing Ruby's GC by the bytes that its objects hold on the card.

pub mod dead_data;
mod waits;

pub use waits::while_waiting;

use crate::observe;
use crate::ruby::function;
use crate::ruby::process;
use crate::vm::job::job;
use crate::vm::{collect, statistics};
use cumo_pool_core::base::fork::PerProcess;
use cumo_pool_core::base::size::Human;
use cumo_pool_core::base::sync::Mutex;
use cumo_pool_core::pacer::{Collection, Decision, LEAST, MIN_ALLOWANCE, Pacer, Reading};
use cumo_pool_core::runtime::Runtime;
use magnus::{Error, Object, RModule, Ruby};
use std::io::Write;
use std::sync::LazyLock;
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
    has_warned: bool,
}

static STATE: PerProcess<Mutex<PacingState>> = PerProcess::empty();

/// Follows `GC.config(rgengc_allow_full_mark:)`, which only a method can read.
static ALLOWS_MAJORS: AtomicBool = AtomicBool::new(true);

static LOADED: LazyLock<Instant> = LazyLock::new(Instant::now);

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
        collect::report(change);
    }
}

pub fn allows_majors() -> bool {
    ALLOWS_MAJORS.load(Relaxed)
}

/// Whether enough garbage may have built up for a collection at a good moment.
pub fn is_worth_collecting() -> bool {
    process::started().is_some_and(|runtime| runtime.gauge.risen() >= LEAST.max(runtime.gauge.allowance() / 4))
}

/// Call after each allocation for a Ruby object, with the GVL. It only schedules: Cumo
/// may be holding a buffer that no object refers to yet.
#[inline]
pub fn pace(runtime: &Runtime) {
    if runtime.gauge.is_due() {
        JOB.schedule();
    }
}

/// A limit has changed, and the allowance may have to.
pub fn reconsider() {
    if let Some(runtime) = process::started() {
        with_state(|state| state.pacer.reconsider());
        runtime.gauge.arm(0);
    }
}

/// Collects at once and runs the finalizers, whatever `GC.disable` says. Interrupts
/// come back as the error.
pub fn collect_now(ruby: &Ruby, runtime: &Runtime, collection: Collection) -> Result<(), Error> {
    timed(ruby, runtime, collection, &read(ruby, runtime), || collect::now(ruby, collection))
}

fn read(ruby: &Ruby, runtime: &Runtime) -> Reading {
    Reading {
        level: runtime.gauge.level(),
        risen: runtime.gauge.risen(),
        block: runtime.gauge.latest(),
        time: LOADED.elapsed(),
        room: runtime.room().unwrap_or(u64::MAX),
        garbage_limit: process::settings().garbage_limit(),
        majors: statistics::major_count(ruby),
        objects: statistics::marked_slots(ruby),
        finalizing: statistics::is_finalizing(ruby),
    }
}

/// Counts the collections that really ran, which need not be the one that was asked for.
fn timed(
    ruby: &Ruby,
    runtime: &Runtime,
    asked: Collection,
    start: &Reading,
    collect: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let (minors, began) = (statistics::minor_count(ruby), Instant::now());
    // Keeps other Ractors from asking for the same collection.
    runtime.gauge.arm(MIN_ALLOWANCE);
    let outcome = collect();
    let cost = began.elapsed();
    let (minor, major) = (statistics::minor_count(ruby) - minors, statistics::major_count(ruby) - start.majors);
    with_state(|PacingState { pacer, tally, .. }| {
        pacer.collected(asked, start, cost);
        *tally = Tally { minor: tally.minor + minor, major: tally.major + major, time: tally.time + cost };
    });
    runtime.gauge.arm(0);
    let ran = (0..minor).map(|_| Collection::Minor).chain((0..major).map(|_| Collection::Major));
    ran.for_each(|collection| observe::collected(collection, cost / (minor + major) as u32));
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
        return collect::let_ruby_decide(ruby);
    }
    let reading = read(ruby, runtime);
    let eager = EAGER.load(Relaxed).then_some(Decision::Collect(Collection::Minor));
    match eager.unwrap_or_else(|| with_state(|state| state.pacer.decide(reading))) {
        Decision::Arm(allowance) => {
            gauge.arm(allowance);
            warn_if_slowed(runtime, reading.room);
        }
        Decision::Collect(_) if collect::is_disabled(ruby) => {
            // The program may allocate nothing from the pool while the GC is on, so Ruby is told to collect then.
            collect::when_enabled(ruby);
            gauge.arm(MIN_ALLOWANCE);
        }
        Decision::Collect(collection) => {
            let allowed = if allows_majors() { collection } else { Collection::Minor };
            timed(ruby, runtime, collection, &reading, || collect::without_interrupts(ruby, allowed))?;
        }
    }
    Ok(())
}

fn warn_if_slowed(runtime: &Runtime, room: u64) {
    if with_state(|state| state.pacer.is_slowed_by_limit() && !std::mem::replace(&mut state.has_warned, true)) {
        let limit = runtime.defaults.current().and_then(|pool| pool.source().current_limit());
        _ = writeln!(
            std::io::stderr(),
            "cumo_pool: live data leaves only {} of the limit of {}, so Ruby has to collect very often, and the \
             program runs slowly. Raise CUMO_MEMORY_POOL_LIMIT or CumoPool.limit, or keep less data.",
            Human(room),
            Human(limit.unwrap_or(0)),
        );
    }
}

// After an error, the next allocation schedules the job again.
job! { static JOB = |ruby| _ = process::started().map(|runtime| answer_gauge(ruby, runtime)); }

fn collect_eagerly() {
    EAGER.store(true, Relaxed);
    reconsider();
}

pub fn init(native: RModule) -> Result<(), Error> {
    JOB.register();
    LazyLock::force(&LOADED);
    native
        .define_singleton_method("allow_majors", function!(|allowed: bool| ALLOWS_MAJORS.store(allowed, Relaxed), 1))?;
    native.define_singleton_method("look_for_dead_data", function!(dead_data::look, 0))?;
    native.define_singleton_method("collect_eagerly", function!(collect_eagerly, 0))
}
