//! One running trace, and the choice of its file. Writing needs no Ruby.

use super::{OBSERVERS, next_id, with_observers};
use crate::ruby::system;
use cumo_pool_core::allocator::Block;
use cumo_pool_core::observe::trace::Writer;
use magnus::prelude::*;
use magnus::{Error, ExceptionClass, RModule, RString, Ruby};
use crate::ruby::{function};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};
use std::time::{Duration, SystemTime};

/// What `CUMO_MEMORY_POOL_TRACE` names. No lock guards it, so a forked child can read it.
static FAMILY_PATH: OnceLock<PathBuf> = OnceLock::new();

pub struct Tracer {
    path: PathBuf,
    /// A child makes its file only when it first allocates, so that most leave none.
    writer: Option<Writer<File>>,
}

impl Tracer {
    /// Opens `path`, or this process's own name for it if another trace is being written there.
    fn open(path: PathBuf) -> io::Result<Self> {
        match claim(&path) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let own = own_name(&path);
                let file = claim(&own)?;
                let (taken, instead) = (path.display(), own.display());
                warn(format_args!("{taken} is in use by another trace, so this one goes to {instead}"));
                Ok(Self { path: own, writer: Some(Writer::new(file)) })
            }
            file => Ok(Self { path, writer: Some(Writer::new(file?)) }),
        }
    }

    /// A device or a pipe has no folder for a child's file to go in.
    pub fn for_child() -> Option<Self> {
        let path = FAMILY_PATH.get().filter(|path| path.is_file())?;
        Some(Self { path: own_name(path), writer: None })
    }

    pub fn allocated(&mut self, requested: u64, block: &Block) -> io::Result<()> {
        self.writer()?.allocate(system::thread_id(), now(), block.address, requested, block.queue.stream.0 as u64)
    }

    pub fn freeing(&mut self, address: u64) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), |writer| writer.free(system::thread_id(), now(), address))
    }

    pub fn failed(&mut self, size: u64) -> io::Result<()> {
        self.writer()?.failure(system::thread_id(), now(), size, 0)
    }

    pub fn warn_stopped(&self, error: &io::Error) {
        warn(format_args!("stopped tracing to {}: {error}", self.path.display()));
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.as_mut().map_or(Ok(()), Writer::flush)
    }

    fn writer(&mut self) -> io::Result<&mut Writer<File>> {
        let writer = self.writer.take().map_or_else(|| claim(&self.path).map(Writer::new), Ok)?;
        Ok(self.writer.insert(writer))
    }
}

impl Drop for Tracer {
    /// Closing is not enough: a forked child shares the lock.
    fn drop(&mut self) {
        if let Some(writer) = &self.writer {
            _ = system::flock(writer.output(), libc::LOCK_UN);
        }
    }
}

/// Empties the file only once it is known that nobody else is tracing to it.
fn claim(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    if file.metadata()?.is_file() {
        match system::flock(&file, libc::LOCK_EX | libc::LOCK_NB) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            // Some network file systems have no locks, and tracing should still work there.
            _ => file.set_len(0)?,
        }
    }
    Ok(file)
}

/// `trace.csv` becomes `trace.1234.csv`. Reports are named so too.
fn own_name(path: &Path) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!(".{}", std::process::id()));
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}

fn own_name_bytes(ruby: &Ruby, path: PathBuf) -> RString {
    ruby.str_from_slice(own_name(&path).as_os_str().as_encoded_bytes())
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn warn(message: std::fmt::Arguments) {
    _ = io::stderr().write_all(format!("cumo_pool: {message}\n").as_bytes());
}

fn flush_all() {
    if OBSERVERS.get().is_some() {
        with_observers(|observers| observers.each_tracer(Tracer::flush));
    }
}

fn add(tracer: Tracer) -> u64 {
    extern "C" fn flush_at_exit() {
        _ = std::panic::catch_unwind(flush_all);
    }
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| system::at_exit(flush_at_exit));

    let id = next_id();
    with_observers(|observers| observers.tracers.push((id, tracer)));
    id
}

fn start(ruby: &Ruby, path: PathBuf) -> Result<u64, Error> {
    match Tracer::open(path.clone()) {
        Ok(tracer) => Ok(add(tracer)),
        Err(error) => {
            let class: ExceptionClass = ruby.exception_system_call_error();
            Err(class.new_instance((path.to_string_lossy().as_ref(), error.raw_os_error()))?.into())
        }
    }
}

fn stop(id: u64) {
    with_observers(|observers| {
        observers.each_tracer(Tracer::flush);
        observers.tracers.retain(|(other, _)| *other != id);
    });
}

/// Starts the trace that lasts as long as the process, and that its children continue in their own files.
fn start_for_process(path: PathBuf, is_child: bool) {
    // The observers must exist before the path is set, or they would take this process for a forked child.
    with_observers(|_| ());
    let path = FAMILY_PATH.get_or_init(|| path);
    let tracer = if is_child { Ok(Tracer::for_child()) } else { Tracer::open(path.clone()).map(Some) };
    match tracer {
        Ok(tracer) => _ = tracer.map(add),
        Err(error) => warn(format_args!("CUMO_MEMORY_POOL_TRACE: cannot trace to {}: {error}", path.display())),
    }
}

pub fn init(native: RModule) -> Result<(), Error> {
    native.define_singleton_method("own_name", function!(own_name_bytes, 1))?;
    native.define_singleton_method("trace_start", function!(start, 1))?;
    native.define_singleton_method("trace_stop", function!(stop, 1))?;
    native.define_singleton_method("trace_flush", function!(flush_all, 0))?;
    native.define_singleton_method("trace_process", function!(start_for_process, 2))
}
