//! Holding one device, or the host, to its limit.

use super::room::Room;
use crate::base::size::MIB;
use crate::base::sync::Mutex;
use crate::base::{Capacity, Kind, Limit, Limits, OutOfMemory, Refusal, Result};
use std::sync::Arc;

/// The default limit leaves a sixteenth of the card, up to this, for what CUDA
/// allocates by itself: kernels loaded late, library workspaces, thread stacks.
const MAX_HEADROOM: u64 = 512 * MIB;
const HEADROOM_DIVISOR: u64 = 16;

#[derive(Default)]
struct BudgetState {
    room: Room,
    /// The part of the headroom that a program with no other way out was given.
    yielded: u64,
}

impl BudgetState {
    fn total(&self) -> u64 {
        self.room.latest().map_or(0, |capacity| capacity.total)
    }

    fn full_headroom(&self) -> u64 {
        (self.total() / HEADROOM_DIVISOR).min(MAX_HEADROOM)
    }

    fn headroom(&self) -> u64 {
        self.full_headroom().saturating_sub(self.yielded)
    }

    fn resolve(&self, limit: Limit) -> u64 {
        match limit {
            Limit::Default => self.room.fits().saturating_sub(self.headroom()),
            Limit::Bytes(bytes) => bytes,
            Limit::Share(share) => Limit::share_of(share, self.total()),
        }
    }

    /// The default limit can rise as far as the card's size.
    fn ceiling(&self, limit: Limit) -> u64 {
        if limit == Limit::Default { self.total() } else { self.resolve(limit) }
    }

    /// Under the default limit, others are the cause if the request could never fit beside them, or if
    /// they hold more than we do.
    fn refusal(&self, size: u64, limit: Limit) -> OutOfMemory {
        let (reserved, fits, ceiling) = (self.room.reserved(), self.room.fits(), self.ceiling(limit));
        let fits_alone = size <= ceiling.saturating_sub(reserved);
        let (is_taken, refusing) = match limit {
            Limit::Default => (size > fits || (fits_alone && ceiling.saturating_sub(fits) > reserved), fits),
            _ => (fits_alone, ceiling),
        };
        if is_taken && size <= ceiling {
            OutOfMemory::new(size, Refusal::Taken { free: self.room.unclaimed() }, ceiling, reserved)
        } else {
            OutOfMemory::new(size, Refusal::Limit, refusing, reserved)
        }
    }
}

fn is_lazy(kind: Kind) -> bool {
    matches!(kind, Kind::Managed | Kind::Host)
}

pub struct Budget {
    limits: Arc<Limits>,
    device: usize,
    /// Whether a limit above the total lets the driver or the kernel page memory out.
    can_oversubscribe: bool,
    state: Mutex<BudgetState>,
}

impl Budget {
    pub fn new(limits: Arc<Limits>, device: usize, can_oversubscribe: bool) -> Self {
        Self { limits, device, can_oversubscribe, state: Mutex::default() }
    }

    fn setting(&self) -> Limit {
        self.limits.get(self.device)
    }

    /// Tells the budget what is free right now.
    pub fn read(&self, now: Capacity) {
        self.state.lock().room.read(now);
    }

    /// The same, when `resident` of our bytes are known to be on the card.
    pub fn read_knowing(&self, now: Capacity, resident: u64) {
        self.state.lock().room.read_knowing(now, resident);
    }

    /// Whether `size` bytes are refused only because our own memory may be what reads as free.
    pub fn doubts(&self, size: u64) -> bool {
        let state = self.state.lock();
        let (room, setting) = (&state.room, self.setting());
        let allowed = state.ceiling(setting).saturating_sub(room.reserved());
        size > room.unclaimed() && size <= allowed.min(room.latest().map_or(0, |latest| latest.free))
    }

    fn measured(&self, measure: impl FnOnce() -> Result<Capacity>, ask: fn(&BudgetState, Limit) -> u64) -> Result<u64> {
        if self.state.lock().room.latest().is_none() {
            self.read(measure()?);
        }
        let state = self.state.lock();
        Ok(ask(&state, self.setting()))
    }

    /// The limit in bytes, as of the latest reading. `measure` runs only if there has been none.
    pub fn limit(&self, measure: impl FnOnce() -> Result<Capacity>) -> Result<u64> {
        self.measured(measure, BudgetState::resolve)
    }

