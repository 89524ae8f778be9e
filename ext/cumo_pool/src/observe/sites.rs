//! Numbers the files, frames, stacks and sites that allocate, and keeps copies of their names.
//!
//! A warm allocation costs one look-up of a path for each change of file along its stack, and one
//! of the whole stack.

use crate::vm::copy_bytes;
use crate::vm::frames::{RawFrame, StackReader};
use magnus::{Error, RArray, RString, Ruby, TryConvert};
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Each frame read costs a line look-up, so a stack is cut here, unless none of these is the user's.
const KEPT_FRAMES: usize = 48;
const SEARCHED_FRAMES: usize = 2048;

/// Whose a file is, from the least to the most worth charging.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// This gem, Cumo or Ruby's core.
    Own,
    Library,
    User,
}

/// A path that holds one of `own` or `libraries` is not the user's.
#[derive(Clone, Default)]
pub struct Marks {
    pub own: Vec<Vec<u8>>,
    pub libraries: Vec<Vec<u8>>,
    /// The program's folder. A `vendor` above it is not the program's.
    pub project: Vec<u8>,
}

impl Marks {
    pub fn from_ruby(own: RArray, libraries: RArray, project: RString) -> Result<Self, Error> {
        let copy_all = |marks: RArray| -> Result<_, Error> {
            marks.into_iter().map(|mark| RString::try_convert(mark).map(copy_bytes)).collect()
        };
        Ok(Self { own: copy_all(own)?, libraries: copy_all(libraries)?, project: copy_bytes(project) })
    }

    fn author(&self, path: &[u8]) -> Author {
        let holds = |text: &[u8], mark: &[u8]| text.windows(mark.len()).any(|part| part == mark);
        let inside = path.strip_prefix(&self.project[..]).filter(|rest| rest.starts_with(b"/")).unwrap_or(path);
        if self.own.iter().any(|mark| holds(path, mark)) {
            Author::Own
        } else if self.libraries.iter().any(|mark| holds(path, mark)) || holds(inside, b"/vendor/") || is_in_gem(path) {
            Author::Library
        } else {
            Author::User
        }
    }
}

/// Bundler may choose its folder after the profile has begun, so a gem is known by the layout around it.
fn is_in_gem(path: &[u8]) -> bool {
    let mut folders = Path::new(OsStr::from_bytes(path)).ancestors().filter(|folder| folder.ends_with("gems"));
    folders.any(|folder| folder.ends_with("bundler/gems") || folder.with_file_name("specifications").is_dir())
}

/// A file's number and a line in it.
type Spot = (u32, i32);

#[derive(Clone)]
pub struct Frame {
    pub file: u32,
    pub line: i32,
    pub label: Vec<u8>,
    /// Its number as a site, once it has been charged.
    site: Option<u32>,
}

#[derive(Clone, Default)]
pub struct CallStack {
    /// Innermost first.
    pub frames: Vec<u32>,
    pub site: u32,
    pub allocations: u64,
    pub bytes: u64,
    pub live_bytes: u64,
    /// The most that a census has found.
    pub surviving_bytes: u64,
}

/// Site 0 and stack 0 stand for allocations with no Ruby frame, as from a native thread.
#[derive(Clone)]
pub struct Sites {
    pub files: Vec<(Vec<u8>, Author)>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<CallStack>,
    /// The frame of each site.
    sites: Vec<Option<u32>>,
    marks: Marks,
    file_numbers: FxHashMap<Vec<u8>, u32>,
    frame_numbers: FxHashMap<Spot, u32>,
    stack_numbers: FxHashMap<Vec<Spot>, u32>,
    reader: StackReader,
    /// The stack that is being looked up.
    spots: Vec<Spot>,
}

impl Sites {
    pub fn new(marks: Marks) -> Self {
        Self {
            files: Vec::new(),
            frames: Vec::new(),
            stacks: vec![CallStack::default()],
            sites: vec![None],
            marks,
            file_numbers: FxHashMap::default(),
            frame_numbers: FxHashMap::default(),
            stack_numbers: [(Vec::new(), 0)].into_iter().collect(),
            reader: StackReader::default(),
            spots: Vec::new(),
        }
    }

    /// The path and the frame of a site that is in Ruby code.
    pub fn get(&self, site: usize) -> Option<(&[u8], &Frame)> {
        let frame = &self.frames[self.sites[site]? as usize];
        Some((&self.files[frame.file as usize].0, frame))
    }

