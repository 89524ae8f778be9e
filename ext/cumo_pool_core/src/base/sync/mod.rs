//! The locks that the pool uses, named once so that a model checker can swap them.
//!
//! The standard mutex keeps its waiters in the kernel, so a forked child inherits no queue of threads that are gone.

#[cfg(not(feature = "model-check"))]
mod brief;

#[cfg(feature = "model-check")]
use shuttle::sync as system;
#[cfg(not(feature = "model-check"))]
use std::sync as system;
use std::sync::{PoisonError, TryLockError};

#[cfg(not(feature = "model-check"))]
pub use brief::BriefMutex;
pub use system::MutexGuard;
pub use system::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
#[cfg(feature = "model-check")]
pub type BriefMutex<T> = Mutex<T>;

/// It ignores poisoning: a panic is reported where it happens, and later frees must still work.
#[derive(Debug, Default)]
pub struct Mutex<T>(system::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(system::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            tried => tried.ok(),
        }
    }
}
