//! One running trace. Writing needs no Ruby.

use super::{OBSERVERS, add, printable, with_observers};
use crate::ruby::{function, system};
use cumo_pool_core::allocator::Block;
use cumo_pool_core::observe::trace::Writer;
use magnus::prelude::*;
use magnus::{Error, RModule};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// Each method says whether the trace goes on.
pub struct Tracer {
    path: PathBuf,
    /// A child makes its file only when it first allocates, so that most leave none.
    writer: Option<Writer<File>>,
}

impl Tracer {
    pub fn allocated(&mut self, requested: u64, block: &Block) -> bool {
        let stream = block.queue.stream.0 as u64;
        self.write(|writer, thread, time| writer.allocate(thread, time, block.address, requested, stream))
    }

    pub fn freeing(&mut self, address: u64) -> bool {
        self.writer.is_none() || self.write(|writer, thread, time| writer.free(thread, time, address))
    }

    pub fn failed(&mut self, size: u64) -> bool {
        self.write(|writer, thread, time| writer.failure(thread, time, size, 0))
    }

    /// Gives `rows` the thread's id and the time, and warns if they cannot be written.
    fn write(&mut self, rows: impl FnOnce(&mut Writer<File>, u64, Duration) -> io::Result<()>) -> bool {
        let writer = self.writer.take().map_or_else(|| File::create(&self.path).map(Writer::new), Ok);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let written = writer.and_then(|writer| rows(self.writer.insert(writer), system::thread_id(), time));
        if let Err(error) = &written {
            let path = printable(self.path.as_os_str().as_encoded_bytes());
            _ = io::stderr().write_all(format!("cumo_pool: stopped tracing to {path}: {error}\n").as_bytes());
        }
        written.is_ok()
    }
}

extern "C" fn flush() {
    if OBSERVERS.get().is_some() {
        with_observers(|all| {
            all.tracers.retain(|_, it| it.writer.is_none() || it.write(|writer, _, _| writer.flush()))
        });
    }
}

fn start(path: PathBuf, is_child: bool) -> Option<u64> {
    let mut tracer = Tracer { path, writer: None };
    (is_child || tracer.write(|_, _, _| Ok(()))).then(|| add(|observers| &mut observers.tracers, tracer))
}

pub fn init(native: RModule) -> Result<(), Error> {
    system::at_exit(flush);
    native.define_singleton_method("trace_start", function!(start, 2))?;
    native.define_singleton_method("trace_flush", function!(|| flush(), 0))
}
