//! The allocator trait, and the building blocks that make allocators from other allocators.
//!
//! Each block records what it has handed out, so several can share an upstream. Each locks for itself, and
//! none holds its lock while it calls another allocator.

mod cache;
mod direct;
mod interface;
mod ladder;
mod live_blocks;
mod meter;
mod router;
mod shelf;

pub use cache::Cache;
pub use direct::Direct;
pub use interface::{Allocator, Block, Effort, Request, Residence};
pub use ladder::{Climber, climb};
pub use meter::{Meter, Usage};
pub use router::Router;

use crate::base::{Error, Result};
use std::ops::RangeInclusive;
use std::sync::Arc;

pub type Shared = Arc<dyn Allocator>;

const NAME: &str = "this allocator";

fn size_range(min: u64, max: u64) -> Result<RangeInclusive<u64>> {
    if max == 0 {
        Err(Error::Argument("max must be at least 1 byte, but is 0".into()))
    } else if min > max {
        Err(Error::Argument(format!("the range is empty: min ({min}) is over max ({max})")))
    } else {
        Ok(min..=max)
    }
}

fn outside(size: u64, sizes: &RangeInclusive<u64>) -> Error {
    Error::Argument(format!("size {size} is outside this allocator's range of {sizes:?} bytes"))
}
