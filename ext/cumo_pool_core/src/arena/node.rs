//! The record of one block, and the table that holds them all.

use crate::base::Owner;
use std::ops::{Index, IndexMut};

pub type NodeId = u32;
pub const NIL: NodeId = NodeId::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeState {
    Used(Owner),
    /// Used, and maybe on other queues than the arena's.
    Lent(Owner),
    /// Freed but not merged yet. It is still in the address table, and its neighbours take it for used.
    Recent,
    /// In a bin, where a neighbour can merge with it.
    Free,
}

impl NodeState {
    pub fn lend(&mut self) {
        if let Self::Used(owner) = *self {
            *self = Self::Lent(owner);
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Node {
    pub address: u64,
    pub size: u64,
    /// How much of it counts in `total_bytes`: all of a used block, and of a free one what has been used since the
    /// cache was last emptied.
    pub cut: u64,
    /// Neighbours by address within the segment.
    pub before: NodeId,
    pub after: NodeId,
    /// Links in a bin while free. `next` also chains used nodes in the address table,
    /// and spare nodes to each other. `prev` also chains recent ones.
    pub prev: NodeId,
    pub next: NodeId,
    pub segment: u32,
    pub state: NodeState,
    pub class: super::Class,
}

pub struct Nodes {
    /// The spare ones too.
    pub all: Vec<Node>,
    spare: NodeId,
}

impl Nodes {
    pub fn new() -> Self {
        Self { all: Vec::new(), spare: NIL }
    }

    #[inline]
    pub fn add(&mut self, node: Node) -> NodeId {
        let id = self.spare;
        if id == NIL {
            return self.push(node);
        }
        self.spare = self[id].next;
        self[id] = node;
        id
    }

    #[cold]
    fn push(&mut self, node: Node) -> NodeId {
        if self.all.len() == self.all.capacity() {
            // By a quarter: doubling could leave 96 bytes a block where 48 are needed.
            self.all.reserve_exact(self.all.len() / 4 + 64);
        }
        self.all.push(node);
        (self.all.len() - 1) as NodeId
    }

    #[inline]
    pub fn remove(&mut self, id: NodeId) {
        self[id].next = self.spare;
        self.spare = id;
    }

    /// The nodes from `first` on, by their `next` links.
    pub fn chain(&self, first: NodeId) -> impl Iterator<Item = NodeId> {
        self.follow(first, |node| node.next)
    }

    /// The nodes from `first` to the end of its segment.
    pub fn row(&self, first: NodeId) -> impl Iterator<Item = NodeId> {
        self.follow(first, |node| node.after)
    }

    fn follow(&self, mut id: NodeId, link: impl Fn(&Node) -> NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::from_fn(move || {
            (id != NIL).then(|| {
                let next = link(&self[id]);
                std::mem::replace(&mut id, next)
            })
        })
    }

    /// How many nodes stand for a block. Linear.
    pub fn in_use(&self) -> usize {
        self.all.len() - self.chain(self.spare).count()
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    #[inline]
    fn index(&self, id: NodeId) -> &Node {
        &self.all[id as usize]
    }
}

impl IndexMut<NodeId> for Nodes {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.all[id as usize]
    }
}
