//! Allocation traces: writing them, reading them as people save them, and replaying them.
//!
//! A **log** has one row for each event, in RMM's columns. A table of **lifetimes** has one row for
//! each block. Both reach the replay as a sequence of [`TraceEvent`]s.

mod cell;
mod error;
mod header;
mod lifetimes;
mod lines;
mod reader;
mod replay;
mod rows;
mod writer;

pub use error::TraceError;
pub use header::Format;
pub use lines::MAX_LINE_BYTES;
pub use reader::{Action, Reader, TraceEvent};
pub use replay::{Misfit, Replay, Skipped, replay};
pub use writer::Writer;
