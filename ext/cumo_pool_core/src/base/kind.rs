//! Kinds of memory, and the holders of blocks.

use super::{Error, Result};
use std::str::FromStr;

/// Where memory lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Managed,
    Device,
    Pinned,
    Host,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Managed, Self::Device, Self::Pinned, Self::Host];

    pub fn name(self) -> &'static str {
        match self {
            Self::Managed => "managed",
            Self::Device => "device",
            Self::Pinned => "pinned",
            Self::Host => "host",
        }
    }

    pub fn is_cuda(self) -> bool {
        self != Self::Host
    }

    /// It takes up the card's memory.
    pub fn is_on_card(self) -> bool {
        matches!(self, Self::Managed | Self::Device)
    }

    /// Both the host and the card can follow a pointer to it, as Cumo needs.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Managed | Self::Pinned)
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || Error::Argument(format!("unknown kind {name:?}: use managed, device, pinned or host"));
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(unknown)
    }
}

/// Who holds a block. Only the same owner can free it, so a stray pointer from one
/// cannot free another's block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Cumo,
    Buffer,
    Native,
}
