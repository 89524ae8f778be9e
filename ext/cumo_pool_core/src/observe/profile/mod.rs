//! What a run or a replay did with its memory, in space that follows the live blocks.

mod growth;
mod ledger;
mod recording;
mod timeline;

pub use growth::{Line, Trend, Trends};
pub use ledger::{Allocation, Ledger, StackUse};
pub use recording::Recording;
pub use timeline::{Sample, Timeline};

/// The item at `index`, after growing the list to hold it.
fn slot<T: Clone + Default>(items: &mut Vec<T>, index: u32) -> &mut T {
    items.resize(items.len().max(index as usize + 1), T::default());
    &mut items[index as usize]
}
