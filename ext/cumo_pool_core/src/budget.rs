//! Holding one device, or the host, to its limit.

use crate::size::MIB;
use crate::sync::Mutex;
use crate::{OutOfMemory, Refusal, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The default limit leaves a sixteenth of the card, up to this, for what CUDA
/// allocates by itself: kernels loaded late, library workspaces, thread stacks.
const MAX_HEADROOM: u64 = 512 * MIB;
const HEADROOM_DIVISOR: u64 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Capacity {
    pub free: u64,
    pub total: u64,
}

impl Capacity {
    fn spare(self) -> u64 {
        self.free.saturating_sub((self.total / HEADROOM_DIVISOR).min(MAX_HEADROOM))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// What was free at first use, less headroom.
    Default,
    Bytes(u64),
    /// Of the whole card, in parts of [`Limit::WHOLE`].
    Share(u64),
}

impl Limit {
    pub const WHOLE: u64 = 1_000_000;

    pub fn share_of(share: u64, total: u64) -> u64 {
        (u128::from(total) * u128::from(share) / u128::from(Self::WHOLE)) as u64
    }
}

/// A [`Limit`] in one word, so that no lock guards it across a fork.
#[derive(Debug)]
pub struct LimitCell(AtomicU64);

impl LimitCell {
    const DEFAULT: u64 = u64::MAX;
    const SHARES: u64 = 1 << 63;

    pub fn new(limit: Limit) -> Self {
        let cell = Self(AtomicU64::new(0));
        cell.set(limit);
        cell
    }

    pub fn set(&self, limit: Limit) {
        let word = match limit {
            Limit::Default => Self::DEFAULT,
            Limit::Bytes(bytes) => bytes.min(Self::SHARES - 1),
            Limit::Share(share) => Self::SHARES + share.min(Limit::WHOLE),
        };
        self.0.store(word, Relaxed);
    }

    pub fn get(&self) -> Limit {
        match self.0.load(Relaxed) {
            Self::DEFAULT => Limit::Default,
            word @ Self::SHARES.. => Limit::Share(word - Self::SHARES),
            bytes => Limit::Bytes(bytes),
        }
    }
}

#[derive(Default)]
struct Books {
    reserved: u64,
    first_use: Option<Capacity>,
    /// The most that was ever seen free. Managed memory that nothing has touched yet
    /// still reads as free, so what is free now cannot bound it alone.
    most_free: u64,
}

pub struct Budget {
    limit: Arc<LimitCell>,
    books: Mutex<Books>,
}

impl Budget {
    pub fn new(limit: Arc<LimitCell>) -> Self {
        Self { limit, books: Mutex::default() }
    }

    fn resolve(limit: Limit, first_use: Capacity) -> u64 {
        match limit {
            Limit::Default => first_use.spare(),
            Limit::Bytes(bytes) => bytes,
            Limit::Share(share) => Limit::share_of(share, first_use.total),
        }
    }

    /// The limit in bytes. `measure` runs only if this is the first use.
    pub fn limit(&self, measure: impl FnOnce() -> Result<Capacity>) -> Result<u64> {
        let known = self.books.lock().first_use;
        let capacity = known.map_or_else(measure, Ok)?;
        Ok(Self::resolve(self.limit.get(), *self.books.lock().first_use.get_or_insert(capacity)))
    }

    pub fn reserved(&self) -> u64 {
        self.books.lock().reserved
    }

    /// Claims `size` bytes, given what is free right now.
    pub fn charge(&self, size: u64, now: Capacity) -> Result<()> {
        let setting = self.limit.get();
        let mut books = self.books.lock();
        let limit = Self::resolve(setting, *books.first_use.get_or_insert(now));
        books.most_free = books.most_free.max(now.free);
        let unclaimed = now.free.min(books.most_free.saturating_sub(books.reserved));
        let available = match setting {
            Limit::Default => now.spare(),
            _ if limit > now.total => u64::MAX,
            _ => unclaimed,
        };
        let refusal = if size > limit.saturating_sub(books.reserved) {
            Refusal::Limit
        } else if size > available {
            Refusal::Taken { free: unclaimed }
        } else {
            books.reserved += size;
            return Ok(());
        };
        Err(OutOfMemory::new(size, refusal, limit, books.reserved).into())
    }

    pub fn refund(&self, size: u64) {
        self.books.lock().reserved -= size;
    }

    /// Takes back a charge that the driver or the kernel would not honour.
    pub fn refused(&self, size: u64, now: Capacity) -> OutOfMemory {
        self.refund(size);
        let limit = self.limit(|| Ok(now)).unwrap_or(now.total);
        OutOfMemory::new(size, Refusal::Taken { free: now.free }, limit, self.reserved())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::size::GIB;

    fn budget(limit: Limit) -> Budget {
        Budget::new(Arc::new(LimitCell::new(limit)))
    }

    fn card(free: u64) -> Capacity {
        Capacity { free, total: 16 * GIB }
    }

    fn refusal(result: Result<()>) -> Refusal {
        match result {
            Err(Error::OutOfMemory(details)) => details.refusal,
            other => panic!("not refused: {other:?}"),
        }
    }

    #[test]
    fn the_default_is_what_was_free_at_first_use_less_headroom() {
        let budget = budget(Limit::Default);
        budget.charge(9 * GIB, card(10 * GIB)).unwrap();
        // Untouched managed memory leaves the card looking free.
        assert_eq!(refusal(budget.charge(GIB, card(10 * GIB))), Refusal::Limit);
        budget.refund(9 * GIB);
        assert_eq!(refusal(budget.charge(GIB, card(GIB))), Refusal::Taken { free: GIB });
        assert_eq!(budget.reserved(), 0);
    }

    #[test]
    fn only_a_limit_above_the_card_oversubscribes() {
        let within = budget(Limit::Bytes(16 * GIB));
        within.charge(GIB, card(2 * GIB)).unwrap();
        assert_eq!(refusal(within.charge(2 * GIB, card(2 * GIB))), Refusal::Taken { free: GIB });
        assert!(budget(Limit::Bytes(17 * GIB)).charge(2 * GIB, card(GIB)).is_ok());
    }

    #[test]
    fn a_share_is_of_the_whole_card() {
        assert_eq!(budget(Limit::Share(Limit::WHOLE / 4)).limit(|| Ok(card(GIB))).unwrap(), 4 * GIB);
    }
}
