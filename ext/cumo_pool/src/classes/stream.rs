//! `CumoPool::Stream`, and reading whatever names a stream.

use crate::ruby::error::{self, OrRaise};
use crate::ruby::{argument, gvl, process};
use cumo_pool_core::base::StreamHandle;
use cumo_pool_core::buffer::{Stream, StreamRef};
use magnus::prelude::*;
use magnus::{Error, Integer, RClass, RModule, Ruby, Value, typed_data::Obj};
use crate::ruby::{function, method};
use std::sync::{Arc, OnceLock};

#[magnus::wrap(class = "CumoPool::Stream", free_immediately, frozen_shareable)]
pub struct RubyStream(OnceLock<Arc<Stream>>);

/// Nil, a `Stream`, an Integer handle, or an object with `handle`.
pub fn from_value(ruby: &Ruby, value: Value) -> Result<StreamRef, Error> {
    if value.is_nil() {
        return Ok(StreamRef::NULL);
    }
    let handle = if Integer::from_value(value).is_some() {
        value
    } else if let Ok(stream) = <&RubyStream>::try_convert(value) {
        return Ok(StreamRef::Owned(stream.get(ruby)?.clone()));
    } else if value.respond_to("handle", false)? {
        value.funcall("handle", ())?
    } else {
        let message =
            format!("stream must be a Stream, an Integer handle or an object with #handle, not {}", value.class());
        return Err(Error::new(ruby.exception_type_error(), message));
    };
    Ok(StreamRef::Handle(StreamHandle(argument::exact(ruby, "stream handle", handle)?)))
}

/// The handle that a stream has or had, to pick cached blocks by. Nil picks all.
pub fn last_handle(ruby: &Ruby, value: Value) -> Result<Option<StreamHandle>, Error> {
    (!value.is_nil()).then(|| from_value(ruby, value).map(|stream| stream.last_handle())).transpose()
}

impl RubyStream {
    fn blank(ruby: &Ruby, class: RClass) -> Obj<Self> {
        ruby.obj_wrap_as(Self(OnceLock::new()), class)
    }

    fn open(ruby: &Ruby, this: &Self, device: Value) -> Result<(), Error> {
        let device = argument::device(ruby, device)?;
        let stream = process::runtime().and_then(|runtime| Stream::new(runtime.machine.driver()?, device));
        let again = |_| Error::new(ruby.get_inner(&error::GENERAL), "the stream is already initialized");
        this.0.set(Arc::new(stream.or_raise(ruby)?)).map_err(again)
    }

    fn get(&self, ruby: &Ruby) -> Result<&Arc<Stream>, Error> {
        let blank = "the stream is not open yet: call super before using it in initialize";
        self.0.get().ok_or_else(|| Error::new(ruby.get_inner(&error::GENERAL), blank))
    }

    fn handle(ruby: &Ruby, this: &Self) -> Result<usize, Error> {
        this.get(ruby)?.handle().map(|handle| handle.0).or_raise(ruby)
    }

    fn synchronize(ruby: &Ruby, this: Obj<Self>) -> Result<Obj<Self>, Error> {
        let stream = this.get(ruby)?.clone();
        gvl::without(|| stream.synchronize())?.or_raise(ruby).map(|()| this)
    }

    fn close(ruby: &Ruby, this: &Self) -> Result<(), Error> {
        let stream = this.get(ruby)?.clone();
        gvl::without(|| stream.close().and_then(|()| process::runtime()?.caches.end_stream(&stream.queue)))?
            .or_raise(ruby)
    }
}

pub fn init(ruby: &Ruby, gem: RModule, native: RModule) -> Result<(), Error> {
    let class = super::define_class::<RubyStream>(ruby, gem, "Stream")?;
    native.define_singleton_method("blank_stream", function!(RubyStream::blank, 1))?;
    native.define_singleton_method("open_stream", function!(RubyStream::open, 2))?;
    native.define_singleton_method("stream_opened?", function!(|this: &RubyStream| this.0.get().is_some(), 1))?;
    class.define_method("handle", method!(RubyStream::handle, 0))?;
    class.define_method(
        "device",
        method!(|ruby: &Ruby, this: &RubyStream| this.get(ruby).map(|it| it.queue.context.device), 0),
    )?;
    class.define_method("synchronize", method!(RubyStream::synchronize, 0))?;
    class.define_method("close", method!(RubyStream::close, 0))?;
    class.define_method("closed?", method!(|ruby: &Ruby, this: &RubyStream| this.get(ruby).map(|it| it.is_closed()), 0))
}
