//! The error that ends the retry ladder.

use super::{Origin, Setback};
use crate::observe;
use crate::ruby::process;
use cumo_pool_core::base::OutOfMemory;

pub fn exhausted(details: OutOfMemory, origin: Origin) -> Setback {
    observe::failed(&details);
    let pool_is_off = origin == Origin::Default && !process::settings().is_enabled();
    Setback::Exhausted { message: observe::out_of_memory_message(&details), pool_is_off }
}
