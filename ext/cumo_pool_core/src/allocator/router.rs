//! Choosing one of several allocators for each request.

use super::live_blocks::{Guarded, LiveBlocks};
use super::{Allocator, Block, Request, Shared, outside, size_range};
use crate::base::{Error, Owner, Queue, Result};
use std::ops::RangeInclusive;

/// Each bucket is an allocator of its own. More than this means a step in the wrong unit.
const MAX_BUCKETS: u64 = 4096;

enum Rule {
    Buckets { sizes: RangeInclusive<u64>, step: u64 },
    Threshold(u64),
    InTurn,
}

/// Remembers which child gave each block: a block's size is not its request's, and two
/// children with one upstream could both claim it.
pub struct Router {
    rule: Rule,
    children: Vec<Shared>,
    givers: Guarded<LiveBlocks<usize>>,
}

impl Router {
    fn new(rule: Rule, children: Vec<Shared>) -> Self {
        Self { rule, children, givers: Guarded::new() }
    }

    /// The sizes of each bucket from `min` to `max`. The last one may be narrower than `step`.
    pub fn buckets(min: u64, max: u64, step: u64) -> Result<Vec<RangeInclusive<u64>>> {
        size_range(min, max)?;
        let last = (max - min).checked_div(step);
        match last.ok_or_else(|| Error::Argument("step must be at least 1 byte, but is 0".into()))? {
            last @ ..MAX_BUCKETS => {
                let lows = (0..=last).map(|index| min + index * step);
                Ok(lows.map(|low| low..=low.saturating_add(step - 1).min(max)).collect())
            }
            _ => Err(Error::Argument(format!("step ({step}) makes over {MAX_BUCKETS} buckets from {min} to {max}"))),
        }
    }

    /// Sends each request to the allocator that `make` gave for its bucket.
    pub fn bucketizer(
        min: u64,
        max: u64,
        step: u64,
        make: impl FnMut(RangeInclusive<u64>) -> Result<Shared>,
    ) -> Result<Self> {
        let children = Self::buckets(min, max, step)?.into_iter().map(make).collect::<Result<_>>()?;
        Ok(Self::new(Rule::Buckets { sizes: min..=max, step }, children))
    }

    /// Sends requests of up to `threshold` bytes to `small`, and the rest to `large`.
    pub fn segregator(threshold: u64, small: Shared, large: Shared) -> Self {
        Self::new(Rule::Threshold(threshold), vec![small, large])
    }

    /// Asks `secondary` when `primary` does not serve the size, or is out of memory.
    pub fn fallback(primary: Shared, secondary: Shared) -> Self {
        Self::new(Rule::InTurn, vec![primary, secondary])
    }

    /// The children to ask, in order. One that would refuse the size is asked only if
    /// there is no other, for its error.
    fn candidates(&self, size: u64) -> Result<RangeInclusive<usize>> {
        let only = match &self.rule {
            Rule::Buckets { sizes, step } if sizes.contains(&size) => ((size - sizes.start()) / step) as usize,
            Rule::Buckets { .. } if size == 0 => 0,
            Rule::Buckets { sizes, .. } => return Err(outside(size, sizes)),
            Rule::Threshold(threshold) => usize::from(size > *threshold),
            Rule::InTurn if !self.children[0].accepts(size) => 1,
            Rule::InTurn if !self.children[1].accepts(size) => 0,
            Rule::InTurn => return Ok(0..=1),
        };
        Ok(only..=only)
    }

    fn ask(&self, index: usize, request: Request) -> Result<Block> {
        let block = self.children[index].allocate(request)?;
        self.givers.lock()?.insert(block.address, request.owner, index);
        Ok(block)
    }

    fn giver(&self, address: u64) -> Option<usize> {
        self.givers.lock().ok()?.note(address)
    }
}

impl Allocator for Router {
    fn allocate(&self, request: Request) -> Result<Block> {
        self.givers.check_process()?;
        let (first, last) = self.candidates(request.size)?.into_inner();
        match self.ask(first, request) {
            Err(Error::OutOfMemory(refusal)) if last != first => self.ask(last, request).map_err(|error| match error {
                // Callers free memory and retry only for a refusal that this could cure.
                Error::OutOfMemory(hopeless) if !hopeless.could_fit() => Error::OutOfMemory(refusal),
                error => error,
            }),
            done => done,
        }
    }

    fn free(&self, address: u64, owner: Owner) -> Result<u64> {
        let giver = self.givers.lock()?.remove(address, owner)?;
        self.children[giver].free(address, owner)
    }

    fn owns(&self, address: u64) -> bool {
        self.giver(address).is_some()
    }

    fn upstreams(&self) -> &[Shared] {
        &self.children
    }

    fn accepts(&self, size: u64) -> bool {
        match self.rule {
            Rule::InTurn => self.children.iter().any(|child| child.accepts(size)),
            _ => self.candidates(size).is_ok_and(|only| self.children[*only.start()].accepts(size)),
        }
    }

    fn find_queue(&self, request: &Request, found: &mut dyn FnMut(&Queue) -> bool) -> bool {
        let candidates = self.candidates(request.size);
        candidates.is_ok_and(|range| self.children[range].iter().any(|child| child.find_queue(request, found)))
    }

    fn resize_in_place(&self, address: u64, size: u64) -> Option<u64> {
        let giver = self.giver(address)?;
        self.candidates(size).ok()?.contains(&giver).then(|| self.children[giver].resize_in_place(address, size))?
    }

    fn free_would_wait(&self, address: u64) -> bool {
        self.giver(address).is_some_and(|giver| self.children[giver].free_would_wait(address))
    }
}
