//! The native halves of the gem's Ruby classes and modules, one in each file.

#[forbid(unsafe_code)]
mod allocator;
mod buffer;
#[forbid(unsafe_code)]
mod building_blocks;
#[forbid(unsafe_code)]
mod limits;
#[forbid(unsafe_code)]
mod memory_pool;
#[forbid(unsafe_code)]
mod replay;
#[forbid(unsafe_code)]
mod stream;
#[forbid(unsafe_code)]
mod summary;

pub use buffer::buffer_address;

use magnus::{Error, Module, RClass, RModule, Ruby, TypedData};

pub fn init(ruby: &Ruby, gem: RModule, native: RModule) -> Result<(), Error> {
    memory_pool::init(native)?;
    limits::init(native)?;
    stream::init(ruby, gem, native)?;
    allocator::init(ruby, native)?;
    buffer::init(ruby, gem, native)?;
    building_blocks::init(native)?;
    replay::init(native)?;
    summary::init(native)
}

/// Also has magnus find the class now, while `Native` is still public.
fn define_class<T: TypedData>(ruby: &Ruby, parent: RModule, name: &str) -> Result<RClass, Error> {
    parent.define_class(name, ruby.class_object()).map(|_| T::class(ruby))
}
