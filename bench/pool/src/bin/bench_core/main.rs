//! Measures the pool on a simulated card and prints one JSON object. `rake bench:core` drives it.

mod blocks;
mod replay;

use cumo_pool_core::base::Kind;
use cumo_pool_core::pool::{Pool, PoolOptions};
use cumo_pool_core::source::SimulatedSource;
use std::process::ExitCode;
use std::sync::Arc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const USAGE: &str =
    "usage: bench_core replay STEPS LIMIT | threads STEPS THREADS | holes BLOCKS PAIRS | live BLOCKS PAIRS";

/// Counts the bytes that the pool keeps on the host heap.
#[global_allocator]
static HEAP: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

/// Device memory, as in `rake bench:peers`, so that both see the same segments.
fn new_pool(capacity: u64) -> Result<Pool> {
    Ok(Pool::new(Arc::new(SimulatedSource::with_capacity(Kind::Device, capacity)), PoolOptions::default())?)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn count(text: &str) -> Result<usize> {
    Ok(text.parse().ok().filter(|&count| count > 0).ok_or(format!("{text:?} is not a positive integer"))?)
}

fn run(arguments: &[String]) -> Result<String> {
    let [command, subject, number] = arguments else { return Err(USAGE.into()) };
    match command.as_str() {
        "replay" => replay::passes(&replay::Load::read(subject)?, count(number)? as u64),
        "threads" => replay::threads(&replay::Load::read(subject)?, count(number)?),
        "holes" => blocks::holes(count(subject)?, count(number)?),
        "live" => blocks::live(count(subject)?, count(number)?),
        _ => Err(USAGE.into()),
    }
}

fn main() -> ExitCode {
    match run(&std::env::args().skip(1).collect::<Vec<_>>()) {
        Ok(json) => {
            println!("{json}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
