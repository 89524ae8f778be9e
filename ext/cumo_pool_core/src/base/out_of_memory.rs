//! Why a request did not fit, and what to try.

use super::Kind;
use super::size::Human;
use std::fmt;

/// What refused the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The limit of the device, or of the host.
    Limit,
    /// The `limit` of one pool.
    PoolLimit,
    /// The size that `with_limit` gave a block.
    BlockLimit,
    /// The limit had room, but only `free` bytes of the card or the host are unclaimed.
    Taken { free: u64 },
}

/// What the user has to change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    LiveData,
    Fragmentation,
    OtherPool,
    Limit,
    TakenByOthers,
}

/// Another pool under the same limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Neighbour {
    pub kind: Kind,
    pub is_default: bool,
    pub reserved: u64,
    pub idle: u64,
}

/// A neighbour that is not the cause is still named if it holds a tenth of the limit.
const NAMED_DIVISOR: u64 = 10;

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
    /// The address of the pool that was asked, to tell it from its neighbours.
    pub pool: Option<usize>,
    pub neighbours: Vec<Neighbour>,
}

impl OutOfMemory {
    pub fn new(requested: u64, refusal: Refusal, limit: u64, reserved: u64) -> Self {
        Self { requested, refusal, limit, reserved, idle: 0, total: 0, pool: None, neighbours: Vec::new() }
    }

    pub fn live(&self) -> u64 {
        self.reserved.saturating_sub(self.all_idle())
    }

    fn all_idle(&self) -> u64 {
        self.idle + self.neighbours.iter().map(|pool| pool.idle).sum::<u64>()
    }

    /// Whether freeing memory could help.
    pub fn could_fit(&self) -> bool {
        self.requested <= self.limit
    }

    /// The largest.
    pub fn cause(&self) -> Cause {
        if !self.could_fit() {
            Cause::Limit
        } else if matches!(self.refusal, Refusal::Taken { .. }) {
            Cause::TakenByOthers
        } else if self.live().saturating_add(self.requested) > self.limit || self.all_idle() < self.live() {
            Cause::LiveData
        } else if self.all_idle() > 2 * self.idle {
            Cause::OtherPool
        } else {
            Cause::Fragmentation
        }
    }
}

impl std::error::Error for OutOfMemory {}

impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_default {
            true => write!(f, "the default pool")?,
            false => write!(f, "another pool, a CumoPool::Pool of {} memory,", self.kind.name())?,
        }
        write!(f, " holds {}, of which {} is live", Human(self.reserved), Human(self.reserved - self.idle))
    }
}

/// It starts as Cumo's message does. After that every figure is in binary units, the request's too.
impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [requested, limit, live, idle] = [self.requested, self.limit, self.live(), self.all_idle()].map(Human);
        let idlest = self.neighbours.iter().max_by_key(|pool| pool.idle);
        write!(f, "out of memory to allocate {} bytes (total {} bytes): ", self.requested, self.total)?;
        match (self.cause(), self.refusal, idlest) {
            (Cause::TakenByOthers, Refusal::Taken { free }, _) => write!(
                f,
                "the memory is taken by others. The request is for {requested} and only {} is free, with {} of the \
                 limit of {limit} in use here. Stop the other programs or libraries that use it, or keep less data",
                Human(free),
                Human(self.reserved),
            )?,
            (Cause::Limit, ..) => {
                write!(f, "the request of {requested} alone is over the limit of {limit}. Work in smaller pieces")?
            }
            (Cause::OtherPool, _, Some(pool)) => write!(
                f,
                "{pool}. That leaves no room for {requested} under the limit of {limit}, which the pools share. \
                 Free what is left in that pool, so that it can give the rest back, or make it smaller"
            )?,
            (Cause::Fragmentation, ..) => write!(
                f,
                "fragmentation. {idle} of the limit of {limit} is free, but in pieces smaller than {requested}, between \
                 {live} of live data. Allocate long-lived arrays first, or drop small ones that outlived their neighbours"
            )?,
            _ => {
                write!(f, "live data holds {live} of the limit of {limit}, and {requested} more does not fit")?;
                if self.live().saturating_add(self.requested) <= self.limit && idle.0 > 0 {
                    write!(f, " in the {idle} of gaps between it")?;
                }
                let largest = self.neighbours.iter().max_by_key(|pool| pool.reserved);
                if let Some(pool) = largest.filter(|pool| pool.reserved >= self.limit / NAMED_DIVISOR) {
                    write!(f, "; {pool}")?;
                }
                write!(f, ". Drop or free arrays that you no longer need")?
            }
        }
        f.write_str(match self.refusal {
            Refusal::PoolLimit => ". This limit is the pool's own `limit:`.",
            Refusal::BlockLimit => ". This limit is that of CumoPool.with_limit, and counts only what its block made.",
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
        assert_eq!(cause(12, Refusal::Limit, 10), Cause::LiveData);
        assert_eq!(cause(30, Refusal::Limit, 40), Cause::LiveData);
        assert_eq!(cause(30, Refusal::Limit, 50), Cause::Fragmentation);
        assert_eq!(cause(5, Refusal::Taken { free: 1 }, 0), Cause::TakenByOthers);
    }
}
