//! An owning handle on a block, with checked and ordered access to its bytes.

use crate::driver::{Context, Driver, Event};
use crate::fork::Birth;
use crate::quarantine::Fence;
use crate::size::MIB;
use crate::sync::{Mutex, MutexGuard};
use crate::transfer::Place;
use crate::{Allocator, Block, Error, Kind, Owner, Queue, Request, Result, Runtime, StreamHandle, StreamRef};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Overlapping ranges are copied through the host in pieces of this size: large enough to
/// hide the cost of a call, and no burden on the host however large the buffer.
const STAGE: u64 = 8 * MIB;

struct Live {
    allocator: Arc<dyn Allocator>,
    block: Block,
    stream: StreamRef,
    /// Recorded by `record`; made on first use and reused.
    produced: Option<Event>,
    /// It was last recorded on another queue than the block's, so reuse must wait for it.
    produced_elsewhere: bool,
    /// Other streams that must be past the block before it is reused.
    uses: Vec<(Context, StreamRef)>,
}

impl Live {
    fn at(&self, offset: u64) -> Place<'_> {
        Place { block: &self.block, stream: &self.stream, offset }
    }

    /// Waits for what the buffer has been told about, besides its own stream.
    fn settle_others(&self) -> Result<()> {
        self.produced.as_ref().map_or(Ok(()), Event::synchronize)?;
        self.uses.iter().try_for_each(|(context, stream)| stream.wait(context))
    }

    fn note_use(&mut self, context: Context, stream: &StreamRef) {
        let same = |known: &StreamRef| match (known, stream) {
            (StreamRef::Handle(known), StreamRef::Handle(new)) => known == new,
            (StreamRef::Owned(known), StreamRef::Owned(new)) => Arc::ptr_eq(known, new),
            _ => false,
        };
        self.uses.retain(|(_, known)| !known.is_closed());
        if !self.uses.iter().any(|(known_context, known)| *known_context == context && same(known)) {
            self.uses.push((context, stream.clone()));
        }
    }

    fn release_would_wait(&self) -> bool {
        self.allocator.free_would_wait(self.block.address)
            || (self.uses.iter().any(|(_, stream)| stream.is_foreign()) && !Event::can_mark_contexts())
    }

    fn release(self, runtime: &Runtime) -> Result<()> {
        if self.block.address == 0 {
            return Ok(());
        }
        runtime.gauge().fall(self.block.size);
        if self.uses.is_empty() && !self.produced_elsewhere {
            return self.allocator.free(self.block.address, Owner::Buffer).map(drop);
        }
        let open = self.uses.iter().filter(|(_, stream)| !stream.is_closed());
        let produced = self.produced.filter(|_| self.produced_elsewhere).map(Fence::at);
        let fences = open.map(|(context, stream)| Fence::after(context, stream)).chain(produced).collect();
        runtime.quarantine().admit(self.allocator, self.block.address, fences);
        Ok(())
    }
}

/// Each operation holds the lock until its bytes have moved, so a free from another
/// thread waits for it. Freed on drop.
pub struct Buffer {
    runtime: &'static Runtime,
    birth: Birth,
    // Copies that can be read while an operation holds the lock.
    address: AtomicU64,
    size: AtomicU64,
    kind: AtomicU64,
    freed: AtomicBool,
    live: Mutex<Option<Live>>,
}

impl Buffer {
    /// Takes over a block that `allocator` gave to [`Owner::Buffer`] for `size` bytes on `stream`.
    pub(crate) fn new(
        runtime: &'static Runtime,
        allocator: Arc<dyn Allocator>,
        block: Block,
        size: u64,
        stream: StreamRef,
    ) -> Self {
        runtime.gauge().rise(block.size);
        Self {
            runtime,
            birth: Birth::now(),
            address: block.address.into(),
            size: size.into(),
            kind: (block.kind as u64).into(),
            freed: false.into(),
            live: Mutex::new(Some(Live {
                allocator,
                block,
                stream,
                produced: None,
                produced_elsewhere: false,
                uses: Vec::new(),
            })),
        }
    }

    pub fn address(&self) -> Result<u64> {
        if self.is_freed() { Err(Error::Freed) } else { Ok(self.address.load(Relaxed)) }
    }

    /// As requested.
    pub fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    pub fn kind(&self) -> Kind {
        Kind::ALL[self.kind.load(Relaxed) as usize]
    }

    pub fn is_freed(&self) -> bool {
        self.freed.load(Relaxed)
    }

