//! Everything that can go wrong.

use super::{OutOfMemory, status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    OutOfMemory(Box<OutOfMemory>),
    #[error("the request needs more effort than its caller allowed")]
    NeedsMoreEffort,
    #[error("{call} failed: {text} (error={code})")]
    Driver { call: &'static str, code: u32, text: String },
    #[error("the CUDA driver is present but unusable: {0}; set CUMO_MEMORY_POOL_BACKEND=host to run without it")]
    BrokenDriver(String),
    #[error("no GPU: {0}")]
    NoDevice(String),
    #[error("the CUDA context that owned this memory has been destroyed")]
    ContextDestroyed,
    #[error("{0} is being captured into a graph; allocate, copy and wait before the capture begins or after it ends")]
    Captured(&'static str),
    #[error("{0} cannot be used in a forked child, because its parent used it first; fork before the first use")]
    Forked(&'static str),
    #[error("{0:#x} is not a live block of this allocator: an unknown pointer or a double free")]
    UnknownBlock(u64),
    /// The text names the argument.
    #[error("{0}")]
    Argument(String),
    #[error("offset {offset} and length {length} are out of range for a buffer of {size} bytes")]
    OutOfRange { offset: u64, length: u64, size: u64 },
    #[error("the buffer has been freed")]
    Freed,
    #[error("the {0} has been closed")]
    Closed(&'static str),
    #[error("cannot close a pool with live buffers: {blocks} still hold {bytes} bytes")]
    InUse { blocks: u64, bytes: u64 },
}

impl Error {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory(_))
    }

    /// Adds what only the caller knows to a refusal. Any other error stays as it is.
    pub(crate) fn amend_out_of_memory(mut self, amend: impl FnOnce(&mut OutOfMemory)) -> Self {
        if let Self::OutOfMemory(details) = &mut self {
            amend(details);
        }
        self
    }

    /// The driver is shutting down with the process, which frees everything anyway.
    pub fn is_unloading(&self) -> bool {
        self.status() == status::DEINITIALIZED
    }

    /// The nearest CUDA status code. The driver and the runtime number these alike.
    pub fn status(&self) -> u32 {
        match self {
            Self::OutOfMemory(_) => status::OUT_OF_MEMORY,
            Self::Driver { code, .. } => *code,
            Self::BrokenDriver(_) | Self::Forked(_) => status::NOT_INITIALIZED,
            Self::NoDevice(_) => status::NO_DEVICE,
            Self::ContextDestroyed => status::CONTEXT_IS_DESTROYED,
            Self::Captured(_) => status::CAPTURE_UNSUPPORTED,
            _ => status::INVALID_VALUE,
        }
    }
}

impl From<OutOfMemory> for Error {
    fn from(details: OutOfMemory) -> Self {
        Self::OutOfMemory(Box::new(details))
    }
}
