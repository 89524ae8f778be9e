//! How a call from C ends: a status and a message, kept for the calling thread.

use crate::allocate::AllocationError;
use cumo_pool_core::base::Error as CoreError;
use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The numbers are the header's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum Status {
    Ok,
    OutOfMemory,
    BadArgument,
    UnknownPointer,
    UnknownPool,
    InUse,
    NoDevice,
    DriverError,
    InternalError,
}

pub enum Failure {
    Reported(Status, String),
    /// A kill or a `throw` has begun, and cannot be put off; see `ruby::interrupts`.
    Killed(magnus::Error),
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn argument(message: String) -> Self {
        Self::Reported(Status::BadArgument, message)
    }
}

impl From<AllocationError> for Failure {
    fn from(failure: AllocationError) -> Self {
        match failure {
            AllocationError::Core(error) => error.into(),
            AllocationError::Exhausted { message, .. } => Self::Reported(Status::OutOfMemory, message),
            AllocationError::Ruby(jump) => Self::Killed(jump),
        }
    }
}

impl From<CoreError> for Failure {
    fn from(error: CoreError) -> Self {
        let status = match error {
            CoreError::OutOfMemory(_) => Status::OutOfMemory,
            CoreError::Argument(_) | CoreError::OutOfRange { .. } => Status::BadArgument,
            CoreError::UnknownBlock(_) | CoreError::Freed => Status::UnknownPointer,
            CoreError::Closed(_) => Status::UnknownPool,
            CoreError::InUse { .. } => Status::InUse,
            CoreError::NoDevice(_) => Status::NoDevice,
            _ => Status::DriverError,
        };
        Self::Reported(status, error.to_string())
    }
}

/// Holds the longest message, the one for running out of memory, with room to spare.
const MESSAGE_BYTES: usize = 1024;

// Neither has a destructor, so both work while a thread or the process is ending.
thread_local! {
    static STATUS: Cell<Status> = const { Cell::new(Status::Ok) };
    static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

pub extern "C" fn last_status() -> Status {
    STATUS.get()
}

pub extern "C" fn last_error() -> *const c_char {
    if STATUS.get() == Status::Ok { c"".as_ptr() } else { MESSAGE.with(Cell::as_ptr).cast() }
}

#[cold]
fn remember(status: Status, message: &str) {
    let mut text = [0; MESSAGE_BYTES];
    let length = (0..MESSAGE_BYTES).rfind(|&length| message.is_char_boundary(length)).unwrap_or(0);
    text[..length].copy_from_slice(&message.as_bytes()[..length]);
    STATUS.set(status);
    MESSAGE.set(text);
}

/// Runs the body of an entry point, and lets no panic out. The caller holds nothing to drop.
pub fn record<T>(call: impl FnOnce() -> Outcome<T>) -> Option<T> {
    match catch_unwind(AssertUnwindSafe(call)).map_err(drop) {
        Ok(Ok(value)) => {
            STATUS.set(Status::Ok);
            return Some(value);
        }
        Ok(Err(Failure::Reported(status, message))) => remember(status, &message),
        // SAFETY: no lock is held, and nothing in our frames is left to drop.
        Ok(Err(Failure::Killed(jump))) => unsafe { magnus::rb_sys::resume_error(jump) },
        Err(()) => remember(Status::InternalError, "a bug in cumo_pool, described on standard error"),
    }
    None
}
