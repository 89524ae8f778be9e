//! Allocation traces: writing, reading and replaying them.
//!
//! A **log** has one row for each event, in RMM's columns. A table of **lifetimes** has one row for
//! each block. Both reach the replay as a sequence of [`TraceEvent`]s.

mod reader;
mod replay;
mod rows;
mod writer;

pub use reader::{Action, Reader, TraceEvent};
pub use replay::{Replay, replay};
pub use writer::Writer;
