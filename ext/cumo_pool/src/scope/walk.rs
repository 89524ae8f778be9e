//! Finding the arrays and buffers that some objects reach. It calls no Ruby method and does not recurse,
//! so neither an object's own `each` or `hash` nor the depth of a structure matters.

use super::registry::Role;
use crate::vm::objects::{Keeping, Live, StillHeap};
use crate::vm::types::DataType;
use crate::vm::watchlist::Watchable;
use rustc_hash::FxHashSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// For sparing. It also enters native objects such as Queues, Enumerators and Threads, and their blocks.
    All,
    /// For freeing. It stays within plain objects and containers.
    Owned,
}

struct Walk<'heap> {
    still: &'heap StillHeap<'heap>,
    reach: Reach,
    seen: FxHashSet<Live<'heap>>,
    pending: Vec<Live<'heap>>,
}

pub fn reached<'heap>(
    still: &'heap StillHeap,
    roots: impl IntoIterator<Item = Live<'heap>>,
    reach: Reach,
) -> Vec<(Watchable<'heap>, Role)> {
    let (mut walk, mut found) = (Walk { still, reach, seen: FxHashSet::default(), pending: Vec::new() }, Vec::new());
    roots.into_iter().for_each(|root| walk.meet(root, false));
    while let Some(object) = walk.pending.pop() {
        found.extend(Watchable::from_live(object).and_then(|it| Some((it, Role::of(it.data_type)?))));
        walk.enter(object);
    }
    found
}

impl<'heap> Walk<'heap> {
    /// A proc reaches every variable around it, and so often the whole program. It is entered only where it is
    /// part of a native object, which has no other way to hold an array.
    #[inline(always)]
    fn meet(&mut self, object: Live<'heap>, is_in_native: bool) {
        let may_lead_on = match object.keeping() {
            Keeping::Closed => return,
            Keeping::Native(data_type) => is_in_native || data_type.name() != b"proc",
            Keeping::Plain | Keeping::Hidden => true,
        };
        if may_lead_on && self.seen.insert(object) {
            self.pending.push(object);
        }
    }

    fn enter(&mut self, object: Live<'heap>) {
        let still = self.still;
        match object.keeping() {
            Keeping::Native(data_type) if is_container(data_type) => {
                still.each_marked(object, |it| self.meet(it, false))
            }
            // The running fiber's stack has the scope's own temporaries.
            Keeping::Native(_) if still.is_running(object) => {}
            Keeping::Native(data_type) if !data_type.marks() || data_type.name() == b"VM" => {}
            Keeping::Native(_) | Keeping::Hidden if self.reach == Reach::All => {
                still.each_marked(object, |reference| self.meet(reference, true))
            }
            _ => still.each_content(object, |content| self.meet(content, false)),
        }
        still.each_variable(object, |value| self.meet(value, false));
    }
}

/// Whether it keeps its contents natively: a view, a `Cumo::RObject`, or from Ruby 4.0 a Set.
fn is_container(data_type: &DataType) -> bool {
    data_type.marks() && (crate::cumo::is_array(data_type) || data_type.name() == b"set")
}
