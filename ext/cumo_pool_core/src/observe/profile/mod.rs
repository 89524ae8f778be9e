//! What a run or a replay did with its memory, in space that follows the live blocks.

mod curve;
mod ledger;
mod lengthening;
mod map;
mod recording;
mod survival;
mod timeline;
mod trend;

pub use ledger::{Allocation, Ledger, SiteUse, SizeClass};
pub use map::{Extent, MapSpan, MappedSegment, SegmentMap};
pub use recording::Recording;
pub use survival::{SiteSurvival, Survival};
pub use timeline::{Sample, Timeline};
pub use trend::Trend;
