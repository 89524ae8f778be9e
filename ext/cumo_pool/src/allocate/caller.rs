//! Who is allocating, and so what the retry ladder may do on their thread.

use crate::ruby::error::{self, OrRaise};
use crate::ruby::{gvl, interrupts};
use crate::vm;
use cumo_pool_core::base::{Error as CoreError, OutOfMemory, status};
use magnus::prelude::*;
use magnus::{Error, RObject, Ruby};

#[derive(Clone, Copy)]
pub enum Caller<'a> {
    /// Cumo, in the middle of an operation. It keeps the GVL, as Cumo's own pool does: to get it back would take
    /// a time slice for each busy thread, and those would use up the room that it has made.
    Array(&'a Ruby),
    Buffer(&'a Ruby),
    /// The C API: any thread, with or without the GVL, and expecting no exception.
    Native,
}

/// How much of Ruby a step of the ladder may use.
#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    /// Only C functions that check for no interrupt.
    Functions(&'a Ruby),
    Methods(&'a Ruby),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The default pools, on or off.
    Default,
    Chosen,
}

/// Why there is no block.
pub enum AllocationError {
    Core(CoreError),
    /// Every step failed. With the pool off, Cumo's users expect `RuntimeError`.
    Exhausted {
        message: String,
        pool_is_off: bool,
        details: Box<OutOfMemory>,
    },
    /// An interrupt, or what a handler raised.
    Ruby(Error),
}

impl From<CoreError> for AllocationError {
    fn from(error: CoreError) -> Self {
        Self::Core(error)
    }
}

impl<T> OrRaise<T> for Result<T, AllocationError> {
    fn or_raise(self, ruby: &Ruby) -> Result<T, Error> {
        self.map_err(|failure| match failure {
            AllocationError::Core(error) => error::to_ruby(ruby, &error),
            AllocationError::Exhausted { message, pool_is_off, details } => {
                out_of_memory(ruby, message, pool_is_off, &details).unwrap_or_else(|interrupt| interrupt)
            }
            AllocationError::Ruby(error) => error,
        })
    }
}

fn out_of_memory(ruby: &Ruby, message: String, pool_is_off: bool, details: &OutOfMemory) -> Result<Error, Error> {
    let exception = match pool_is_off {
        true => ruby.get_inner(&error::CUDA).new_instance((format!("{message} (error={})", status::OUT_OF_MEMORY),)),
        false => ruby.get_inner(&error::OUT_OF_MEMORY).new_instance((message,)),
    }?;
    super::rescues::watch_for(ruby, exception)?;
    let object = RObject::try_convert(exception.as_value())?;
    object.ivar_set("@requested_bytes", details.requested)?;
    object.ivar_set("@live_bytes", details.live())?;
    object.ivar_set("@limit_bytes", details.limit)?;
    Ok(exception.into())
}

impl Caller<'_> {
    /// Ruby, if this thread may run it.
    pub fn ruby(self) -> Option<Ruby> {
        match self {
            Self::Array(ruby) | Self::Buffer(ruby) => Some(Ruby::get_with(ruby.qnil())),
            Self::Native => vm::ruby_if_usable(),
        }
    }

    /// Runs `work`, which may wait for the card, without the GVL where the caller allows that.
    pub(super) fn waiting<T>(self, work: impl FnOnce() -> T) -> Result<T, Error> {
        match self {
            Self::Native | Self::Array(_) => Ok(work()),
            Self::Buffer(_) => gvl::without(work),
        }
    }

    /// Runs `climb` with as much of Ruby as this thread may use, if any. A C caller's interrupts are held back for all
    /// of it, because a second hold could not tell whether the first had left one queued.
    pub(super) fn with_access<T>(self, climb: impl Fn(Option<Access>) -> T) -> Result<T, Error> {
        let Some(ruby) = self.ruby() else { return Ok(climb(None)) };
        if !matches!(self, Self::Native) {
            return Ok(climb(Some(Access::Methods(&ruby))));
        }
        let mut outcome = None;
        if interrupts::can_hold(&ruby) {
            interrupts::hold(&ruby, &mut || {
                outcome = Some(climb(Some(Access::Methods(&ruby))));
                Ok(())
            })?;
        }
        Ok(outcome.unwrap_or_else(|| climb(Some(Access::Functions(&ruby)))))
    }
}