    /// The `path:line` of a stack's site, and of its callers by the same author as far as our method `until`.
    pub fn lines(&self, stack: u32, until: &[u8]) -> Vec<String> {
        let CallStack { frames, site, .. } = &self.stacks[stack as usize];
        let Some(site) = self.sites[*site as usize] else { return Vec::new() };
        let file = |frame: &Frame| &self.files[frame.file as usize];
        let author = file(&self.frames[site as usize]).1;
        let outwards = frames.iter().skip_while(|&&frame| frame != site).map(|&frame| &self.frames[frame as usize]);
        let inside = outwards.take_while(|frame| file(frame).1 != Author::Own || frame.label != until);
        let lines = inside.filter(|frame| file(frame).1 == author);
        let mut lines: Vec<_> =
            lines.map(|it| format!("{}:{}", String::from_utf8_lossy(&file(it).0), it.line)).collect();
        lines.dedup();
        lines
    }

    /// Counts a request against the calling stack. Returns the numbers of its site and of the stack.
    pub fn charge(&mut self, ruby: Option<&Ruby>, bytes: u64) -> (u32, u32) {
        let number = ruby.map_or(0, |ruby| self.current_stack(ruby));
        let stack = &mut self.stacks[number as usize];
        stack.allocations += 1;
        stack.bytes = stack.bytes.saturating_add(bytes);
        stack.live_bytes += bytes;
        (stack.site, number)
    }

    pub fn release(&mut self, stack: u32, bytes: u64) {
        self.stacks[stack as usize].live_bytes -= bytes;
    }

    pub fn census(&mut self) {
        self.stacks.iter_mut().for_each(|stack| stack.surviving_bytes = stack.surviving_bytes.max(stack.live_bytes));
    }

    fn current_stack(&mut self, ruby: &Ruby) -> u32 {
        let mut depth = KEPT_FRAMES;
        if !self.read(ruby, depth) && self.first_of_user().is_none() {
            depth = SEARCHED_FRAMES;
            self.read(ruby, depth);
            // The frames between those that are kept and the user's are left out.
            let user = self.first_of_user().filter(|&index| index >= KEPT_FRAMES).map(|index| self.spots[index]);
            self.spots.truncate(KEPT_FRAMES);
            self.spots.extend(user);
        }
        self.stack_numbers.get(&self.spots).copied().unwrap_or_else(|| self.add_stack(ruby, depth))
    }

    fn read(&mut self, ruby: &Ruby, depth: usize) -> bool {
        let Self { reader, spots, files, file_numbers, marks, .. } = self;
        spots.clear();
        // The frames of one file share its path's bytes.
        let (mut last_path, mut file) = (std::ptr::from_ref::<[u8]>(&[]), 0);
        reader.read(ruby, depth, |RawFrame { path, line, .. }| {
            if !std::ptr::eq(path, last_path) {
                last_path = path;
                file = file_numbers.get(path).copied().unwrap_or_else(|| {
                    files.push((path.to_vec(), marks.author(path)));
                    *file_numbers.entry(path.to_vec()).or_insert(files.len() as u32 - 1)
                });
            }
            spots.push((file, line));
        })
    }

    fn author(&self, (file, _): Spot) -> Author {
        self.files[file as usize].1
    }

    fn first_of_user(&self) -> Option<usize> {
        self.spots.iter().position(|&spot| self.author(spot) == Author::User)
    }

    /// Its site is the innermost frame that is the user's, else a library's, else any.
    #[cold]
    fn add_stack(&mut self, ruby: &Ruby, depth: usize) -> u32 {
        let Self { reader, frames, frame_numbers, file_numbers, .. } = self;
        reader.read(ruby, depth, |raw| {
            let (file, line) = (file_numbers[raw.path], raw.line);
            frame_numbers.entry((file, line)).or_insert_with(|| {
                frames.push(Frame { file, line, label: raw.label().to_vec(), site: None });
                frames.len() as u32 - 1
            });
        });
        let charged = self.spots.iter().rev().max_by_key(|&&spot| self.author(spot));
        let site = charged.map(|spot| self.frame_numbers[spot]).map_or(0, |frame| {
            *self.frames[frame as usize].site.get_or_insert_with(|| {
                self.sites.push(Some(frame));
                self.sites.len() as u32 - 1
            })
        });
        let frames = self.spots.iter().map(|spot| self.frame_numbers[spot]).collect();
        self.stacks.push(CallStack { frames, site, ..CallStack::default() });
        *self.stack_numbers.entry(self.spots.clone()).or_insert(self.stacks.len() as u32 - 1)
    }
}
