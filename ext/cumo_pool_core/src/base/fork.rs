//! Telling a process's own state from what it inherited through `fork`.
//!
//! Inherited state is never touched: another thread may have held its locks at the
//! fork, and its CUDA memory belongs to the parent.

use super::{Error, Result};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// Whether this process was forked from one that had used the pool.
#[inline]
pub fn is_child() -> bool {
    FORKS.load(Ordering::Relaxed) > 0
}

/// The number of forks before a value was made. It is cheaper to check than a process id.
#[derive(Debug, Clone, Copy)]
pub struct ForkGeneration(u32);

impl ForkGeneration {
    pub fn now() -> Self {
        // Not a `Once`, which a fork could catch locked. Counting a fork twice does no harm.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handler only touches an atomic, which is safe in a forked child.
            WATCHING.fetch_or(unsafe { libc::pthread_atfork(None, None, Some(count_fork)) } == 0, Ordering::Release);
        }
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }

    /// Fails in a forked child, naming `what` it tried to use.
    #[inline]
    pub fn check(self, what: &'static str) -> Result<()> {
        if self.is_inherited() { Err(Error::Forked(what)) } else { Ok(()) }
    }
}

/// A static that a forked child makes afresh. Values are never dropped, so they can
/// be used from static destructors at exit.
pub struct PerProcess<T> {
    current: AtomicPtr<(ForkGeneration, T)>,
    shared: PhantomData<T>,
}

impl<T> PerProcess<T> {
    pub const fn empty() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), shared: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null or a leaked box, published with release ordering.
        let (generation, value) = unsafe { self.current.load(Ordering::Acquire).as_ref() }?;
        (!generation.is_inherited()).then_some(value)
    }

    /// Racing threads may each call `make`; one value wins.
    #[inline]
    pub fn get_or_try_init<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        match self.get() {
            Some(value) => Ok(value),
            None => Ok(self.publish(make()?)),
        }
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.publish(make()))
    }

    #[cold]
    fn publish(&self, value: T) -> &T {
        let fresh = Box::into_raw(Box::new((ForkGeneration::now(), value)));
        loop {
            let seen = self.current.load(Ordering::Acquire);
            if let Some(winner) = self.get() {
                // SAFETY: `fresh` came from a box above and was never published.
                drop(unsafe { Box::from_raw(fresh) });
                return winner;
            }
            if self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire).is_ok() {
                // SAFETY: published values are never freed.
                return unsafe { &(*fresh).1 };
            }
        }
    }
}
