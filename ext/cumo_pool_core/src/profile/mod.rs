//! What a run or a replay did with its memory, in space that follows the live blocks.
//!
//! A **site** is a number that the caller gives to a place in the program. The **peak** is the first
//! moment at which the live bytes, as requested, were highest.

mod ledger;
mod map;
mod recording;
mod timeline;

pub use ledger::{Allocation, Ledger, SiteUse, SizeClass};
pub use map::{Extent, MappedSegment, SegmentMap, Span};
pub use recording::Recording;
pub use timeline::{Sample, Timeline};
