//! Encodes many texts, or one long one, on several threads into one buffer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::fast::{CHUNK, Encoder, Worker};
use crate::pages::Pages;
use crate::threads::{on_threads, unpoisoned};
use crate::{Error, Result, Text, TokenId};

/// The IDs of several texts, end to end.
pub struct Batch {
    storage: Pages<TokenId>,
    len: usize,
    offsets: Vec<i64>,
}

impl Batch {
    pub(crate) fn with_room_for(rows: usize, ids: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        // The room that is asked for is seldom all needed, and the storage can grow.
        let storage = Pages::spare(ids / 3..=ids).unwrap_or_else(|| Pages::zeroed(ids));
        Self { storage, len: 0, offsets }
    }

    /// Returns the IDs of all the texts.
    pub fn ids(&self) -> &[TokenId] {
        &self.storage[..self.len]
    }

    /// Returns where each text's IDs start, and where the last ones end.
    pub fn offsets(&self) -> &[i64] {
        &self.offsets
    }

    /// Returns the IDs of these texts together.
    #[doc(hidden)]
    pub fn span(&self, rows: Range<usize>) -> &[TokenId] {
        &self.storage[self.offsets[rows.start] as usize..self.offsets[rows.end] as usize]
    }

    /// Returns each text's IDs.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = &[TokenId]> {
        let ids = self.ids();
        self.offsets.windows(2).map(|bounds| &ids[bounds[0] as usize..bounds[1] as usize])
    }

    /// Appends IDs, of which a row ends at each of `row_ends`.
    pub(crate) fn append(&mut self, ids: &[TokenId], row_ends: &[usize]) {
        let end = self.len + ids.len();
        if end > self.storage.len() {
            let mut larger = Pages::zeroed(end * 2);
            larger[..self.len].copy_from_slice(self.ids());
            self.storage = larger;
        }
        self.storage[self.len..end].copy_from_slice(ids);
        self.offsets.extend(row_ends.iter().map(|end| (self.len + end) as i64));
        self.len = end;
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.storage.recycle();
    }
}

/// The IDs that go before and after each text.
pub type Frame<'a> = [&'a [TokenId]; 2];

enum Task {
    Texts(Range<usize>),
    Chunk { text: usize, units: Range<usize> },
}

/// A task's IDs, and where rows end in them.
type Outcome = Result<(Vec<TokenId>, Vec<usize>)>;

/// Puts the tasks' results in order. No thread waits for another to finish copying, since it would
/// take longer to wake than a task does.
struct Collector {
    /// The batch so far, and the number of the task that comes next in it.
    output: Mutex<(Batch, usize)>,
    parked: Mutex<BTreeMap<usize, Outcome>>,
}

impl Collector {
    fn accept(&self, task: usize, result: Result<(&[TokenId], &[usize])>) {
        let mut output = self.output.try_lock().ok();
        if let Some((batch, next)) = output.as_deref_mut() {
            self.catch_up(batch, next);
            if let (true, Ok((ids, row_ends))) = (task == *next, &result) {
                batch.append(ids, row_ends);
                *next += 1;
                return;
            }
        }
        drop(output);
        let outcome = result.map(|(ids, row_ends)| (ids.to_vec(), row_ends.to_vec()));
        unpoisoned(self.parked.lock()).insert(task, outcome);
    }

    /// Appends parked results, up to one that is missing or is an error.
    fn catch_up(&self, batch: &mut Batch, next: &mut usize) {
        let take = |task: usize| {
            let mut parked = unpoisoned(self.parked.lock());
            parked.first_entry().filter(|first| *first.key() == task && first.get().is_ok())?.remove().ok()
        };
        while let Some((ids, row_ends)) = take(*next) {
            batch.append(&ids, &row_ends);
            *next += 1;
        }
    }

    /// Returns the batch, or the error of the first task that failed, which does not depend on the threads.
    fn finish(self) -> Result<Batch> {
        let (mut batch, _) = unpoisoned(self.output.into_inner());
        for outcome in unpoisoned(self.parked.into_inner()).into_values() {
            let (ids, row_ends) = outcome?;
            batch.append(&ids, &row_ends);
        }
        Ok(batch)
    }
}

pub fn encode(encoder: &Encoder, texts: &[Text], frame: Frame, split_special: bool) -> Result<Batch> {
    let tasks = divide(encoder, texts);
    // Seldom too little, and pages that are never written cost nothing.
    let room = texts.iter().map(|text| text.units() + frame[0].len() + frame[1].len()).sum();
    let output = Mutex::new((Batch::with_room_for(texts.len(), room), 0));
    let collector = Collector { output, parked: Mutex::default() };
    let taken = AtomicUsize::new(0);
    on_threads(tasks.len() / 2, || {
        encoder.with_worker(|worker| {
            loop {
                let number = taken.fetch_add(1, Ordering::Relaxed);
                let Some(task) = tasks.get(number) else { break };
                let result = run(encoder, worker, texts, task, frame, split_special);
                collector.accept(number, result.and_then(|()| worker.finish(encoder)));
                worker.reset();
            }
        });
    });
    collector.finish()
}

fn divide(encoder: &Encoder, texts: &[Text]) -> Vec<Task> {
    let mut tasks = Vec::new();
    let mut load = 0;
    for (index, text) in texts.iter().enumerate() {
        if text.units() > 2 * CHUNK {
            tasks.extend(encoder.chunks(*text).map(|units| Task::Chunk { text: index, units }));
        } else if let Some(Task::Texts(range)) = tasks.last_mut().filter(|_| load < CHUNK) {
            range.end += 1;
            load += text.units() + 1;
        } else {
            tasks.push(Task::Texts(index..index + 1));
            load = text.units();
        }
    }
    tasks
}

fn run(
    encoder: &Encoder,
    worker: &mut Worker,
    texts: &[Text],
    task: &Task,
    [before, after]: Frame,
    split_special: bool,
) -> Result<()> {
    let mut encode = |index: usize, text: Text, opens: bool, closes: bool| {
        if opens {
            worker.push(before);
        }
        worker.encode(encoder, text, !opens, split_special).map_err(|error| match error {
            Error::LoneSurrogate(_) => Error::LoneSurrogate(index),
            error => error,
        })?;
        if closes {
            worker.push(after);
            worker.end_row();
        }
        Ok(())
    };
    match task {
        Task::Texts(range) => range.clone().try_for_each(|index| encode(index, texts[index], true, true)),
        Task::Chunk { text: index, units } => {
            let text = texts[*index];
            encode(*index, text.slice(units.clone()), units.start == 0, units.end == text.units())
        }
    }
}
