//! Finding the arrays and buffers that some objects reach. It calls no Ruby method and does not recurse,
//! so neither an object's own `each` or `hash` nor the depth of a structure matters.

use super::BlockOf;
use crate::cumo;
use crate::vm::objects::{self, Address};
use magnus::{Ruby, Value};
use rustc_hash::FxHashSet;

/// Native types that keep no array of the program's. A proc keeps every variable around it, and so often the whole
/// program: what only a proc reaches has escaped.
const HOLDS_NONE: [&[u8]; 5] = [b"proc", b"time", b"random", b"mutex", b"monitor"];

#[derive(Default)]
pub struct Reached {
    objects: FxHashSet<Address>,
    /// A view reaches the block of its base.
    pub blocks: FxHashSet<u64>,
    /// It met a native object, such as a Queue, whose contents it cannot see.
    pub is_partial: bool,
}

impl Reached {
    pub fn may_include(&self, object: Address, block: u64) -> bool {
        self.is_partial || self.objects.contains(&object) || self.blocks.contains(&block)
    }
}

pub fn reach(ruby: &Ruby, roots: &[Value], block_of: BlockOf) -> Reached {
    let (mut reach, mut pending) = (Reached::default(), Vec::new());
    roots.iter().for_each(|&root| objects::list(root, &mut pending));
    while let Some(address) = pending.pop() {
        if !reach.objects.insert(address) {
            continue;
        }
        let object = address.object(ruby);
        if let Some(native) = objects::data_type(object) {
            reach.blocks.extend(Some(block_of(object)).filter(|&block| block != 0));
            reach.is_partial |= match cumo::is_view(native) {
                true => objects::has_class_named(object, b"Cumo::RObject"),
                false => native.marks() && !HOLDS_NONE.contains(&native.name()),
            };
        }
        objects::list_contents(object, &mut pending);
    }
    reach
}
