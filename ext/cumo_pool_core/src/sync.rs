//! The locks that the pool uses, named once so that a model checker can swap them.

pub use parking_lot::{Mutex, MutexGuard, RwLock};
pub use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
