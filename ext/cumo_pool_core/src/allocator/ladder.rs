//! The slow path: every step between a miss on the warm path and the error.
//!
//! It runs outside the allocators, because a collection frees blocks and so must find no lock held. Steps that keep
//! the pool's bound on holes come first, the cheapest first.

use super::Effort;
use crate::base::OutOfMemory;
use crate::pacer::Collection;
use std::ops::ControlFlow::{self, Continue};

/// Other threads can refill the room that a collection made before this one gets it.
const SHARED_ROUNDS: usize = 4;

/// What the slow path is handed: one request, and the means to make room for it. Each method may end the climb, with
/// the block, a failure that is not a lack of memory, or an interrupt.
pub trait Climber {
    type End;

    /// Tries the request once, and goes on with the refusal.
    fn attempt(&mut self, effort: Effort) -> ControlFlow<Self::End, OutOfMemory>;

    /// Whether a minor collection is nearly due, and could well free enough for the request.
    fn is_nearly_due(&self) -> bool;

    /// Collects if it may, and says whether it did. A disabled GC rules out only a minor collection.
    fn collect(&mut self, collection: Collection) -> ControlFlow<Self::End, bool>;

    /// Empties every cache but that of the pool which refused.
    fn empty_others(&mut self, _refusal: &OutOfMemory) -> ControlFlow<Self::End> {
        Continue(())
    }

    fn has_other_threads(&mut self) -> ControlFlow<Self::End, bool> {
        Continue(false)
    }

    /// Sleeps briefly if another thread is running finalizers, and says whether it did. It gives up in the end.
    fn wait_for_finalizers(&mut self) -> ControlFlow<Self::End, bool> {
        Continue(false)
    }

    /// Runs the user's handlers, and says whether there are any.
    fn run_handlers(&mut self, _refusal: &OutOfMemory) -> ControlFlow<Self::End, bool> {
        Continue(false)
    }
}

/// Takes the steps until one ends the climb. If none does, it gives the last refusal.
pub fn climb<C: Climber>(climber: &mut C) -> ControlFlow<C::End, OutOfMemory> {
    climber.attempt(Effort::Grow)?;

    // Reusing young garbage is cheaper than trading segments with the driver.
    let collected_young = climber.is_nearly_due() && climber.collect(Collection::Minor)?;
    if collected_young {
        climber.attempt(Effort::Grow)?;
    }

    let refusal = retry(climber, Effort::Reclaim)?;
    if refusal.could_fit() && !collected_young && climber.collect(Collection::Minor)? {
        retry(climber, Effort::Reclaim)?;
    }

    let is_shared = refusal.could_fit() && climber.has_other_threads()?;
    for _ in 0..if is_shared { SHARED_ROUNDS } else { 1 } {
        if climber.collect(Collection::Major)? {
            retry(climber, Effort::Reclaim)?;
        }
        while is_shared && climber.wait_for_finalizers()? {
            retry(climber, Effort::Reclaim)?;
        }
    }

    let refusal = climber.attempt(Effort::Scavenge)?;
    if climber.run_handlers(&refusal)? {
        climber.collect(Collection::Major)?;
        retry(climber, Effort::Scavenge)?;
    }
    climber.attempt(Effort::Headroom)
}

/// Tries the request, and again with the other caches emptied, as freed blocks may sit in any of them.
fn retry<C: Climber>(climber: &mut C, effort: Effort) -> ControlFlow<C::End, OutOfMemory> {
    let refusal = climber.attempt(effort)?;
    if !refusal.could_fit() {
        return Continue(refusal);
    }
    climber.empty_others(&refusal)?;
    climber.attempt(effort)
}
