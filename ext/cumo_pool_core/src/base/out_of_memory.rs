//! Why a request did not fit, and what to try.

use super::size::Human;
use std::fmt;

/// What refused the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The limit of the device, or of the host.
    Limit,
    /// The `limit` of one pool.
    PoolLimit,
    /// The limit had room, but only `free` bytes of the card or the host are unclaimed.
    Taken { free: u64 },
}

/// What the user has to change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    LiveData,
    Fragmentation,
    Limit,
    TakenByOthers,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OutOfMemory {
    pub requested: u64,
    pub refusal: Refusal,
    pub limit: u64,
    /// Bytes that count against `limit`.
    pub reserved: u64,
    /// The part of `reserved` that the pool holds but could not use for the request.
    pub idle: u64,
    /// The pool's `total_bytes`.
    pub total: u64,
}

impl OutOfMemory {
    pub fn new(requested: u64, refusal: Refusal, limit: u64, reserved: u64) -> Self {
        Self { requested, refusal, limit, reserved, idle: 0, total: 0 }
    }

    pub fn live(&self) -> u64 {
        self.reserved.saturating_sub(self.idle)
    }

    /// Whether freeing memory could help.
    pub fn could_fit(&self) -> bool {
        self.requested <= self.limit
    }

    pub fn cause(&self) -> Cause {
        if !self.could_fit() {
            Cause::Limit
        } else if matches!(self.refusal, Refusal::Taken { .. }) {
            Cause::TakenByOthers
        } else if self.idle > 0 && self.live().saturating_add(self.requested) <= self.limit {
            Cause::Fragmentation
        } else {
            Cause::LiveData
        }
    }
}

impl std::error::Error for OutOfMemory {}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (limit, live) = (Human(self.limit), Human(self.live()));
        write!(f, "out of memory to allocate {} bytes (total {} bytes): ", self.requested, self.total)?;
        match (self.cause(), self.refusal) {
            (Cause::TakenByOthers, Refusal::Taken { free }) => write!(
                f,
                "the memory is taken by others. Only {} is free, and the pool holds {} of its limit of {limit}. \
                 Stop the other programs or libraries that use it, or keep less data",
                Human(free),
                Human(self.reserved),
            )?,
            (Cause::Limit, _) => write!(f, "the request alone is over the limit of {limit}. Work in smaller pieces")?,
            (Cause::Fragmentation, _) => write!(
                f,
                "fragmentation. {live} of the limit of {limit} is live and {} is free, but in smaller pieces. \
                 Allocate long-lived arrays first, or drop small ones that outlived their neighbours",
                Human(self.idle),
            )?,
            _ => write!(
                f,
                "live data holds {live} of the limit of {limit}. Drop or free arrays that you no longer need"
            )?,
        }
        f.write_str(match self.refusal {
            Refusal::PoolLimit => ". This limit is the pool's own `limit:`.",
            _ => ". To change the limit, set CUMO_MEMORY_POOL_LIMIT or CumoPool.limit.",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_cause() {
        let cause =
            |requested, refusal, idle| OutOfMemory { idle, ..OutOfMemory::new(requested, refusal, 100, 90) }.cause();
        assert_eq!(cause(101, Refusal::Limit, 0), Cause::Limit);
        assert_eq!(cause(30, Refusal::Limit, 10), Cause::LiveData);
        assert_eq!(cause(30, Refusal::Limit, 40), Cause::Fragmentation);
        assert_eq!(cause(5, Refusal::Taken { free: 1 }, 0), Cause::TakenByOthers);
    }
}
