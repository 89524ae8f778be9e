//! The memory pool behind the `cumo_pool` gem. Nothing here knows Ruby.
//!
//! `docs/architecture.md` has the glossary and the order of the layers.

#[forbid(unsafe_code)]
pub mod allocator;
#[forbid(unsafe_code)]
mod arena;
pub mod base;
pub mod buffer;
pub mod driver;
#[forbid(unsafe_code)]
pub mod observe;
#[forbid(unsafe_code)]
pub mod pacer;
#[forbid(unsafe_code)]
pub mod pool;
#[forbid(unsafe_code)]
pub mod runtime;
pub mod source;
