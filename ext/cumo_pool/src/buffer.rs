//! `CumoPool::Buffer`.
//!
//! Whatever may wait, for the card or for another thread's hold on the buffer, runs
//! without the GVL. So no thread ever waits for the GVL while it holds a buffer.

use crate::allocator::Allocator;
use crate::error::{self, OrRaise};
use crate::retry::{Source, retrying};
use crate::{argument, gc, gvl, observe, route, stream};
use cumo_pool_core::{Owner, Request, Result as CoreResult};
use magnus::prelude::*;
use magnus::rb_sys::{AsRawValue, FromRawValue, protect};
use magnus::typed_data::Obj;
use magnus::{Error, RModule, RString, Ruby, Symbol, Value, function, method};

#[magnus::wrap(class = "CumoPool::Buffer", free_immediately, frozen_shareable)]
pub struct Buffer {
    pub inner: cumo_pool_core::Buffer,
    pitch: Option<u64>,
    from_default: bool,
}

/// Rows on the card start on a multiple of this, so that a warp reads them in whole sectors.
const PITCH_STEP: u64 = 32;

/// `allocator` is nil for the thread's own choice, or else the default pool.
fn allocate(
    ruby: &Ruby,
    allocator: Option<&Allocator>,
    size: Value,
    stream: Value,
    zero: bool,
) -> Result<Obj<Buffer>, Error> {
    Buffer::create(ruby, allocator, argument::bytes(ruby, "size", size)?, None, stream, zero)
}

fn allocate_pitched(
    ruby: &Ruby,
    allocator: &Allocator,
    width: Value,
    rows: Value,
    stream: Value,
    zero: bool,
) -> Result<Obj<Buffer>, Error> {
    let (width, rows): (u64, u64) =
        (argument::exact(ruby, "width_bytes", width)?, argument::exact(ruby, "rows", rows)?);
    let pitch = width.checked_next_multiple_of(if allocator.is_on_card() { PITCH_STEP } else { 1 });
    let overflow = || Error::new(ruby.exception_arg_error(), format!("width_bytes * rows overflows: {width} * {rows}"));
    Buffer::create(
        ruby,
        Some(allocator),
        pitch.and_then(|pitch| pitch.checked_mul(rows)).ok_or_else(overflow)?,
        pitch,
        stream,
        zero,
    )
}

impl Buffer {
    fn create(
        ruby: &Ruby,
        allocator: Option<&Allocator>,
        size: u64,
        pitch: Option<u64>,
        stream: Value,
        zero: bool,
    ) -> Result<Obj<Self>, Error> {
        let stream = stream::from_value(ruby, stream)?;
        let allocator = allocator.map(|allocator| allocator.inner.clone()).or_else(|| route::current(ruby));
        let source = if allocator.is_some() { Source::Chosen } else { Source::Default };
        let (inner, block) = retrying(ruby, source, |runtime| {
            match runtime.buffer_at_once(allocator.as_ref(), size, &stream) {
                // Making room waits for the card.
                Err(error) if error.is_out_of_memory() => {
                    gvl::without(|| runtime.buffer(allocator.as_ref(), size, &stream))
                }
                done => Ok(done),
            }
        })?;
        let buffer = Self { inner, pitch, from_default: allocator.is_none() };
        observe::allocated(
            Some(ruby),
            &Request { size, stream: block.queue.stream, owner: Owner::Buffer },
            &block,
            buffer.from_default,
        );
        gc::report(size as isize);
        if zero {
            buffer.waiting(ruby, |inner| inner.zero(0, size))?;
        }
        Ok(ruby.obj_wrap(buffer))
    }

    fn waiting<T>(&self, ruby: &Ruby, work: impl FnOnce(&cumo_pool_core::Buffer) -> CoreResult<T>) -> Result<T, Error> {
        gvl::without(|| work(&self.inner))?.or_raise(ruby)
    }

    /// Checks the range before anything is allocated for it.
    fn range(&self, ruby: &Ruby, name: &str, offset: Value, length: Value) -> Result<(u64, u64), Error> {
        let (offset, length) =
            (argument::bytes(ruby, name, offset)?, argument::optional_bytes(ruby, "length", length)?);
        Ok((offset, self.inner.span(offset, length).or_raise(ruby)?))
    }

