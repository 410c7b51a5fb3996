//! The class that `parity.Tokenizer` extends.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parity_core::{Batch, EncodeOptions, LiveToken, Text, TokenId, Tokenizer};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList, PyString};

use crate::buffer;
use crate::convert::{self, Shared};
use crate::errors::to_python;
use crate::stream::DecodeStream;

/// The GIL is kept for text shorter than this, which is encoded before another thread could use it.
const UNITS_WORTH_RELEASING: usize = 4096;

/// A tokenizer, and the Python objects that its results share.
pub struct Engine {
    pub tokenizer: Tokenizer,
    pub ints: Shared<Py<PyInt>>,
    /// Each token's plain text: one table for streams that keep special tokens, and one for those that skip
    /// them.
    plain_texts: [OnceLock<Shared<Option<Py<PyString>>>>; 2],
}

impl Engine {
    #[inline(always)]
    pub fn plain_text(&self, py: Python<'_>, id: TokenId, skip_special: bool) -> Option<&Py<PyString>> {
        let texts = self.plain_texts[usize::from(skip_special)]
            .get_or_init(|| Shared::new(self.tokenizer.id_count()));
        let make =
            || self.tokenizer.plain_text(id, skip_special).map(|text| PyString::new(py, text).unbind());
        texts.get(id, make)?.as_ref()
    }
}

/// Runs `work`, without the GIL if these texts make that worth while.
pub fn work_on<T: Send>(
    py: Python<'_>,
    texts: &[Text],
    work: impl Send + FnOnce() -> parity_core::Result<T>,
) -> PyResult<T> {
    let is_short =
        texts.len() < 64 && texts.iter().map(|text| text.units()).sum::<usize>() < UNITS_WORTH_RELEASING;
    if is_short { work() } else { py.detach(work) }.map_err(to_python)
}

#[pyclass(frozen, subclass, module = "parity._native")]
pub struct Core(pub Arc<Engine>);

fn load(py: Python<'_>, read: impl Send + FnOnce() -> parity_core::Result<Tokenizer>) -> PyResult<Core> {
    let tokenizer = py.detach(read).map_err(to_python)?;
    Ok(Core(Arc::new(Engine {
        ints: Shared::new(tokenizer.id_count()),
        tokenizer,
        plain_texts: Default::default(),
    })))
}

#[pyfunction]
pub fn load_live(py: Python<'_>, json: &str, added: Vec<(String, TokenId, String, bool)>) -> PyResult<Core> {
    let live = |(content, id, spelling, special)| LiveToken { content, id, spelling, special };
    let added: Vec<_> = added.into_iter().map(live).collect();
    load(py, || Tokenizer::from_live_json(json, &added))
}

impl Core {
    fn batch(&self, texts: &Bound<'_, PyAny>, add_special_tokens: bool) -> PyResult<Batch> {
        let strings = convert::snapshot(texts)?;
        let texts = convert::texts(&strings)?;
        let options = EncodeOptions { add_special_tokens, ..Default::default() };
        work_on(strings.py(), &texts, || self.0.tokenizer.encode_batch(&texts, options))
    }

    fn decode_one<'py>(
        &self,
        source: &Bound<'py, PyAny>,
        skip: bool,
        ids: &mut Vec<TokenId>,
        buffer: &mut Vec<u8>,
    ) -> PyResult<Bound<'py, PyString>> {
        convert::read_ids(source, ids)?;
        Ok(PyString::new(source.py(), &self.0.tokenizer.decode_with(ids, skip, buffer).map_err(to_python)?))
    }
}

#[pymethods]
impl Core {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(json) = source.cast::<PyString>() {
            let json = json.to_str()?;
            return load(source.py(), || Tokenizer::from_json(json));
        }
        let path: PathBuf = source.extract()?;
        load(source.py(), || Tokenizer::from_file(path))
    }

    #[pyo3(name = "_to_json")]
    fn to_json(&self) -> String {
        self.0.tokenizer.to_json()
    }

    #[pyo3(signature = (text, add_special_tokens = false))]
    fn encode<'py>(
        &self,
        text: &Bound<'py, PyAny>,
        add_special_tokens: bool,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, text, Engine { tokenizer, ints, .. }) =
            (text.py(), convert::text(text.as_borrowed())?, &*self.0);
        let options = EncodeOptions { add_special_tokens, ..Default::default() };
        if text.units() < UNITS_WORTH_RELEASING {
            return tokenizer.encode_with(text, options, |ids| ints.list(py, ids)).map_err(to_python)?;
        }
        ints.list(py, work_on(py, &[text], || tokenizer.encode_batch(&[text], options))?.ids())
    }

    #[pyo3(signature = (texts, add_special_tokens = false))]
    fn encode_batch<'py>(
        &self,
        texts: &Bound<'py, PyAny>,
        add_special_tokens: bool,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, batch) = (texts.py(), self.batch(texts, add_special_tokens)?);

        PyList::new(py, batch.rows().map(|ids| self.0.ints.list(py, ids)).collect::<PyResult<Vec<_>>>()?)
    }

    #[pyo3(signature = (texts, add_special_tokens = false))]
    fn encode_batch_flat<'py>(
        &self,
        texts: &Bound<'py, PyAny>,
        add_special_tokens: bool,
    ) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
        buffer::views(texts.py(), self.batch(texts, add_special_tokens)?)
    }

    #[pyo3(signature = (ids, skip_special_tokens = false))]
    fn decode<'py>(
        &self,
        ids: &Bound<'py, PyAny>,
        skip_special_tokens: bool,
    ) -> PyResult<Bound<'py, PyString>> {
        self.decode_one(ids, skip_special_tokens, &mut Vec::new(), &mut Vec::new())
    }

    #[pyo3(signature = (sequences, skip_special_tokens = false))]
    fn decode_batch<'py>(
        &self,
        sequences: &Bound<'py, PyAny>,
        skip_special_tokens: bool,
    ) -> PyResult<Vec<Bound<'py, PyString>>> {
        let (mut ids, mut buffer) = (Vec::new(), Vec::new());
        sequences
            .try_iter()?
            .map(|row| self.decode_one(&row?, skip_special_tokens, &mut ids, &mut buffer))
            .collect()
    }

    #[pyo3(signature = (skip_special_tokens = false, *, prompt_ids = None))]
    fn decode_stream(
        &self,
        skip_special_tokens: bool,
        prompt_ids: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<DecodeStream> {
        let mut prompt = Vec::new();
        prompt_ids.map_or(Ok(()), |ids| convert::read_ids(ids, &mut prompt))?;
        Ok(DecodeStream::new(self.0.clone(), prompt, skip_special_tokens))
    }
}
