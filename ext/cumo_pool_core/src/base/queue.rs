//! Contexts, streams and queues, as plain values.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Context {
    /// Never reused, unlike the handle.
    pub id: u64,
    pub device: u32,
    pub(crate) handle: usize,
}

impl Context {
    /// Stands in where memory has no context.
    pub const NONE: Self = Self { id: u64::MAX, device: 0, handle: 0 };

    /// Names a device for its budget. No call can be made in it.
    pub(crate) fn any_of(device: u32) -> Self {
        Self { device, ..Self::NONE }
    }
}

/// A `CUstream`. Its owner may destroy it at any time, so CUDA sees a handle only
/// during the call that brought it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct StreamHandle(pub usize);

impl StreamHandle {
    pub const NULL: Self = Self(0);
    /// `CU_STREAM_LEGACY`, another name for the null stream.
    pub const LEGACY: Self = Self(1);
    /// `CU_STREAM_PER_THREAD`, a different stream on every thread.
    pub const PER_THREAD: Self = Self(2);

    #[inline]
    pub fn is_null(self) -> bool {
        self.0 <= Self::LEGACY.0
    }

    /// Whether this stream is the `chosen` one. Choosing none selects every stream.
    pub fn is_selected_by(self, chosen: Option<Self>) -> bool {
        chosen.is_none_or(|chosen| chosen == self || (chosen.is_null() && self.is_null()))
    }
}

/// One stream of one context. Handles come back after a destroy; ids do not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Queue {
    pub context: Context,
    pub stream: StreamHandle,
    /// Zero for the null stream. For a foreign stream before CUDA 12, only its handle.
    pub id: u64,
}

impl Queue {
    #[inline]
    pub const fn null(context: Context) -> Self {
        Self { context, stream: StreamHandle::NULL, id: 0 }
    }

    /// For sources without a driver: each handle is a queue of its own.
    #[inline]
    pub fn without_driver(stream: StreamHandle) -> Self {
        Self { context: Context::NONE, stream, id: stream.0 as u64 }
    }
}
