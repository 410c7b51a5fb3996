//! The thread pool. It is our own, since rayon's global one hangs in the child of a fork.

use std::env;
use std::sync::{Mutex, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The most threads that work on one call.
pub const MAX_THREADS: usize = 64;

/// The pool, and the process that its threads live in. A parent's pool is leaked, as it cannot be joined.
static POOL: Mutex<Option<(u32, Option<&'static ThreadPool>)>> = Mutex::new(None);

fn start_pool() -> Option<&'static ThreadPool> {
    let asked = env::var("RAYON_NUM_THREADS").ok().and_then(|value| value.parse().ok()).filter(|&n| n > 0);
    let threads: usize = asked.or(std::thread::available_parallelism().ok().map(usize::from))?;
    // The caller is one of the threads.
    let helpers = Some(threads.min(MAX_THREADS) - 1).filter(|&helpers| helpers > 0)?;
    let pool = ThreadPoolBuilder::new().num_threads(helpers).thread_name(|n| format!("parity-{n}")).build();
    Some(Box::leak(Box::new(pool.ok()?)))
}

fn pool() -> Option<&'static ThreadPool> {
    let switch = env::var("TOKENIZERS_PARALLELISM").map(|value| value.to_ascii_lowercase());
    if matches!(switch.as_deref(), Ok("" | "0" | "f" | "false" | "n" | "no" | "off")) {
        return None;
    }
    // Never wait: after a fork, the thread that held the lock is gone.
    let mut known = POOL.try_lock().ok()?;
    let process = std::process::id();
    known.take_if(|(owner, _)| *owner != process);
    known.get_or_insert_with(|| (process, start_pool())).1
}

/// Runs `work` once on each of up to `most` threads. The caller starts at once, so it never idles
/// while the others wake.
pub fn on_threads(most: usize, work: impl Fn() + Sync) {
    match (most > 1).then(pool).flatten() {
        None => work(),
        Some(pool) => pool.in_place_scope(|scope| {
            for _ in 0..pool.current_num_threads().min(most - 1) {
                scope.spawn(|_| work());
            }
            work();
        }),
    }
}

pub fn unpoisoned<T>(result: Result<T, PoisonError<T>>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}
