//! What `parity.BPETokenizer` is made of: a model that never changes, and a trainer that makes one.

use std::io;

use parity_core::{BpeCore, BpeTrainer, EncodeOptions, Error, TokenId};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyList};

use crate::convert::{self, Shared};
use crate::errors::to_python;
use crate::tokenizer::work_on;

#[pyclass(frozen, module = "parity._native")]
pub struct BpeModel {
    core: BpeCore,
    ints: Shared<Py<PyInt>>,
}

fn build(py: Python<'_>, make: impl Send + FnOnce() -> parity_core::Result<BpeCore>) -> PyResult<BpeModel> {
    let core = py.detach(make).map_err(to_python)?;
    Ok(BpeModel { ints: Shared::new(core.vocab_size()), core })
}

#[pymethods]
impl BpeModel {
    #[new]
    fn new(
        py: Python<'_>,
        split: &str,
        special: Vec<String>,
        merges: Vec<(TokenId, TokenId)>,
    ) -> PyResult<Self> {
        build(py, || BpeCore::from_parts(split.parse()?, special, merges))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, content: &[u8]) -> PyResult<Self> {
        build(py, || BpeCore::from_bytes(content))
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.core.to_bytes()
    }

    fn to_json(&self) -> String {
        self.core.to_json()
    }

    #[getter]
    fn split(&self) -> &str {
        self.core.split().name()
    }

    #[getter]
    fn special_tokens(&self) -> Vec<String> {
        self.core.special_tokens().to_vec()
    }

    #[getter]
    fn merges(&self) -> Vec<(TokenId, TokenId)> {
        self.core.merges().to_vec()
    }

    #[getter]
    fn vocab_size(&self) -> usize {
        self.core.vocab_size()
    }

    fn encode<'py>(&self, text: &Bound<'py, PyAny>, parallel: bool) -> PyResult<Bound<'py, PyList>> {
        let (py, text) = (text.py(), convert::text(text.as_borrowed())?);
        let ids = work_on(py, &[text], || match parallel {
            true => self.core.tokenizer().encode(text, EncodeOptions::default()),
            false => self.core.encode_serially(text),
        })?;
        self.ints.list(py, &ids)
    }

    fn decode_bytes<'py>(&self, source: &Bound<'py, PyAny>, strict: bool) -> PyResult<Bound<'py, PyBytes>> {
        let mut ids = Vec::new();
        convert::read_ids(source, &mut ids)?;
        let size = self.core.vocab_size();
        if strict && let Some(at) = ids.iter().position(|&id| id as usize >= size) {
            let problem =
                format!("The ID at position {at} is not in the vocabulary, which ends at {}.", size - 1);
            return Err(to_python(Error::Input(problem)));
        }
        Ok(PyBytes::new(source.py(), &self.core.decode_bytes(&ids)))
    }
}

/// A trainer for Python. It holds `None` once training has finished.
#[pyclass(module = "parity._native")]
pub struct Trainer(Option<BpeTrainer>);

fn finished() -> PyErr {
    to_python(Error::Input("This trainer has finished. Make a new one.".into()))
}

/// Lets Ctrl-C in, and calls `progress`. PyO3 hands an exception through `io::Error` unchanged.
fn reporter(progress: &Py<PyAny>) -> impl FnMut(f64, &str) -> io::Result<()> {
    move |share, message| {
        Python::attach(|py| {
            py.check_signals()?;
            progress.call1(py, (share, message)).map(drop)
        })
        .map_err(io::Error::other)
    }
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(like: &BpeModel, vocab_size: usize) -> PyResult<Self> {
        Ok(Self(Some(BpeTrainer::new(&like.core, vocab_size).map_err(to_python)?)))
    }

    fn add_texts(&mut self, texts: &Bound<'_, PyAny>, progress: Py<PyAny>) -> PyResult<()> {
        let (trainer, strings) = (self.0.as_mut().ok_or_else(finished)?, convert::snapshot(texts)?);
        let texts = convert::texts(&strings)?;
        work_on(strings.py(), &texts, || trainer.add_texts(&texts, &mut reporter(&progress)))
    }

    fn add_utf8(&mut self, py: Python<'_>, part: &[u8]) -> PyResult<bool> {
        let trainer = self.0.as_mut().ok_or_else(finished)?;
        let Ok(part) = simdutf8::basic::from_utf8(part) else { return Ok(false) };
        py.detach(|| trainer.add_part(part)).map(|()| true).map_err(to_python)
    }

    fn end_parts(&mut self, py: Python<'_>) -> PyResult<()> {
        let trainer = self.0.as_mut().ok_or_else(finished)?;
        py.detach(|| trainer.end_parts()).map_err(to_python)
    }

    fn finish(&mut self, py: Python<'_>, progress: Py<PyAny>) -> PyResult<BpeModel> {
        let trainer = self.0.take().ok_or_else(finished)?;
        build(py, || trainer.finish(&mut reporter(&progress)))
    }
}
