//! `CumoPool::Buffer`.
//!
//! Whatever may wait, for the card or for another thread's hold on the buffer, runs
//! without the GVL. So no thread ever waits for the GVL while it holds a buffer.

use super::allocator::RubyAllocator;
use super::stream;
use crate::allocate::{self, Caller, Origin, route};
use crate::ruby::error::{self, OrRaise};
use crate::ruby::{argument, gvl, process};
use crate::ruby::{function, method};
use crate::vm::objects;
use crate::{gc, scope};
use cumo_pool_core::allocator::Request;
use cumo_pool_core::base::{Owner, Result as CoreResult};
use cumo_pool_core::buffer::Buffer;
use cumo_pool_core::runtime::Runtime;
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue, protect};
use magnus::typed_data::Obj;
use magnus::{Error, RModule, RString, Ruby, Symbol, Value};
use std::sync::OnceLock;

#[derive(magnus::TypedData)]
#[magnus(class = "CumoPool::Buffer", free_immediately, frozen_shareable, size)]
pub struct RubyBuffer {
    inner: Buffer,
    pitch: Option<u64>,
    origin: Origin,
    /// The line of the scope that freed it.
    freed_at: OnceLock<Box<str>>,
}

impl magnus::DataTypeFunctions for RubyBuffer {
    fn size(&self) -> usize {
        size_of::<Self>() + if self.inner.is_freed() { 0 } else { self.inner.size() as usize }
    }
}

/// Rows on the card start on a multiple of this, so that a warp reads them in whole sectors.
const PITCH_STEP: u64 = 32;

/// A short String may share the bytes inside another object's slot, which compaction can move while the GVL
/// is released. No Ruby has slots this large.
const MOST_EMBEDDED_BYTES: usize = 4096;

type Returned = Result<Obj<RubyBuffer>, Error>;

/// `from` is nil for the thread's own choice, or else the default pool.
fn allocate(ruby: &Ruby, from: Option<&RubyAllocator>, size: Value, stream: Value, zero: bool) -> Returned {
    RubyBuffer::create(ruby, from, argument::bytes(ruby, "size", size)?, None, stream, zero)
}

fn allocate_pitched(
    ruby: &Ruby,
    from: &RubyAllocator,
    width: Value,
    rows: Value,
    stream: Value,
    zero: bool,
) -> Returned {
    let (width, rows) = (argument::exact::<u64>(ruby, "width_bytes", width)?, argument::exact(ruby, "rows", rows)?);
    let pitch = width.checked_next_multiple_of(if from.is_on_card() { PITCH_STEP } else { 1 });
    let overflow = || Error::new(ruby.exception_arg_error(), format!("width_bytes * rows overflows: {width} * {rows}"));
    let size = pitch.and_then(|pitch| pitch.checked_mul(rows)).ok_or_else(overflow)?;
    RubyBuffer::create(ruby, Some(from), size, pitch, stream, zero)
}

/// Zero for anything but a live buffer.
pub fn buffer_address(object: Value) -> u64 {
    let is_buffer = objects::data_type(object).is_some_and(|of| of.name() == b"CumoPool::Buffer");
    is_buffer.then(|| <&RubyBuffer>::try_convert(object).ok()?.inner.address().ok()).flatten().unwrap_or(0)
}

impl RubyBuffer {
    fn create(
        ruby: &Ruby,
        from: Option<&RubyAllocator>,
        size: u64,
        pitch: Option<u64>,
        on: Value,
        zero: bool,
    ) -> Returned {
        let stream = stream::from_value(ruby, on)?;
        let allocator = from.map(|allocator| allocator.inner.clone()).or_else(|| route::current(ruby));
        let origin = if allocator.is_some() { Origin::Chosen } else { Origin::Default };
        let attempt =
            |runtime: &Runtime, request: Request| stream.now(|at| runtime.allocate(allocator.as_ref(), request.on(at)));
        let block =
            allocate::block(Caller::Buffer(ruby), origin, Request::new(size, Owner::Buffer), attempt).or_raise(ruby)?;
        let runtime = process::runtime().or_raise(ruby)?;
        let allocator = allocator.unwrap_or_else(|| runtime.defaults.clone());
        // SAFETY: Ruby can build allocators only over real memory, and only buffers free as `Owner::Buffer`.
        let inner = unsafe { Buffer::new(&runtime.gauge, &runtime.quarantine, allocator, block, size, stream) };
        let buffer = Self { inner, pitch, origin, freed_at: OnceLock::new() };
        gc::report(size as isize);
        if zero {
            buffer.waiting(ruby, |inner| inner.zero(0, size))?;
        }
        let buffer = ruby.obj_wrap(buffer);
        if scope::is_any_open() {
            scope::adopt(ruby, buffer.as_value(), 0);
        }
        Ok(buffer)
    }

