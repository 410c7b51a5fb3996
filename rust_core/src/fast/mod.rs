//! The fast way from text to IDs: cut words without a regex, look them up, and merge only new ones.

mod alphabet;
mod cache;
mod chunks;
mod misses;
mod output;
mod placing;
mod plan;
mod seeds;
mod whole_words;
mod worker;

use std::sync::Mutex;

pub use chunks::CHUNK;
use plan::Plan;
pub use worker::Worker;

use crate::model::{Merge, Model};
use crate::pipeline::Pipeline;
use crate::threads::MAX_THREADS;

pub struct Encoder {
    pub pipeline: Pipeline,
    pub model: Model,
    plan: Plan,
    /// The workers, which are made on demand: one for each thread that has encoded at the same time as the
    /// others.
    workers: [Mutex<Option<Box<Worker>>>; MAX_THREADS],
}

impl Encoder {
    pub fn new(pipeline: Pipeline, model: Model, merges: &[Merge]) -> Self {
        let plan = Plan::new(&pipeline, &model, merges);
        Self { pipeline, model, plan, workers: [const { Mutex::new(None) }; _] }
    }

    /// Lends a free worker. It never waits, so a lock that a fork left held does no harm.
    #[inline]
    pub fn with_worker<T>(&self, work: impl FnOnce(&mut Worker) -> T) -> T {
        let (mut kept, mut spare) = (self.workers.iter().find_map(|slot| slot.try_lock().ok()), None);
        let is_lasting = kept.is_some();
        let worker = kept.as_deref_mut().unwrap_or(&mut spare).get_or_insert_with(|| Worker::new(is_lasting));
        let result = work(worker);
        worker.reset();
        result
    }
}
