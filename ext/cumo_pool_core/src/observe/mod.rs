//! Profiles, traces and replays.

pub mod profile;
pub mod trace;
