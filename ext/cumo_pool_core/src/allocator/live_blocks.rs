//! The state of a building block, and its record of live blocks.

use super::NAME;
use crate::base::fork::ForkGeneration;
use crate::base::sync::{Mutex, MutexGuard};
use crate::base::{Error, Owner, Result};
use rustc_hash::FxHashMap;

/// State behind a lock that a forked child never takes.
pub struct Guarded<T: Default> {
    generation: ForkGeneration,
    state: Mutex<T>,
}

impl<T: Default> Guarded<T> {
    pub fn new() -> Self {
        Self { generation: ForkGeneration::now(), state: Mutex::new(T::default()) }
    }

    pub fn check_process(&self) -> Result<()> {
        self.generation.check(NAME)
    }

    pub fn lock(&self) -> Result<MutexGuard<'_, T>> {
        self.check_process().map(|()| self.state.lock())
    }
}

impl<T: Default> Drop for Guarded<T> {
    /// Inherited state may be half changed, so even dropping it is not safe.
    fn drop(&mut self) {
        if self.generation.is_inherited() {
            std::mem::forget(std::mem::replace(&mut self.state, Mutex::new(T::default())));
        }
    }
}

/// The live blocks by address, each with its owner and a note.
pub struct LiveBlocks<T>(FxHashMap<u64, (Owner, T)>);

impl<T> Default for LiveBlocks<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Copy> LiveBlocks<T> {
    /// A null block is never freed, and so is not entered.
    pub fn insert(&mut self, address: u64, owner: Owner, note: T) {
        if address != 0 {
            self.0.insert(address, (owner, note));
        }
    }

    /// Call it before the block goes upstream, where another thread can get the address again.
    pub fn remove(&mut self, address: u64, owner: Owner) -> Result<T> {
        let &(_, note) = self.0.get(&address).filter(|entry| entry.0 == owner).ok_or(Error::UnknownBlock(address))?;
        self.0.remove(&address);
        Ok(note)
    }

    pub fn note(&self, address: u64) -> Option<T> {
        self.0.get(&address).map(|&(_, note)| note)
    }

    pub fn note_mut(&mut self, address: u64) -> Option<&mut T> {
        self.0.get_mut(&address).map(|(_, note)| note)
    }
}
