//! The retry ladder: the order of every step between a miss on the warm path and the error.
//!
//! Steps that keep the pool's bound on waste come first, the cheapest first. So a block is put where it may pin a
//! segment only once no garbage is left. A program that has needed that is short of memory and not of collections,
//! so it scavenges without collecting until a collection has helped it again.

use super::Effort;
use crate::base::sync::{AtomicBool, AtomicU64};
use crate::pacer::Collection;
use std::sync::atomic::Ordering::Relaxed;

/// Something to do before the request is tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Nothing but more effort.
    Try,
    /// A minor collection, if the gauge is nearly due and has risen by the request. Reusing that memory is
    /// cheaper than trading segments with the driver.
    CollectYoung,
    /// Empty the caches of the other allocators under the limit.
    EmptyOthers,
    Collect(Collection),
    /// Run the user's handlers, and collect fully if there are any.
    Handlers,
}

const STEPS: [(Step, Effort); 9] = [
    (Step::Try, Effort::Grow),
    (Step::CollectYoung, Effort::Grow),
    (Step::Try, Effort::Reclaim),
    (Step::EmptyOthers, Effort::Reclaim),
    (Step::Collect(Collection::Minor), Effort::Reclaim),
    (Step::Collect(Collection::Major), Effort::Reclaim),
    (Step::Try, Effort::Scavenge),
    (Step::Handlers, Effort::Scavenge),
    (Step::Try, Effort::Headroom),
];

#[derive(Default)]
pub struct Ladder {
    /// The latest collection for a request did not make room for it, and scavenging did.
    is_scavenging: AtomicBool,
    failures: AtomicU64,
}

impl Ladder {
    /// Each step, and the effort of the try that follows it.
    pub fn steps(&self) -> impl Iterator<Item = (Step, Effort)> + use<> {
        let is_scavenging = self.is_scavenging.load(Relaxed);
        STEPS.into_iter().map(move |(step, effort)| {
            (step, if is_scavenging && step == Step::EmptyOthers { Effort::Scavenge } else { effort })
        })
    }

    /// Notes the step that satisfied a request.
    pub fn ended_at(&self, step: Step, effort: Effort) {
        match (step, effort) {
            (Step::Collect(_), _) => self.is_scavenging.store(false, Relaxed),
            (Step::Try, Effort::Scavenge) => self.is_scavenging.store(true, Relaxed),
            _ => {}
        }
    }

    pub fn failed(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    /// How many requests no step could help.
    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The collections that run for a request which the first step that `helps` satisfies.
    fn collections(ladder: &Ladder, helps: impl Fn(Step, Effort) -> bool) -> usize {
        let mut count = 0;
        let mut steps = ladder.steps().inspect(|(step, _)| count += usize::from(matches!(step, Step::Collect(_))));
        steps.find(|&(step, effort)| helps(step, effort)).inspect(|&(step, effort)| ladder.ended_at(step, effort));
        drop(steps);
        count
    }

    #[test]
    fn scavenging_comes_after_the_collections_until_they_are_seen_not_to_help() {
        let (ladder, scavenging) = (Ladder::default(), |_, effort| effort >= Effort::Scavenge);
        assert_eq!([(); 2].map(|()| collections(&ladder, scavenging)), [2, 0]);
        assert_eq!(collections(&ladder, |step, _| step == Step::Collect(Collection::Minor)), 1);
        assert_eq!(collections(&ladder, scavenging), 2);
    }

    #[test]
    fn a_request_fails_only_after_both_collections() {
        let ladder = Ladder::default();
        collections(&ladder, |_, effort| effort >= Effort::Scavenge);
        assert_eq!(collections(&ladder, |_, _| false), 2);
    }
}
