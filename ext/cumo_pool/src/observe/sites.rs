//! Finds the user's line that is allocating, and gives each such line a number.
//!
//! It runs inside Cumo's allocator, where a GC is unsafe, so it allocates no Ruby object. It keeps
//! copies of names and no frames, so there is nothing for the GC to mark or move.

use magnus::rb_sys::FromRawValue;
use magnus::{RString, Ruby, Value};
use rb_sys::VALUE;
use rustc_hash::FxHashMap;

/// The user's frame is nearly always among the first few, and each frame read costs a line look-up.
const SHALLOW_FRAMES: usize = 6;
const DEEP_FRAMES: usize = 128;

/// Stands for allocations with no Ruby frame, as from a native thread.
const NO_SITE: u32 = 0;

#[derive(Default)]
pub struct Site {
    pub path: Option<Vec<u8>>,
    pub line: i32,
    pub label: Vec<u8>,
}

struct SourceFile {
    is_library: bool,
    sites: FxHashMap<i32, u32>,
}

pub struct Sites {
    /// A file whose path holds any of these is not the user's.
    library_marks: Vec<Vec<u8>>,
    files: FxHashMap<Vec<u8>, SourceFile>,
    sites: Vec<Site>,
}

impl Sites {
    pub fn new(library_marks: Vec<Vec<u8>>) -> Self {
        Self { library_marks, files: FxHashMap::default(), sites: vec![Site::default()] }
    }

    pub fn get(&self, site: usize) -> &Site {
        &self.sites[site]
    }

    /// The innermost frame that is the user's or, failing that, the innermost in Ruby at all.
    pub fn current(&mut self, ruby: Option<&Ruby>) -> u32 {
        let Some(ruby) = ruby else { return NO_SITE };
        self.search::<SHALLOW_FRAMES>(ruby, false)
            .or_else(|| self.search::<DEEP_FRAMES>(ruby, false))
            .or_else(|| self.search::<SHALLOW_FRAMES>(ruby, true))
            .unwrap_or(NO_SITE)
    }

    fn search<const DEPTH: usize>(&mut self, _gvl: &Ruby, libraries_too: bool) -> Option<u32> {
        let (mut frames, mut lines) = ([0; DEPTH], [0; DEPTH]);
        // SAFETY: the GVL is held, and both arrays have room for `DEPTH` entries.
        let count = unsafe { rb_sys::rb_profile_frames(0, DEPTH as i32, frames.as_mut_ptr(), lines.as_mut_ptr()) };
        frames.into_iter().zip(lines).take(count as usize).find_map(|(frame, line)| {
            // SAFETY: the frame is on this thread's stack, which keeps its strings alive, and no Ruby
            // code runs while they are borrowed. A C function has no path, and is passed over before
            // the call that would allocate a name for it.
            let (path, label) = unsafe {
                let path = bytes(rb_sys::rb_profile_frame_path(frame))?;
                let absolute = bytes(rb_sys::rb_profile_frame_absolute_path(frame));
                (absolute.unwrap_or(path), bytes(rb_sys::rb_profile_frame_label(frame)))
            };
            self.number(path, line, label.unwrap_or_default(), libraries_too)
        })
    }

    fn number(&mut self, path: &[u8], line: i32, label: &[u8], libraries_too: bool) -> Option<u32> {
        if !self.files.contains_key(path) {
            let is_library = self.library_marks.iter().any(|mark| path.windows(mark.len()).any(|part| part == mark));
            self.files.insert(path.to_vec(), SourceFile { is_library, sites: FxHashMap::default() });
        }
        let file = self.files.get_mut(path).filter(|file| libraries_too || !file.is_library)?;
        Some(*file.sites.entry(line).or_insert_with(|| {
            self.sites.push(Site { path: Some(path.to_vec()), line, label: label.to_vec() });
            self.sites.len() as u32 - 1
        }))
    }
}

/// # Safety
///
/// `value` is a live object, and stays alive and unchanged for `'a`.
unsafe fn bytes<'a>(value: VALUE) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for the object and for the lifetime.
    unsafe { RString::from_value(Value::from_raw(value)).map(|string| &*std::ptr::from_ref(string.as_slice())) }
}
