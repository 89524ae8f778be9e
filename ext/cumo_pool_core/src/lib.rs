//! The memory pool behind the `cumo_pool` gem. Nothing here knows Ruby.
//!
//! # Words
//!
//! - A **source** sells **segments**: whole allocations of the driver or the kernel.
//! - An **arena** cuts segments into **blocks**.
//! - A **queue** is one stream of one context. Work on a queue runs in order, so a
//!   block freed on it may be handed out on it again at once.
//! - A **pool** owns one arena for each queue. An arena behind its lock is a **lane**.
//! - A **budget** holds one device, or the host, to its limit.
//! - A **buffer** is an owning handle on a block, with ordered access to its bytes.
//! - The **pacer** decides when Ruby collects.
//! - The **runtime** is one process's default pools, budgets and pacer.

mod allocator;
mod arena;
mod budget;
mod buffer;
pub mod compose;
mod direct;
pub mod driver;
mod error;
pub mod fork;
mod out_of_memory;
pub mod pacer;
mod pool;
pub mod profile;
mod quarantine;
mod runtime;
mod settings;
pub mod size;
pub mod source;
mod stream;
pub mod sync;
pub mod trace;
pub mod transfer;

pub use allocator::{Allocator, Block, Kind, Owner, Queue, Request, StreamHandle};
pub use arena::{BlockReport, BlockState};
pub use budget::{Capacity, Limit};
pub use buffer::Buffer;
pub use direct::Direct;
pub use error::{Error, Result};
pub use out_of_memory::{Cause, OutOfMemory, Refusal};
pub use pool::{Pool, PoolOptions, SegmentReport, Stats};
pub use runtime::{Backend, Runtime};
pub use settings::Settings;
pub use stream::{Stream, StreamRef};
