//! An owning handle on a block, with checked and ordered access to its bytes.

#[forbid(unsafe_code)]
mod quarantine;
#[forbid(unsafe_code)]
mod stream;
mod transfer;

pub use quarantine::Quarantine;
pub use stream::{Stream, StreamRef};
pub use transfer::Place;

use crate::allocator::{Allocator, Block, Effort, Request};
use crate::base::fork::ForkGeneration;
use crate::base::size::MIB;
use crate::base::sync::{AtomicBool, AtomicU64, Mutex, MutexGuard};
use crate::base::{Context, Error, Kind, Owner, Queue, Result, StreamHandle};
use crate::driver::{Driver, Event};
use crate::pacer::Gauge;
use quarantine::Fence;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Overlapping ranges are copied through the host in pieces of this size: large enough to
/// hide the cost of a call, and no burden on the host however large the buffer.
const STAGE: u64 = 8 * MIB;

/// Where a transfer that the driver failed may have left work. As a foreign stream, it stands for the whole context.
const STRAY: StreamRef = StreamRef::Handle(StreamHandle::PER_THREAD);

struct LiveBuffer {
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

impl LiveBuffer {
    fn at(&self, offset: u64) -> Place<'_> {
        Place { block: &self.block, stream: &self.stream, offset }
    }

    /// Waits for what the buffer has been told about, besides its own stream.
    fn wait_for_other_streams(&self) -> Result<()> {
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

    /// Passes on the outcome of a change to the bytes. If the driver failed it, later uses of the block wait for it.
    fn after_change(&mut self, outcome: Result<()>) -> Result<()> {
        if matches!(outcome, Err(Error::Driver { .. })) && self.block.kind.is_cuda() {
            self.note_use(self.block.queue.context, &STRAY);
        }
        outcome
    }

    fn release_would_wait(&self) -> bool {
        self.allocator.free_would_wait(self.block.address)
            || (self.uses.iter().any(|(_, stream)| stream.is_foreign()) && !Event::can_mark_contexts())
    }

    fn release(self, gauge: &Gauge, quarantine: &Quarantine) -> Result<()> {
        if self.block.address == 0 {
            return Ok(());
        }
        gauge.fall(self.block.size);
        if self.uses.is_empty() && !self.produced_elsewhere {
            return self.allocator.free(self.block.address, Owner::Buffer).map(drop);
        }
        let open = self.uses.iter().filter(|(_, stream)| !stream.is_closed());
        let produced = self.produced.filter(|_| self.produced_elsewhere).map(Fence::at);
        let fences = open.map(|(context, stream)| Fence::after(context, stream)).chain(produced).collect();
        quarantine.admit(self.allocator, &self.block, fences);
        Ok(())
    }
}

/// Each operation holds the lock until its bytes have moved, so a free from another
/// thread waits for it. Freed on drop.
pub struct Buffer {
    gauge: &'static Gauge,
    quarantine: &'static Quarantine,
    generation: ForkGeneration,
    // Copies that can be read while an operation holds the lock.
    address: AtomicU64,
    size: AtomicU64,
    kind: AtomicU64,
    freed: AtomicBool,
    live: Mutex<Option<LiveBuffer>>,
}

impl Buffer {
    /// Takes over a block that `allocator` gave to [`Owner::Buffer`] for `size` bytes on `stream`.
    ///
    /// # Safety
    /// The allocator's blocks are real memory of their kind, and nothing else frees this buffer's.
    pub unsafe fn new(
        gauge: &'static Gauge,
        quarantine: &'static Quarantine,
        allocator: Arc<dyn Allocator>,
        block: Block,
        size: u64,
        stream: StreamRef,
    ) -> Self {
        gauge.rise(block.size);
        let live = LiveBuffer { allocator, block, stream, produced: None, produced_elsewhere: false, uses: Vec::new() };
        let (address, size, kind) = (block.address.into(), size.into(), (block.kind as u64).into());
        let (generation, live) = (ForkGeneration::now(), Mutex::new(Some(live)));
        Self { gauge, quarantine, generation, address, size, kind, freed: false.into(), live }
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

    fn lock(&self) -> Result<MutexGuard<'_, Option<LiveBuffer>>> {
        if !self.generation.is_inherited() {
            return Ok(self.live.lock());
        }
        // A child has its own copy of host memory, but no thread to finish an operation.
        let inherited = if self.kind().is_cuda() { None } else { self.live.try_lock() };
        inherited.ok_or(Error::Forked("this buffer"))
    }

