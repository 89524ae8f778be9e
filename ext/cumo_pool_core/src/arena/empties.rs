//! Finding the oldest empty segment that fits, in logarithmic time.
//!
//! Taking the oldest makes a repeated workload repeat its layout, so it stops growing.

/// A tournament over segments in order of age. A leaf is its segment's size while
/// that is empty, else zero; `tree[i] = max(tree[2i], tree[2i + 1])`.
#[derive(Default)]
pub struct Empties {
    tree: Vec<u64>,
    segments: Vec<u32>,
}

impl Empties {
    fn leaves(&self) -> usize {
        self.tree.len() / 2
    }

    /// Adds the youngest segment, as not empty, and returns its rank.
    pub fn push(&mut self, segment: u32) -> usize {
        let rank = self.segments.len();
        if rank == self.leaves() {
            let old = std::mem::replace(&mut self.tree, vec![0; (rank * 4).max(2)]);
            for (rank, &size) in old[rank..].iter().enumerate() {
                self.set(rank, size);
            }
        }
        self.segments.push(segment);
        rank
    }

    /// Every segment, empty or not, oldest first.
    pub fn by_age(&self) -> &[u32] {
        &self.segments
    }

    pub fn get(&self, rank: usize) -> u64 {
        self.tree[self.leaves() + rank]
    }

    #[inline]
    pub fn set(&mut self, rank: usize, mut size: u64) {
        let mut at = self.leaves() + rank;
        while self.tree[at] != size {
            self.tree[at] = size;
            if at == 1 {
                break;
            }
            size = size.max(self.tree[at ^ 1]);
            at /= 2;
        }
    }

    #[inline]
    pub fn largest(&self) -> u64 {
        self.tree.get(1).copied().unwrap_or(0)
    }

    /// The oldest empty segment of at least `size` that `accept` takes.
    #[inline]
    pub fn find(&self, size: u64, accept: impl Fn(u32) -> bool) -> Option<u32> {
        if self.largest() < size {
            return None;
        }
        let mut at = 1;
        loop {
            while at < self.leaves() {
                at = 2 * at + usize::from(self.tree[2 * at] < size);
            }
            let segment = self.segments[at - self.leaves()];
            if accept(segment) {
                return Some(segment);
            }
            // Climb to the nearest subtree on the right that has a fit.
            while at % 2 == 1 || self.tree[at + 1] < size {
                if at == 1 {
                    return None;
                }
                at /= 2;
            }
            at += 1;
        }
    }
}
