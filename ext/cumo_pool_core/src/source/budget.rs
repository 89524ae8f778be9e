//! Holding one device, or the host, to its limit.

use crate::base::size::MIB;
use crate::base::sync::Mutex;
use crate::base::{Capacity, Limit, LimitCell, OutOfMemory, Refusal, Result};
use std::sync::Arc;

/// The default limit leaves a sixteenth of the card, up to this, for what CUDA
/// allocates by itself: kernels loaded late, library workspaces, thread stacks.
const MAX_HEADROOM: u64 = 512 * MIB;
const HEADROOM_DIVISOR: u64 = 16;

impl Capacity {
    fn spare(self) -> u64 {
        self.free.saturating_sub((self.total / HEADROOM_DIVISOR).min(MAX_HEADROOM))
    }
}

#[derive(Default)]
struct BudgetState {
    reserved: u64,
    first_use: Option<Capacity>,
    /// The most that was ever seen free. Managed memory that nothing has touched yet
    /// still reads as free, so what is free now cannot bound it alone.
    most_free: u64,
}

pub struct Budget {
    limit: Arc<LimitCell>,
    state: Mutex<BudgetState>,
}

impl Budget {
    pub fn new(limit: Arc<LimitCell>) -> Self {
        Self { limit, state: Mutex::default() }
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
        let known = self.state.lock().first_use;
        let capacity = known.map_or_else(measure, Ok)?;
        Ok(Self::resolve(self.limit.get(), *self.state.lock().first_use.get_or_insert(capacity)))
    }

    pub fn reserved(&self) -> u64 {
        self.state.lock().reserved
    }

    /// Claims `size` bytes, given what is free right now.
    pub fn charge(&self, size: u64, now: Capacity) -> Result<()> {
        let setting = self.limit.get();
        let mut state = self.state.lock();
        let limit = Self::resolve(setting, *state.first_use.get_or_insert(now));
        state.most_free = state.most_free.max(now.free);
        let unclaimed = now.free.min(state.most_free.saturating_sub(state.reserved));
        let available = match setting {
            Limit::Default => now.spare(),
            _ if limit > now.total => u64::MAX,
            _ => unclaimed,
        };
        let refusal = if size > limit.saturating_sub(state.reserved) {
            Refusal::Limit
        } else if size > available {
            Refusal::Taken { free: unclaimed }
        } else {
            state.reserved += size;
            return Ok(());
        };
        Err(OutOfMemory::new(size, refusal, limit, state.reserved).into())
    }

    pub fn refund(&self, size: u64) {
        self.state.lock().reserved -= size;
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
    use crate::base::Error;
    use crate::base::size::GIB;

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
