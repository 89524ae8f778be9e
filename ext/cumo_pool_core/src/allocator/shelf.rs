//! Idle blocks, found by queue and size or by age, in logarithmic time.

use super::Block;
use crate::base::Queue;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Context id, stream id, size, and the latest first. Handles come back; these ids do not.
type Key = (u64, u64, u64, Reverse<u64>);

fn key(queue: &Queue, size: u64, turn: u64) -> Key {
    (queue.context.id, queue.id, size, Reverse(turn))
}

#[derive(Default)]
pub struct Shelf {
    blocks: BTreeMap<Key, Block>,
    by_turn: BTreeMap<u64, Key>,
    turn: u64,
    bytes: u64,
}

impl Shelf {
    pub fn count(&self) -> u64 {
        self.blocks.len() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values()
    }

    pub fn put(&mut self, block: Block) {
        self.turn += 1;
        let key = key(&block.queue, block.size, self.turn);
        self.blocks.insert(key, block);
        self.by_turn.insert(self.turn, key);
        self.bytes += block.size;
    }

    /// The smallest block of `queue` that holds `size` bytes, if `wanted` agrees.
    pub fn take_best(&mut self, queue: &Queue, size: u64, wanted: impl FnOnce(&Block) -> bool) -> Option<Block> {
        let (&key, block) = self.blocks.range(key(queue, size, u64::MAX)..=key(queue, u64::MAX, 0)).next()?;
        if wanted(block) { self.take(key) } else { None }
    }

    pub fn take_oldest(&mut self) -> Option<Block> {
        self.take(*self.by_turn.first_key_value()?.1)
    }

    pub fn take_all(&mut self, wanted: impl Fn(&Block) -> bool) -> Vec<Block> {
        let keys: Vec<Key> = self.blocks.iter().filter(|(_, block)| wanted(block)).map(|(&key, _)| key).collect();
        keys.into_iter().filter_map(|key| self.take(key)).collect()
    }

    fn take(&mut self, key: Key) -> Option<Block> {
        let (block, Reverse(turn)) = (self.blocks.remove(&key)?, key.3);
        self.by_turn.remove(&turn);
        self.bytes -= block.size;
        Some(block)
    }
}