    fn write(ruby: &Ruby, this: Obj<Self>, string: Value, offset: Value) -> Result<Obj<Self>, Error> {
        // A frozen copy shares the bytes, and no other thread can change or move them.
        let string = RString::new_frozen(argument::string(ruby, "string", string)?);
        let offset = argument::bytes(ruby, "offset", offset)?;
        // SAFETY: `string` stays on this stack until the end, which keeps and pins it.
        let bytes = unsafe { string.as_slice() };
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

    fn zero(ruby: &Ruby, this: Obj<Self>, offset: Value, length: Value) -> Result<Obj<Self>, Error> {
        let (offset, length) = this.range(ruby, "offset", offset, length)?;
        this.waiting(ruby, |inner| inner.zero(offset, length)).map(|()| this)
    }

    fn copy_from(
        ruby: &Ruby,
        this: Obj<Self>,
        source: &Self,
        offset: Value,
        source_offset: Value,
        length: Value,
    ) -> Result<Obj<Self>, Error> {
        let (source_offset, length) = source.range(ruby, "source_offset", source_offset, length)?;
        let offset = argument::bytes(ruby, "offset", offset)?;
        this.waiting(ruby, |inner| inner.copy_from(offset, &source.inner, source_offset, length)).map(|()| this)
    }

    fn resize(ruby: &Ruby, this: Obj<Self>, size: Value) -> Result<Obj<Self>, Error> {
        let (size, before) = (argument::bytes(ruby, "size", size)?, this.inner.size());
        let source = if this.from_default { Source::Default } else { Source::Chosen };
        let inner = &this.inner;
        let block = retrying(ruby, source, |runtime| {
            gvl::without(|| runtime.reclaiming(|| inner.resize(size, observe::freeing_by_hand)))
        })?;
        observe::allocated(
            Some(ruby),
            &Request { size, stream: block.queue.stream, owner: Owner::Buffer },
            &block,
            this.from_default,
        );
        gc::report(size as isize - before as isize);
        Ok(this)
    }

    fn record(ruby: &Ruby, this: Obj<Self>, stream: Value) -> Result<Obj<Self>, Error> {
        let stream = stream::from_value(ruby, stream)?;
        this.waiting(ruby, |inner| inner.record(&stream)).map(|()| this)
    }

    fn wait(ruby: &Ruby, this: Obj<Self>, stream: Value) -> Result<Obj<Self>, Error> {
        let stream = (!stream.is_nil()).then(|| stream::from_value(ruby, stream)).transpose()?;
        this.waiting(ruby, |inner| inner.wait(stream.as_ref())).map(|()| this)
    }

    fn use_on(ruby: &Ruby, this: Obj<Self>, stream: Value) -> Result<Obj<Self>, Error> {
        let stream = stream::from_value(ruby, stream)?;
        this.waiting(ruby, |inner| inner.use_on(&stream)).map(|()| this)
    }

    fn free(ruby: &Ruby, this: &Self) -> Result<(), Error> {
        let freed = match this.inner.try_free(observe::freeing_by_hand) {
            Some(freed) => freed,
            None => gvl::without(|| this.inner.free(observe::freeing_by_hand))?,
        };
        this.note_free(&freed);
        freed.map(drop).or_raise(ruby)
    }

    fn note_free(&self, freed: &CoreResult<bool>) {
        if !matches!(freed, Ok(false)) {
            gc::report(-(self.inner.size() as isize));
        }
    }

    fn kind(ruby: &Ruby, this: &Self) -> Symbol {
        ruby.to_symbol(this.inner.kind().name())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let freed = self.inner.free(observe::freeing);
        self.note_free(&freed);
        if let Err(error) = freed {
            error::report_failed_free(&error);
        }
    }
}

pub fn init(ruby: &Ruby, gem: RModule, native: RModule) -> Result<(), Error> {
    let class = gem.define_class("Buffer", ruby.class_object())?;
    <Buffer as magnus::TypedData>::class(ruby);
    native.define_singleton_method("allocate", function!(allocate, 4))?;
    native.define_singleton_method("allocate_pitched", function!(allocate_pitched, 5))?;
    native.define_singleton_method("write", function!(Buffer::write, 3))?;
    native.define_singleton_method("read", function!(Buffer::read, 3))?;
    native.define_singleton_method("zero", function!(Buffer::zero, 3))?;
    native.define_singleton_method("copy", function!(Buffer::copy_from, 5))?;
    native.define_singleton_method("wait", function!(Buffer::wait, 2))?;
    class.define_method("address", method!(|ruby: &Ruby, this: &Buffer| this.inner.address().or_raise(ruby), 0))?;
    class.define_method("size", method!(|this: &Buffer| this.inner.size(), 0))?;
    class.define_method("pitch", method!(|this: &Buffer| this.pitch, 0))?;
    class.define_method("kind", method!(Buffer::kind, 0))?;
    class.define_method("resize", method!(Buffer::resize, 1))?;
    class.define_method("record", method!(Buffer::record, 1))?;
    class.define_method("use_on", method!(Buffer::use_on, 1))?;
    class.define_method("free", method!(Buffer::free, 0))?;
    class.define_method("freed?", method!(|this: &Buffer| this.inner.is_freed(), 0))
}
