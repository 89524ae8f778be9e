//! The one way to a block, for Cumo's arrays, buffers and the C API: the warm path, else the retry
//! ladder, and then the reports.

#[forbid(unsafe_code)]
mod caller;
#[forbid(unsafe_code)]
mod diagnosis;
pub mod idle;
#[forbid(unsafe_code)]
mod ladder;
#[forbid(unsafe_code)]
mod new_pool;
#[forbid(unsafe_code)]
pub mod quota;
pub mod rescues;
#[forbid(unsafe_code)]
pub mod route;

pub use caller::{AllocationError, Caller, Origin};
pub use new_pool::new_pool;

use crate::ruby::process;
use crate::vm::stacks;
use crate::{gc, observe};
use cumo_pool_core::allocator::{Block, Effort, Request};
use cumo_pool_core::base::{Error, Result};
use cumo_pool_core::runtime::Runtime;
use magnus::Ruby;

/// What [`block`] does for a warm array of the default pools, with a bare address. It gives nothing, and
/// has done nothing, in any other case.
#[inline(always)]
pub fn warm_array(ruby: &Ruby, request: &Request) -> Option<u64> {
    let is_plain = !observe::is_watching() && !quota::is_any_open() && route::current(ruby).is_none();
    let runtime = process::started().filter(|_| is_plain)?;
    runtime.try_allocate_array(request).inspect(|_| gc::pace(runtime))
}

/// `attempt` tries once, at the effort in the request that it is given, and holds no lock when it returns.
#[inline]
pub fn block(
    caller: Caller,
    origin: Origin,
    request: Request,
    attempt: impl Fn(&Runtime, Request) -> Result<Block>,
) -> Result<Block, AllocationError> {
    let runtime = process::runtime()?;
    let bounded = (quota::is_any_open() && !matches!(caller, Caller::Native)).then(|| caller.ruby()).flatten();
    if let Some(ruby) = &bounded
        && let Some(refusal) = quota::refusal(ruby, runtime, request.size).map_err(AllocationError::Ruby)?
    {
        return Err(diagnosis::exhausted(refusal, Origin::Chosen));
    }
    let block = match attempt(runtime, Request { effort: Effort::Cached, ..request }) {
        Err(Error::NeedsMoreEffort | Error::OutOfMemory(_)) => {
            // Cumo's hook has done so already, and a thread that cannot collect may have a small stack.
            if !matches!(caller, Caller::Array(_)) && caller.ruby().is_some() {
                stacks::wipe();
            }
            ladder::climb(caller, origin, request.size, &|runtime, effort| {
                attempt(runtime, Request { effort, ..request })
            })
            .inspect(|_| idle::watch(runtime))?
        }
        done => done?,
    };
    if !matches!(caller, Caller::Native) {
        gc::pace(runtime);
    }
    bounded.inspect(|ruby| quota::charge(ruby, block.address, block.size));
    observe::allocated(|| caller.ruby(), request.size, &block, origin == Origin::Default);
    Ok(block)
}

/// Before the block of an array or a buffer becomes reusable, on any thread.
#[inline]
pub fn freeing(address: u64) {
    quota::freeing(address);
    observe::freeing(address);
}

/// The same, where the program is known to have asked for the free.
pub fn freeing_by_hand(address: u64) {
    quota::freeing(address);
    observe::freeing_by_hand(address);
}