    fn free_for_scope(ruby: &Ruby, this: &Self, line: String) -> Result<(), Error> {
        Self::free(ruby, this).map(|()| _ = this.freed_at.set(line.into()))
    }

    /// The buffer, unless a scope has freed it. Its own error would not name the cause.
    fn usable(&self, ruby: &Ruby) -> Result<&Buffer, Error> {
        let refuse =
            |line: &str| Err(scope::freed_error(ruby, line, &format!("buffer of {} bytes", self.inner.size())));
        self.freed_at.get().map_or(Ok(&self.inner), |line| refuse(line))
    }

    fn waiting<T>(&self, ruby: &Ruby, work: impl FnOnce(&Buffer) -> CoreResult<T>) -> Result<T, Error> {
        let inner = self.usable(ruby)?;
        gvl::without(|| work(inner))?.or_raise(ruby)
    }

    /// Checks the range before anything is allocated for it.
    fn range(&self, ruby: &Ruby, name: &str, offset: Value, length: Value) -> Result<(u64, u64), Error> {
        let (offset, length) =
            (argument::bytes(ruby, name, offset)?, argument::optional_bytes(ruby, "length", length)?);
        Ok((offset, self.usable(ruby)?.span(offset, length).or_raise(ruby)?))
    }

    fn write(ruby: &Ruby, this: Obj<Self>, string: Value, offset: Value) -> Returned {
        // A frozen copy shares the bytes, and no other thread can change them.
        let string = RString::new_frozen(argument::string(ruby, "string", string)?);
        let offset = argument::bytes(ruby, "offset", offset)?;
        // SAFETY: `string` stays on this stack until the end, which keeps its bytes alive.
        let bytes = unsafe { string.as_slice() };
        let copy = (bytes.len() <= MOST_EMBEDDED_BYTES).then(|| bytes.to_vec());
        let bytes = copy.as_deref().unwrap_or(bytes);
        this.waiting(ruby, |inner| inner.write(offset, bytes))?;
        std::hint::black_box(&string);
        Ok(this)
    }

    fn read(ruby: &Ruby, this: Obj<Self>, offset: Value, length: Value) -> Result<Value, Error> {
        let (offset, length) = this.range(ruby, "offset", offset, length)?;
        // SAFETY: a null pointer asks for a string of unset bytes, which nobody else knows
        // of. It stays on this stack, which keeps and pins it.
        let (string, bytes) = unsafe {
            let string = Value::from_raw(protect(|| rb_sys::rb_str_new(std::ptr::null(), length as _))?);
            let start = rb_sys::RSTRING_PTR(string.as_raw()).cast_mut().cast();
            (string, std::slice::from_raw_parts_mut(start, length as usize))
        };
        this.waiting(ruby, |inner| inner.read(offset, bytes))?;
        std::hint::black_box((&string, &this));
        Ok(string)
    }

    fn zero(ruby: &Ruby, this: Obj<Self>, offset: Value, length: Value) -> Returned {
        let (offset, length) = this.range(ruby, "offset", offset, length)?;
        this.waiting(ruby, |inner| inner.zero(offset, length)).map(|()| this)
    }

    fn copy_from(ruby: &Ruby, this: Obj<Self>, source: &Self, to: Value, from: Value, length: Value) -> Returned {
        let (source_offset, length) = source.range(ruby, "source_offset", from, length)?;
        let offset = argument::bytes(ruby, "offset", to)?;
        this.waiting(ruby, |inner| inner.copy_from(offset, &source.inner, source_offset, length)).map(|()| this)
    }

