//! Plain values, errors and locks that every other layer shares.

#[forbid(unsafe_code)]
mod error;
pub mod fork;
#[forbid(unsafe_code)]
mod kind;
#[forbid(unsafe_code)]
mod limit;
#[forbid(unsafe_code)]
mod out_of_memory;
#[forbid(unsafe_code)]
mod queue;
#[forbid(unsafe_code)]
pub mod size;
#[forbid(unsafe_code)]
pub mod status;
pub mod sync;

pub use error::{Error, Result};
pub use kind::{Kind, Owner};
pub use limit::{Capacity, Limit, Limits, parse_limit};
pub use out_of_memory::{Cause, Neighbour, OutOfMemory, Refusal};
pub use queue::{Context, Queue, StreamHandle};
