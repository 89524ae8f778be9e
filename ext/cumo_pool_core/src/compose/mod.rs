//! Building blocks: allocators made from other allocators.
//!
//! Each keeps a record of the blocks that it has handed out, so several can share an
//! upstream and each still knows its own. Only [`Locked`] holds a lock while it calls
//! another allocator. Give a [`Cache`] to [`Runtime::register`](crate::Runtime::register),
//! so that it yields its blocks when memory runs out.

mod adapter;
mod cache;
mod ledger;
mod locked;
mod meter;
mod router;
mod shelf;
#[cfg(test)]
mod tests;

pub use adapter::Adapter;
pub use cache::Cache;
pub use locked::Locked;
pub use meter::{Meter, Usage};
pub use router::Router;

use crate::{Allocator, Error, Result};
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
