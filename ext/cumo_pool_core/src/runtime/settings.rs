//! What the user chose. No lock guards it, so a forked child keeps it.

use crate::base::sync::AtomicBool;
use crate::base::{Error, Kind, Limit, LimitCell, Result, parse_limit};
use crate::source::Backend;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug)]
pub struct Settings {
    /// Without one, CUDA is used where there is a GPU.
    pub backend: Option<Backend>,
    /// Of the default pools on the CUDA backend.
    pub kind: Kind,
    /// Whether the pool schedules Ruby's collections while it is on.
    pub pacing: bool,
    /// About values that were not understood, and were ignored.
    pub warnings: Vec<String>,
    pub(crate) limit: Arc<LimitCell>,
    enabled: AtomicBool,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        Self::read(|name| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// `variable` gives the empty string for what is not set.
    pub fn read(variable: impl Fn(&str) -> String) -> Result<Self> {
        let mut warnings = Vec::new();
        let mut switch = |name| match variable(name).trim().to_ascii_lowercase().as_str() {
            "off" | "0" | "no" | "false" => false,
            "on" | "1" | "yes" | "true" | "" => true,
            _ => {
                warnings.push(format!("{name}={:?} is neither ON nor OFF; leaving it on", variable(name)));
                true
            }
        };
        let (enabled, pacing) = (switch("CUMO_MEMORY_POOL"), switch("CUMO_MEMORY_POOL_GC"));
        let backend = match variable("CUMO_MEMORY_POOL_BACKEND").trim().to_ascii_lowercase().as_str() {
            "auto" | "" => None,
            "cuda" => Some(Backend::Cuda),
            "host" => Some(Backend::Host),
            other => {
                return Err(Error::Argument(format!(
                    "CUMO_MEMORY_POOL_BACKEND: unknown backend {other:?}; use auto, cuda or host"
                )));
            }
        };
        let limit = match variable("CUMO_MEMORY_POOL_LIMIT").trim() {
            "" => Limit::Default,
            text => parse_limit(text).map_err(|error| Error::Argument(format!("CUMO_MEMORY_POOL_LIMIT: {error}")))?,
        };
        let limit = Arc::new(LimitCell::new(limit));
        Ok(Self { backend, kind: Kind::Managed, pacing, warnings, limit, enabled: enabled.into() })
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Relaxed)
    }

    /// Returns the previous state.
    pub fn set_enabled(&self, enabled: bool) -> bool {
        self.enabled.swap(enabled, Relaxed)
    }

    /// Holds from the next growth on; what is reserved stays.
    pub fn set_limit(&self, limit: Limit) {
        self.limit.set(limit);
    }
}
