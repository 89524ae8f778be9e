//! Bytes over the samples of a run.

use super::ledger::slot;

/// Bytes at each sample, kept as the changes between them, so that adding a block takes constant time.
#[derive(Clone, Default)]
pub struct Curve(Vec<i64>);

impl Curve {
    /// Counts `bytes` in the samples from `first` to `last`, if there are any.
    #[inline]
    pub fn add(&mut self, first: u64, last: u64, bytes: u64) {
        if first <= last {
            *slot(&mut self.0, last as u32 + 1) -= bytes as i64;
            self.0[first as usize] += bytes as i64;
        }
    }

    /// Counts `bytes` in every sample from `first` on.
    pub fn rise(&mut self, first: u64, bytes: u64) {
        *slot(&mut self.0, first as u32) += bytes as i64;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().zip(0..).for_each(|(change, sample)| *slot(&mut self.0, sample) += change);
    }

    /// Keeps the even samples.
    pub fn halve(&mut self) {
        if let Some((&first, rest)) = self.0.split_first() {
            self.0 = [first].into_iter().chain(rest.chunks(2).map(|pair| pair.iter().sum())).collect();
        }
    }

    pub fn bytes(&self, samples: usize) -> Vec<u64> {
        let running = |sum: &mut i64, sample| {
            *sum += self.0.get(sample).unwrap_or(&0);
            Some(*sum as u64)
        };
        (0..samples).scan(0, running).collect()
    }
}
