//! The locks that the pool uses, named once so that a model checker can swap them.
//!
//! parking_lot queues waiters in one table for the whole process, and a forked child inherits
//! that table with the entries of threads that are gone. So a child never queues: it polls.

#[cfg(not(feature = "model-check"))]
mod brief;
#[cfg(feature = "model-check")]
#[forbid(unsafe_code)]
mod model;

use crate::base::fork;
#[cfg(feature = "model-check")]
use model as system;
#[cfg(not(feature = "model-check"))]
use parking_lot as system;
#[cfg(feature = "model-check")]
use shuttle::{sync::atomic, thread};
use std::time::Duration;
#[cfg(not(feature = "model-check"))]
use std::{sync::atomic, thread};

pub use atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
#[cfg(not(feature = "model-check"))]
pub use brief::BriefMutex;
pub use system::MutexGuard;
#[cfg(feature = "model-check")]
pub type BriefMutex<T> = Mutex<T>;

/// Most locks are released within a few yields. A holder that takes longer is waiting for the card.
const YIELDS: u32 = 64;
const NAP: Duration = Duration::from_micros(100);

#[cold]
fn poll<Guard>(attempt: impl Fn() -> Option<Guard>) -> Guard {
    let mut yields = 0..YIELDS;
    loop {
        match attempt() {
            Some(guard) => return guard,
            None if yields.next().is_some() => thread::yield_now(),
            None => thread::sleep(NAP),
        }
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
        if fork::is_child() { self.try_lock().unwrap_or_else(|| poll(|| self.try_lock())) } else { self.0.lock() }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock()
    }
}

/// For what is seldom written. A writer never queues, so a thread that is reading may read again.
#[derive(Debug, Default)]
pub struct RwLock<T>(system::RwLock<T>);

impl<T> RwLock<T> {
    pub const fn new(value: T) -> Self {
        Self(system::RwLock::new(value))
    }

    #[inline]
    pub fn read(&self) -> system::RwLockReadGuard<'_, T> {
        if fork::is_child() { poll(|| self.0.try_read()) } else { self.0.read() }
    }

    pub fn write(&self) -> system::RwLockWriteGuard<'_, T> {
        poll(|| self.0.try_write())
    }
}
