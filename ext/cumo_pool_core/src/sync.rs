//! The locks that the pool uses, named once so that a model checker can swap them.
//!
//! They are the standard library's, whose whole state is in the lock itself. A library that
//! queues waiters in one table for the whole process would hand a forked child that table,
//! with entries of threads that are gone. Poisoning is ignored, as frees must go on after a panic.

#[cfg(feature = "model-check")]
use shuttle::{sync as system, thread};
use std::sync::{PoisonError, TryLockError, TryLockResult};
use std::time::Duration;
#[cfg(not(feature = "model-check"))]
use std::{sync as system, thread};

pub use system::MutexGuard;
pub use system::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

/// Most readers leave within a few yields. One that stays is waiting for the card.
const WRITER_YIELDS: u32 = 64;
const WRITER_NAP: Duration = Duration::from_micros(100);

#[inline]
fn if_free<Guard>(attempt: TryLockResult<Guard>) -> Option<Guard> {
    match attempt {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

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
        if_free(self.0.try_lock())
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For what is seldom written. A writer never queues, so it never holds a reader up by waiting.
#[derive(Debug, Default)]
pub struct RwLock<T>(system::RwLock<T>);

impl<T> RwLock<T> {
    pub const fn new(value: T) -> Self {
        Self(system::RwLock::new(value))
    }

    #[inline]
    pub fn read(&self) -> system::RwLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// For a thread that may be reading already.
    #[inline]
    pub fn read_recursive(&self) -> system::RwLockReadGuard<'_, T> {
        self.read()
    }

    pub fn write(&self) -> system::RwLockWriteGuard<'_, T> {
        let mut yields = 0..WRITER_YIELDS;
        loop {
            match if_free(self.0.try_write()) {
                Some(guard) => return guard,
                None if yields.next().is_some() => thread::yield_now(),
                None => thread::sleep(WRITER_NAP),
            }
        }
    }
}
