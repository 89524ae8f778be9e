//! What Ruby does for the core's slow path: collections, the user's handlers, and waits without the GVL.

use super::caller::Access;
use super::{AllocationError, Caller, Origin, diagnosis};
use crate::gc;
use crate::ruby::{interrupts, process};
use crate::vm::{collect, statistics};
use cumo_pool_core::allocator::{self, Climber, Effort};
use cumo_pool_core::base::{Error as CoreError, OutOfMemory, Refusal, Result as CoreResult};
use cumo_pool_core::pacer::Collection;
use cumo_pool_core::runtime::Runtime;
use magnus::prelude::*;
use magnus::{Error, RClass, RModule, Ruby, Value};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// While another thread runs finalizers, a collection frees nothing. A request sleeps for it this many times.
const FINALIZER_NAPS: usize = 250;
const NAP: Duration = Duration::from_millis(1);
/// After each nap a busy thread may keep the GVL for 100 ms, so a count alone is no bound.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

type Attempt<'a, T> = dyn Fn(&Runtime, Effort) -> CoreResult<T> + 'a;
type Step<T, Answer> = ControlFlow<Result<T, AllocationError>, Answer>;

/// Runs `attempt` after each step, until it stops running out of memory for its `size` bytes.
#[cold]
pub fn climb<T>(caller: Caller, origin: Origin, size: u64, attempt: &Attempt<T>) -> Result<T, AllocationError> {
    let runtime = process::runtime()?;
    let climber = |access| RubyClimber { caller, access, runtime, size, attempt, naps: 0, first_nap: None };
    let climb = |access: Option<Access>| allocator::climb(&mut RubyClimber { access, ..climber(None) });
    // Holding a C caller's interrupts back costs a time slice, which mere growth is not worth.
    if matches!(caller, Caller::Native)
        && let Break(end) = climber(None).attempt(Effort::Grow)
    {
        return end;
    }
    match caller.with_access(climb).map_err(AllocationError::Ruby)? {
        Break(end) => end,
        Continue(refusal) => {
            runtime.out_of_memory_errors.fetch_add(1, Relaxed);
            Err(diagnosis::exhausted(refusal, origin))
        }
    }
}

struct RubyClimber<'a, T> {
    caller: Caller<'a>,
    access: Option<Access<'a>>,
    runtime: &'static Runtime,
    size: u64,
    attempt: &'a Attempt<'a, T>,
    naps: usize,
    first_nap: Option<Instant>,
}

fn unless_interrupted<T, Answer>(outcome: Result<Answer, Error>) -> Step<T, Answer> {
    outcome.map_or_else(|interrupt| Break(Err(AllocationError::Ruby(interrupt))), Continue)
}

impl<T> RubyClimber<'_, T> {
    /// Runs `step` if this thread may use Ruby. A C caller's exceptions are queued like interrupts.
    fn in_ruby<A>(&self, step: impl Fn(Access) -> Result<Option<A>, Error>) -> Result<Option<A>, Error> {
        let outcome = self.access.map_or(Ok(None), step);
        match (self.caller, self.access, outcome.as_ref().err().and_then(Error::value)) {
            (Caller::Native, Some(Access::Methods(ruby)), Some(raised)) => {
                interrupts::enqueue(ruby, raised).map(|()| None)
            }
            _ => outcome,
        }
    }

    /// The answer of `step`, which is no where the caller may call no Ruby method.
    fn with_methods(&self, step: impl Fn(&Ruby) -> Result<bool, Error>) -> Step<T, bool> {
        let answer = self.in_ruby(|access| match access {
            Access::Methods(ruby) => step(ruby).map(Some),
            Access::Functions(_) => Ok(None),
        });
        unless_interrupted(answer.map(|answer| answer == Some(true)))
    }
}

impl<T> Climber for RubyClimber<'_, T> {
    type End = Result<T, AllocationError>;

    fn attempt(&mut self, effort: Effort) -> Step<T, OutOfMemory> {
        match unless_interrupted(self.caller.waiting(|| (self.attempt)(self.runtime, effort)))? {
            Err(CoreError::OutOfMemory(refusal)) => Continue(*refusal),
            // Only growth fails in this way, and the climb does not read its refusal.
            Err(CoreError::NeedsMoreEffort) => Continue(OutOfMemory::new(self.size, Refusal::Limit, u64::MAX, 0)),
            done => Break(done.map_err(Into::into)),
        }
    }

    fn is_nearly_due(&self) -> bool {
        // With no allowance, the pacer has yet to judge the last collection.
        gc::is_pacing() && self.runtime.gauge.allowance() > 0 && self.runtime.gauge.is_nearly_due_for(self.size)
    }

    fn collect(&mut self, collection: Collection) -> Step<T, bool> {
        let collected = self.in_ruby(|access| match (access, collection) {
            (Access::Methods(ruby), Collection::Minor) if collect::is_disabled(ruby) => Ok(None),
            (Access::Methods(ruby), _) => gc::collect_now(ruby, self.runtime, collection).map(Some),
            (Access::Functions(ruby), Collection::Major) => collect::full_without_interrupts(ruby).map(Some),
            (Access::Functions(_), Collection::Minor) => Ok(None),
        });
        unless_interrupted(collected.map(|collected| collected.is_some()))
    }

    fn empty_others(&mut self, refusal: &OutOfMemory) -> Step<T, ()> {
        // A failed release is not this request's failure.
        unless_interrupted(self.caller.waiting(|| _ = self.runtime.caches.empty_others(refusal.pool)))
    }

    fn has_other_threads(&mut self) -> Step<T, bool> {
        self.with_methods(|ruby| {
            let ractor: Value = ruby.class_object().const_get("Ractor")?;
            Ok(!ruby.thread_alone() || ractor.funcall::<_, _, usize>("count", ())? > 1)
        })
    }

    fn wait_for_finalizers(&mut self) -> Step<T, bool> {
        if self.naps == FINALIZER_NAPS || self.first_nap.is_some_and(|first| first.elapsed() > LONGEST_WAIT) {
            return Continue(false);
        }
        let sleep = |ruby: &Ruby| statistics::is_finalizing(ruby).then(|| ruby.thread_sleep(NAP)).transpose();
        let slept = self.with_methods(|ruby| Ok(sleep(ruby)?.is_some()))?;
        if slept {
            self.naps += 1;
            self.first_nap.get_or_insert_with(Instant::now);
        }
        Continue(slept)
    }

    fn run_handlers(&mut self, refusal: &OutOfMemory) -> Step<T, bool> {
        self.with_methods(|ruby| {
            let gem: RModule = ruby.class_object().const_get("CumoPool")?;
            gem.const_get::<_, RClass>("OutOfMemoryHandlers")?.funcall("call", (refusal.requested,))
        })
    }
}