    fn with<T>(&self, work: impl FnOnce(&mut LiveBuffer) -> Result<T>) -> Result<T> {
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

    /// Checks a range, and waits for the other streams that use it.
    fn ready_place<'a>(&self, live: &'a LiveBuffer, offset: u64, length: u64) -> Result<Place<'a>> {
        self.span(offset, Some(length))?;
        live.wait_for_other_streams().map(|()| live.at(offset))
    }

    fn change(&self, offset: u64, length: u64, work: impl FnOnce(Place) -> Result<()>) -> Result<()> {
        self.with(|live| {
            let outcome = self.ready_place(live, offset, length).and_then(work);
            live.after_change(outcome)
        })
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: `change` checks the range and keeps the block live.
        self.change(offset, bytes.len() as u64, |place| unsafe { place.write(bytes) })
    }

    pub fn read(&self, offset: u64, bytes: &mut [MaybeUninit<u8>]) -> Result<()> {
        // SAFETY: `ready_place` checks the range, and the block is locked.
        self.with(|live| unsafe { self.ready_place(live, offset, bytes.len() as u64)?.read(bytes) })
    }

    pub fn zero(&self, offset: u64, length: u64) -> Result<()> {
        // SAFETY: `change` checks the range and keeps the block live.
        self.change(offset, length, |place| unsafe { place.zero(length) })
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
                to.wait_for_other_streams().and(from.wait_for_other_streams())?;
                // SAFETY: both ranges are checked, both blocks are locked, and live blocks are apart.
                let outcome = unsafe { to.at(offset).copy_from(from.at(source_offset), length) };
                to.after_change(outcome)
            })
        })
    }

    fn copy_within(&self, offset: u64, source_offset: u64, length: u64) -> Result<()> {
        self.change(offset, length, |to| {
            self.span(source_offset, Some(length))?;
            let at = |offset| Place { offset, ..to };
            if offset.abs_diff(source_offset) >= length {
                // SAFETY: both ranges are checked and apart, and the block is locked.
                return unsafe { to.copy_from(at(source_offset), length) };
            }
            // CUDA cannot copy between ranges that overlap. Each piece is read before another covers it.
            let (mut stage, pieces) = (vec![MaybeUninit::uninit(); length.min(STAGE) as usize], length.div_ceil(STAGE));
            (0..pieces).try_for_each(|turn| {
                let start = STAGE * if offset < source_offset { turn } else { pieces - 1 - turn };
                let bytes = &mut stage[..STAGE.min(length - start) as usize];
                // SAFETY: the piece is within both checked ranges, the block is locked, and the read fills the stage.
                unsafe {
                    at(source_offset + start).read(bytes)?;
                    at(offset + start).write(std::slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()))
                }
            })
        })
    }

    /// Keeps the contents, in place if it can, and returns the block. On failure the buffer
    /// is as it was. `leaving` is called with the old address before anyone else can get it.
    pub fn resize(&self, size: u64, effort: Effort, leaving: fn(u64)) -> Result<Block> {
        self.generation.check("this buffer").and(effort.allows(Effort::Grow))?;
        self.with(|live| {
            // A part given back could be reused while the other streams are on it.
            live.wait_for_other_streams()?;
            if let Some(rounded) = live.allocator.resize_in_place(live.block.address, size) {
                self.gauge.rise(rounded);
                self.gauge.fall(std::mem::replace(&mut live.block.size, rounded));
                self.size.store(size, Relaxed);
                leaving(live.block.address);
                return Ok(live.block);
            }
            let old = self.move_to_new_block(live, Request { effort, ..Request::new(size, Owner::Buffer) })?;
            leaving(old.address);
            self.gauge.fall(old.size);
            if old.address != 0 {
                // The resize has happened. A source retries what it could not release.
                _ = live.allocator.free(old.address, Owner::Buffer);
            }
            Ok(live.block)
        })
    }

    /// Returns the old block, which is idle.
    fn move_to_new_block(&self, live: &mut LiveBuffer, request: Request) -> Result<Block> {
        let size = request.size;
        // A foreign handle may be dead by now, so its buffers move to the null stream.
        let allocate = || live.stream.later(|handle| live.allocator.allocate(request.on(handle.unwrap_or_default())));
        let was_cuda = live.block.kind.is_cuda();
        let block = if was_cuda { Driver::get()?.within(&live.block.queue.context, allocate) } else { allocate() }?;
        let stream = if live.stream.is_foreign() { StreamRef::NULL } else { live.stream.clone() };
        let to = Place { block: &block, stream: &stream, offset: 0 };
        // SAFETY: both blocks are ours alone and hold at least the smaller size.
        let copied = to.wait_for_stream().and_then(|()| unsafe { to.copy_from(live.at(0), size.min(self.size())) });
        if let Err(error) = copied {
            if matches!(error, Error::Driver { .. }) && block.kind.is_cuda() && !was_cuda {
                self.quarantine.admit(live.allocator.clone(), &block, vec![Fence::after(&block.queue.context, &STRAY)]);
            } else {
                _ = live.allocator.free(block.address, Owner::Buffer);
            }
            return Err(error);
        }
        if block.kind.is_cuda() && block.queue != live.block.queue {
            // The user goes on working on the stream that they named.
            let (context, named) = (if was_cuda { &live.block } else { &block }.queue.context, live.stream.clone());
            live.note_use(context, &named);
        }
        self.gauge.rise(block.size);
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
        work: impl FnOnce(&mut LiveBuffer, Queue, StreamHandle) -> Result<()>,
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
                    driver.named_queue(handle)?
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
        .map(|()| self.keep_pace())
    }

    /// Makes `stream`, or the host, wait for the last `record`; before any, for the
    /// buffer's own stream.
    pub fn wait(&self, stream: Option<&StreamRef>) -> Result<()> {
        let Some(stream) = stream else {
            return self
                .with(|live| live.produced.as_ref().map_or_else(|| live.at(0).wait_for_stream(), Event::synchronize));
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
        .map(|()| self.keep_pace())
    }

    /// The calls that send a block to the quarantine wait for room there, because a free may come from the GC.
    fn keep_pace(&self) {
        if self.kind().is_cuda() {
            self.quarantine.wait_for_room();
        }
    }

    /// Returns whether this call freed it. A child leaves its parent's block alone.
    /// `leaving` is called with the address before anyone else can get it.
    pub fn free(&self, leaving: fn(u64)) -> Result<bool> {
        if self.generation.is_inherited() {
            return Ok(!self.freed.swap(true, Relaxed));
        }
        self.finish(self.live.lock(), leaving)
    }

    /// Like `free`, but gives nothing where that would have to wait, for another thread or the card.
    pub fn try_free(&self, leaving: fn(u64)) -> Option<Result<bool>> {
        if self.generation.is_inherited() {
            Some(self.free(leaving))
        } else {
            let guard =
                self.live.try_lock().filter(|live| !live.as_ref().is_some_and(LiveBuffer::release_would_wait))?;
            Some(self.finish(guard, leaving))
        }
    }

    fn finish(&self, mut guard: MutexGuard<'_, Option<LiveBuffer>>, leaving: fn(u64)) -> Result<bool> {
        let Some(live) = guard.take() else { return Ok(false) };
        self.freed.store(true, Relaxed);
        drop(guard);
        leaving(live.block.address);
        live.release(self.gauge, self.quarantine).map(|()| true)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = self.free(drop);
    }
}