    fn lock(&self) -> Result<MutexGuard<'_, Option<Live>>> {
        if !self.birth.is_inherited() {
            return Ok(self.live.lock());
        }
        // A child has its own copy of host memory, but no thread to finish an operation.
        let inherited = if self.kind().is_cuda() { None } else { self.live.try_lock() };
        inherited.ok_or(Error::Forked("this buffer"))
    }

    fn with<T>(&self, work: impl FnOnce(&mut Live) -> Result<T>) -> Result<T> {
        work(self.lock()?.as_mut().ok_or(Error::Freed)?)
    }

    /// Checks a range, and returns its length. Without one, it runs to the end.
    pub fn span(&self, offset: u64, length: Option<u64>) -> Result<u64> {
        self.address()?;
        let size = self.size();
        let length = length.unwrap_or(size.saturating_sub(offset));
        if offset > size || length > size - offset {
            Err(Error::OutOfRange { offset, length, size })
        } else {
            Ok(length)
        }
    }

    fn access(&self, offset: u64, length: u64, work: impl FnOnce(Place) -> Result<()>) -> Result<()> {
        self.with(|live| {
            self.span(offset, Some(length))?;
            live.settle_others()?;
            work(live.at(offset))
        })
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: `access` checks the range and keeps the block live.
        self.access(offset, bytes.len() as u64, |place| unsafe { place.write(bytes) })
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `access` checks the range and keeps the block live.
        self.access(offset, bytes.len() as u64, |place| unsafe { place.read(bytes) })
    }

    pub fn zero(&self, offset: u64, length: u64) -> Result<()> {
        // SAFETY: `access` checks the range and keeps the block live.
        self.access(offset, length, |place| unsafe { place.zero(length) })
    }

    pub fn copy_from(&self, offset: u64, source: &Self, source_offset: u64, length: u64) -> Result<()> {
        if std::ptr::eq(self, source) {
            return self.copy_within(offset, source_offset, length);
        }
        // By address, so that two opposite copies cannot deadlock.
        let forwards = std::ptr::from_ref(self) < std::ptr::from_ref(source);
        let (first, second) = if forwards { (self, source) } else { (source, self) };
        first.with(|first| {
            second.with(|second| {
                let (to, from) = if forwards { (first, second) } else { (second, first) };
                self.span(offset, Some(length))?;
                source.span(source_offset, Some(length))?;
                to.settle_others().and(from.settle_others())?;
                // SAFETY: both ranges are checked, both blocks are locked, and live blocks are apart.
                unsafe { to.at(offset).copy_from(from.at(source_offset), length) }
            })
        })
    }

    fn copy_within(&self, offset: u64, source_offset: u64, length: u64) -> Result<()> {
        self.access(offset, length, |to| {
            self.span(source_offset, Some(length))?;
            let at = |offset| Place { offset, ..to };
            if offset.abs_diff(source_offset) >= length {
                // SAFETY: both ranges are checked and apart, and the block is locked.
                return unsafe { to.copy_from(at(source_offset), length) };
            }
            // CUDA cannot copy between ranges that overlap. Each piece is read before another covers it.
            let (mut stage, pieces) = (vec![0; length.min(STAGE) as usize], length.div_ceil(STAGE));
            (0..pieces).try_for_each(|turn| {
                let start = STAGE * if offset < source_offset { turn } else { pieces - 1 - turn };
                let bytes = &mut stage[..STAGE.min(length - start) as usize];
                // SAFETY: the piece is within both checked ranges, and the block is locked.
                unsafe { at(source_offset + start).read(bytes).and_then(|()| at(offset + start).write(bytes)) }
            })
        })
    }

    /// Keeps the contents, in place if it can, and returns the block. On failure the buffer
    /// is as it was. `leaving` hears the old address before anyone else can get it.
    pub fn resize(&self, size: u64, leaving: fn(u64)) -> Result<Block> {
        self.birth.check("this buffer")?;
        self.with(|live| {
            // A part given back could be reused while the other streams are on it.
            live.settle_others()?;
            if let Some(rounded) = live.allocator.resize_in_place(live.block.address, size) {
                self.runtime.gauge().rise(rounded);
                self.runtime.gauge().fall(std::mem::replace(&mut live.block.size, rounded));
                self.size.store(size, Relaxed);
                leaving(live.block.address);
                return Ok(live.block);
            }
            let old = self.move_to_new_block(live, size)?;
            leaving(old.address);
            self.runtime.gauge().fall(old.size);
            if old.address != 0 {
                // The resize has happened. A source retries what it could not release.
                _ = live.allocator.free(old.address, Owner::Buffer);
            }
            Ok(live.block)
        })
    }

    /// Returns the old block, which is idle.
    fn move_to_new_block(&self, live: &mut Live, size: u64) -> Result<Block> {
        // A foreign handle may be dead by now, so its buffers move to the null stream.
        let request = |handle: Option<_>| Request { size, stream: handle.unwrap_or_default(), owner: Owner::Buffer };
        let allocate = || live.stream.later(|handle| live.allocator.allocate(request(handle)));
        let was_cuda = live.block.kind.is_cuda();
        let block = if was_cuda { Driver::get()?.within(&live.block.queue.context, allocate) } else { allocate() }?;
        let stream = if live.stream.is_foreign() { StreamRef::NULL } else { live.stream.clone() };
        let to = Place { block: &block, stream: &stream, offset: 0 };
        // SAFETY: both blocks are ours alone and hold at least the smaller size.
        let copied = to.settle().and_then(|()| unsafe { to.copy_from(live.at(0), size.min(self.size())) });
        if let Err(error) = copied {
            _ = live.allocator.free(block.address, Owner::Buffer);
            return Err(error);
        }
        if block.kind.is_cuda() && block.queue != live.block.queue {
            // The user goes on working on the stream that they named.
            let (context, named) = (if was_cuda { &live.block } else { &block }.queue.context, live.stream.clone());
            live.note_use(context, &named);
        }
        self.runtime.gauge().rise(block.size);
        self.address.store(block.address, Relaxed);
        self.size.store(size, Relaxed);
        self.kind.store(block.kind as u64, Relaxed);
        live.stream = stream;
        Ok(std::mem::replace(&mut live.block, block))
    }

    /// Runs `work` with the queue and handle of `stream`. Host memory knows no streams.
    fn on_stream(
        &self,
        stream: &StreamRef,
        work: impl FnOnce(&mut Live, Queue, StreamHandle) -> Result<()>,
    ) -> Result<()> {
        self.with(|live| {
            if !live.block.kind.is_cuda() {
                return Ok(());
            }
            let (driver, home) = (Driver::get()?, live.block.queue.context);
            stream.now(|handle| {
                let queue = if handle.is_null() {
                    Queue::null(driver.context_on(home.device)?)
                } else {
                    driver.queue(handle)?
                };
                work(live, queue, handle)
            })
        })
    }

    /// Marks the buffer as produced by the work queued on `stream` so far.
    pub fn record(&self, stream: &StreamRef) -> Result<()> {
        self.on_stream(stream, |live, queue, handle| {
            match &live.produced {
                Some(event) if *event.context() == queue.context => event.record(handle)?,
                _ => {
                    let event = Event::new(queue.context)?;
                    event.record(handle)?;
                    live.produced = Some(event);
                }
            }
            live.produced_elsewhere = queue != live.block.queue;
            Ok(())
        })
    }

    /// Makes `stream`, or the host, wait for the last `record`; before any, for the
    /// buffer's own stream.
    pub fn wait(&self, stream: Option<&StreamRef>) -> Result<()> {
        let Some(stream) = stream else {
            return self.with(|live| live.produced.as_ref().map_or_else(|| live.at(0).settle(), Event::synchronize));
        };
        self.on_stream(stream, |live, queue, handle| match &live.produced {
            Some(event) => event.hold(&queue.context, handle),
            None => live.stream.mark(&live.block.queue.context)?.hold(&queue.context, handle),
        })
    }

    /// Keeps the block from reuse, once freed, until `stream` is past it.
    pub fn use_on(&self, stream: &StreamRef) -> Result<()> {
        self.on_stream(stream, |live, queue, _| {
            if queue != live.block.queue {
                live.note_use(queue.context, stream);
            }
            Ok(())
        })
    }

    /// Returns whether this call freed it. A child leaves its parent's block alone.
    /// `leaving` hears the address before anyone else can get it.
    pub fn free(&self, leaving: fn(u64)) -> Result<bool> {
        if self.birth.is_inherited() {
            return Ok(!self.freed.swap(true, Relaxed));
        }
        self.finish(self.live.lock(), leaving)
    }

    /// Like `free`, but gives nothing where that would have to wait, for another thread or the card.
    pub fn try_free(&self, leaving: fn(u64)) -> Option<Result<bool>> {
        if self.birth.is_inherited() {
            Some(self.free(leaving))
        } else {
            let guard = self.live.try_lock().filter(|live| !live.as_ref().is_some_and(Live::release_would_wait))?;
            Some(self.finish(guard, leaving))
        }
    }

    fn finish(&self, mut guard: MutexGuard<'_, Option<Live>>, leaving: fn(u64)) -> Result<bool> {
        let Some(live) = guard.take() else { return Ok(false) };
        self.freed.store(true, Relaxed);
        drop(guard);
        leaving(live.block.address);
        live.release(self.runtime).map(|()| true)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = self.free(drop);
    }
}