    fn resize(ruby: &Ruby, this: Obj<Self>, size: Value) -> Returned {
        let (size, before) = (argument::bytes(ruby, "size", size)?, this.inner.size());
        let inner = this.usable(ruby)?;
        allocate::block(Caller::Buffer(ruby), this.origin, Request::new(size, Owner::Buffer), |_, request| {
            inner.resize(size, request.effort, allocate::freeing_by_hand)
        })
        .or_raise(ruby)?;
        gc::report(size as isize - before as isize);
        Ok(this)
    }

    fn record(ruby: &Ruby, this: Obj<Self>, stream: Value) -> Returned {
        let stream = stream::from_value(ruby, stream)?;
        this.waiting(ruby, |inner| inner.record(&stream)).map(|()| this)
    }

    fn wait(ruby: &Ruby, this: Obj<Self>, stream: Value) -> Returned {
        let stream = (!stream.is_nil()).then(|| stream::from_value(ruby, stream)).transpose()?;
        this.waiting(ruby, |inner| inner.wait(stream.as_ref())).map(|()| this)
    }

    fn use_on(ruby: &Ruby, this: Obj<Self>, stream: Value) -> Returned {
        let stream = stream::from_value(ruby, stream)?;
        this.waiting(ruby, |inner| inner.use_on(&stream)).map(|()| this)
    }

    fn free(ruby: &Ruby, this: &Self) -> Result<(), Error> {
        let freed = match this.inner.try_free(allocate::freeing_by_hand) {
            Some(freed) => freed,
            None => gvl::without(|| this.inner.free(allocate::freeing_by_hand))?,
        };
        this.note_free(&freed);
        freed.map(drop).or_raise(ruby)
    }

    fn note_free(&self, freed: &CoreResult<bool>) {
        if !matches!(freed, Ok(false)) {
            gc::report(-(self.inner.size() as isize));
        }
    }

    fn address(ruby: &Ruby, this: &Self) -> Result<u64, Error> {
        this.usable(ruby)?.address().or_raise(ruby)
    }

    fn kind(ruby: &Ruby, this: &Self) -> Symbol {
        ruby.to_symbol(this.inner.kind().name())
    }
}

impl Drop for RubyBuffer {
    fn drop(&mut self) {
        let freed = self.inner.free(allocate::freeing);
        self.note_free(&freed);
        if let Err(error) = freed {
            error::report_failed_free(&error);
        }
    }
}

pub fn init(ruby: &Ruby, gem: RModule, native: RModule) -> Result<(), Error> {
    let class = super::define_class::<RubyBuffer>(ruby, gem, "Buffer")?;
    native.define_singleton_method("allocate", function!(allocate, 4))?;
    native.define_singleton_method("allocate_pitched", function!(allocate_pitched, 5))?;
    let owns = function!(
        |from: &RubyAllocator, this: &RubyBuffer| this.inner.address().is_ok_and(|at| from.inner.owns(at)),
        2
    );
    native.define_singleton_method("owns?", owns)?;
    native.define_singleton_method("write", function!(RubyBuffer::write, 3))?;
    native.define_singleton_method("read", function!(RubyBuffer::read, 3))?;
    native.define_singleton_method("zero", function!(RubyBuffer::zero, 3))?;
    native.define_singleton_method("copy", function!(RubyBuffer::copy_from, 5))?;
    native.define_singleton_method("wait", function!(RubyBuffer::wait, 2))?;
    class.define_method("address", method!(RubyBuffer::address, 0))?;
    class.define_method("size", method!(|this: &RubyBuffer| this.inner.size(), 0))?;
    class.define_method("pitch", method!(|this: &RubyBuffer| this.pitch, 0))?;
    class.define_method("kind", method!(RubyBuffer::kind, 0))?;
    class.define_method("resize", method!(RubyBuffer::resize, 1))?;
    class.define_method("record", method!(RubyBuffer::record, 1))?;
    class.define_method("use_on", method!(RubyBuffer::use_on, 1))?;
    class.define_method("free", method!(RubyBuffer::free, 0))?;
    class.define_private_method("free_for_scope", method!(RubyBuffer::free_for_scope, 1))?;
    class.define_method("freed?", method!(|this: &RubyBuffer| this.inner.is_freed(), 0))
}
