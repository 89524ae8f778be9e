//! Numbers the frames and the stacks that allocate, and keeps copies of their names.

use crate::vm::frames::StackReader;
use magnus::Ruby;
use rustc_hash::FxHashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Each frame read costs a line look-up, so a stack is cut here, unless none of these is the user's.
const KEPT_FRAMES: usize = 48;
const SEARCHED_FRAMES: usize = 2048;

/// Whose a file is, from the least to the most worth charging.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// This gem, Cumo or Ruby's core.
    #[default]
    Own,
    Library,
    User,
}

/// Parts of the paths that are the gem's own, and of those that are a library's; then the program's folder.
pub type Marks = (Vec<PathBuf>, Vec<PathBuf>, PathBuf);

fn author((own, libraries, project): &Marks, path: &Path) -> Author {
    let has = |marks: &[PathBuf]| marks.iter().any(|mark| path.to_string_lossy().contains(&*mark.to_string_lossy()));
    // A `vendor` above the program's folder is not the program's.
    let is_vendored = path.strip_prefix(project).unwrap_or(path).iter().any(|folder| folder == "vendor");
    // Bundler may choose its folder after the profile has begun, so a gem is known by the layout around it.
    let holds_gems = |it: &Path| it.ends_with("bundler/gems") || it.with_file_name("specifications").is_dir();
    if has(own) {
        Author::Own
    } else if has(libraries) || is_vendored || path.ancestors().any(|it| it.ends_with("gems") && holds_gems(it)) {
        Author::Library
    } else {
        Author::User
    }
}

#[derive(Clone, Default)]
pub struct Frame {
    pub path: Vec<u8>,
    pub line: i32,
    pub label: Vec<u8>,
    pub author: Author,
}

#[derive(Clone, Default)]
pub struct CallStacks {
    /// Frame 0 stands for allocations with no Ruby frame, as from a native thread.
    pub frames: Vec<Frame>,
    /// The frame that each stack is charged to, and all its frames, innermost first.
    pub stacks: Vec<(u32, Vec<u32>)>,
    marks: Marks,
    /// By path, and then by line.
    frame_numbers: FxHashMap<Vec<u8>, FxHashMap<i32, u32>>,
    stack_numbers: FxHashMap<Vec<u32>, u32>,
    reader: StackReader,
    /// The stack that is being looked up.
    current: Vec<u32>,
}

impl CallStacks {
    pub fn new(marks: Marks) -> Self {
        Self { frames: vec![Frame::default()], marks, ..Self::default() }
    }

    /// The number of the calling stack. It is charged to its innermost frame that is the user's, else a library's.
    pub fn current_stack(&mut self, ruby: Option<&Ruby>) -> u32 {
        self.current.clear();
        if let Some(ruby) = ruby
            && !self.read(ruby, KEPT_FRAMES)
            && self.frames[self.charged() as usize].author != Author::User
        {
            self.read(ruby, SEARCHED_FRAMES);
            // The frames between those that are kept and the one that is charged are left out.
            let charged = self.charged();
            self.current.truncate(KEPT_FRAMES);
            self.current.extend(Some(charged).filter(|it| *it != 0 && !self.current.contains(it)));
        }
        self.stack_numbers.get(&self.current).copied().unwrap_or_else(|| {
            self.stacks.push((self.charged(), self.current.clone()));
            *self.stack_numbers.entry(self.current.clone()).or_insert(self.stacks.len() as u32 - 1)
        })
    }

    fn charged(&self) -> u32 {
        self.current.iter().copied().rev().max_by_key(|&frame| self.frames[frame as usize].author).unwrap_or(0)
    }

    /// Says whether `depth` frames were the whole stack.
    fn read(&mut self, ruby: &Ruby, depth: usize) -> bool {
        self.current.clear();
        self.reader.read(ruby, depth, |raw| {
            let known = self.frame_numbers.get(raw.path).and_then(|lines| lines.get(&raw.line)).copied();
            self.current.push(known.unwrap_or_else(|| {
                let author = author(&self.marks, Path::new(OsStr::from_bytes(raw.path)));
                self.frames.push(Frame { path: raw.path.into(), line: raw.line, label: raw.label().into(), author });
                let lines = self.frame_numbers.entry(raw.path.into()).or_default();
                *lines.entry(raw.line).or_insert(self.frames.len() as u32 - 1)
            }));
        })
    }
}
