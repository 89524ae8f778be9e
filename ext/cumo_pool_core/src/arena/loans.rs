//! Blocks that other queues use. When one is freed it is held back, until its pool has seen that work end.

use super::Arena;
use super::node::{NodeId, NodeState};
use crate::base::Owner;
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Loans {
    /// Each with its stamp, the oldest first.
    pub held: VecDeque<(u64, NodeId)>,
    /// Counts the events after which unknown work may be pending.
    stamp: u64,
    /// All work up to this stamp has ended.
    settled: u64,
}

impl Arena {
    pub fn lend(&mut self, address: u64) {
        self.table.find(&self.nodes, address).inspect(|&id| self.nodes[id].state.lend());
    }

    /// For the end of the arena's stream. Gives the stamp after which its free blocks can serve any queue.
    pub fn lend_all(&mut self, is_idle: bool) -> u64 {
        self.nodes.all.iter_mut().for_each(|node| node.state.lend());
        self.loans.stamp += u64::from(!is_idle);
        if is_idle { 0 } else { self.loans.stamp }
    }

    #[cold]
    pub(super) fn free_lent(&mut self, id: NodeId, owner: Owner) -> Option<u64> {
        let node = Some(&mut self.nodes[id]).filter(|node| node.state == NodeState::Lent(owner))?;
        node.state = NodeState::Recent;
        self.counters.used -= node.size;
        self.loans.stamp += 1;
        self.loans.held.push_back((self.loans.stamp, id));
        Some(node.size)
    }

    pub fn stamp(&self) -> u64 {
        self.loans.stamp
    }

    pub fn has_settled(&self, stamp: u64) -> bool {
        stamp <= self.loans.settled
    }

    pub fn holds_blocks(&self) -> bool {
        !self.loans.held.is_empty()
    }

    /// Notes that all work from before `stamp` has ended, and frees for use what waited for that.
    pub fn settle(&mut self, stamp: u64) {
        self.loans.settled = self.loans.settled.max(stamp.min(self.loans.stamp));
        while let Some(&(_, id)) = self.loans.held.front().filter(|(held, _)| *held <= stamp) {
            self.loans.held.pop_front();
            self.merge_now(id);
        }
    }
}