    /// The most that the limit can become unless the user changes it.
    pub fn ceiling(&self, measure: impl FnOnce() -> Result<Capacity>) -> Result<u64> {
        self.measured(measure, BudgetState::ceiling)
    }

    pub fn reserved(&self) -> u64 {
        self.state.lock().room.reserved()
    }

    /// If only the headroom refuses `size` bytes, gives up enough of it, and half of the rest. So a program that
    /// grows inside it runs out a logarithmic number of times.
    pub fn yield_headroom(&self, size: u64) {
        let mut state = self.state.lock();
        if let Some(rest) = state.room.unclaimed().checked_sub(size).filter(|&rest| rest < state.headroom()) {
            state.yielded = state.full_headroom() - rest / 2;
        }
    }

    /// Claims `size` bytes, given what is free right now.
    pub fn charge(&self, kind: Kind, size: u64, now: Capacity) -> Result<()> {
        let mut state = self.state.lock();
        state.room.read(now);
        let setting = self.setting();
        let (limit, unclaimed) = (state.resolve(setting), state.room.unclaimed());
        let oversubscribes = self.can_oversubscribe && setting != Limit::Default && limit > now.total;
        if size > limit.saturating_sub(state.room.reserved()) || (size > unclaimed && !oversubscribes) {
            return Err(state.refusal(size, setting).into());
        }
        state.room.claim(size, is_lazy(kind));
        if state.room.unclaimed() >= state.full_headroom() {
            state.yielded = 0;
        }
        Ok(())
    }

    pub fn refund(&self, kind: Kind, size: u64) {
        self.state.lock().room.refund(size, is_lazy(kind));
    }

    /// Takes back a charge that the driver or the kernel would not honour.
    pub fn refused(&self, kind: Kind, size: u64, now: Capacity) -> OutOfMemory {
        self.refund(kind, size);
        let state = self.state.lock();
        let ceiling = state.ceiling(self.setting());
        OutOfMemory::new(size, Refusal::Taken { free: now.free }, ceiling, state.room.reserved())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Error;
    use crate::base::size::GIB;

    fn budget(limit: Limit) -> Budget {
        Budget::new(Arc::new(Limits::new(limit)), 0, true)
    }

    fn card(free: u64) -> Capacity {
        Capacity { free, total: 16 * GIB }
    }

    fn refusal(budget: &Budget, size: u64, free: u64) -> Option<Refusal> {
        match budget.charge(Kind::Managed, size, card(free)) {
            Err(Error::OutOfMemory(details)) => Some(details.refusal),
            other => other.map(|()| None).unwrap(),
        }
    }

    #[test]
    fn the_default_is_what_others_leave_less_headroom() {
        let budget = budget(Limit::Default);
        assert_eq!(refusal(&budget, 9 * GIB, 10 * GIB), None);
        // Untouched managed memory leaves the card looking free.
        assert_eq!(refusal(&budget, GIB, 10 * GIB), Some(Refusal::Limit));
        budget.refund(Kind::Managed, 9 * GIB);
        assert_eq!(refusal(&budget, GIB, GIB), Some(Refusal::Taken { free: GIB }));
        assert_eq!(budget.reserved(), 0);
    }

    #[test]
    fn yielded_headroom_comes_back_with_the_room() {
        let budget = budget(Limit::Default);
        budget.read(card(400 * MIB));
        budget.yield_headroom(100 * MIB);
        assert_eq!(budget.limit(|| unreachable!()).unwrap(), 250 * MIB);
        assert_eq!(refusal(&budget, MIB, 4 * GIB), None);
        assert_eq!(budget.limit(|| unreachable!()).unwrap(), 4 * GIB - MAX_HEADROOM);
    }

    #[test]
    fn only_a_limit_above_the_card_oversubscribes() {
        let within = budget(Limit::Bytes(16 * GIB));
        assert_eq!(refusal(&within, GIB, 2 * GIB), None);
        assert_eq!(refusal(&within, 2 * GIB, 2 * GIB), Some(Refusal::Taken { free: GIB }));
        assert_eq!(refusal(&budget(Limit::Bytes(17 * GIB)), 2 * GIB, GIB), None);
    }

    #[test]
    fn a_share_is_of_the_whole_card() {
        assert_eq!(budget(Limit::Share(Limit::WHOLE / 4)).limit(|| Ok(card(GIB))).unwrap(), 4 * GIB);
    }
}
