//! Streaming decode. Most steps are answered with a shared string, and touch no lock.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use parity_core::TokenId;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString};

use crate::convert;
use crate::direct::{self, Direct};
use crate::errors::to_python;
use crate::tokenizer::Engine;

const UNSETTLED: u32 = u32::MAX;
const SETTLED: u32 = u32::MAX - 1;

#[pyclass(frozen, module = "parity._native")]
pub struct DecodeStream {
    engine: Arc<Engine>,
    skip_special: bool,
    /// `UNSETTLED`, `SETTLED`, or the last plain token, of which `inner` has not been told yet.
    state: AtomicU32,
    inner: Mutex<parity_core::DecodeStream>,
}

impl DecodeStream {
    pub fn new(engine: Arc<Engine>, prompt: Vec<TokenId>, skip_special: bool) -> Self {
        let inner = parity_core::DecodeStream::new(prompt, skip_special).into();
        Self { engine, skip_special, state: UNSETTLED.into(), inner }
    }

    #[inline(never)]
    fn full_step(&self, py: Python<'_>, ids: &[TokenId]) -> PyResult<Option<Py<PyString>>> {
        let mut inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        if let plain @ ..SETTLED = self.state.load(Relaxed) {
            inner.resume_after(plain);
        }
        let text =
            inner.step(&self.engine.tokenizer, ids).map(|text| Some(PyString::new(py, text?).unbind()));
        self.state.store(if inner.is_settled() { SETTLED } else { UNSETTLED }, Relaxed);
        text.map_err(to_python)
    }
}

#[pymethods]
impl DecodeStream {
    fn step(&self, token_id: &Bound<'_, PyAny>) -> PyResult<Option<Py<PyString>>> {
        let py = token_id.py();
        if !token_id.is_exact_instance_of::<PyInt>() && token_id.len().is_ok() {
            let mut ids = Vec::new();
            convert::read_ids(token_id, &mut ids)?;
            return self.full_step(py, &ids);
        }
        let id = token_id.extract()?;
        if self.state.load(Relaxed) != UNSETTLED
            && let Some(text) = self.engine.plain_text(py, id, self.skip_special)
        {
            self.state.store(id, Relaxed);
            return Ok(Some(direct::share(Direct::get(), text.bind(py)).unbind()));
        }
        self.full_step(py, &[id])
    }

    fn __deepcopy__(&self, _memo: &Bound<'_, PyAny>) -> Self {
        let inner = self.inner.lock().unwrap_or_else(PoisonError::into_inner).clone().into();
        Self {
            engine: self.engine.clone(),
            skip_special: self.skip_special,
            state: self.state.load(Relaxed).into(),
            inner,
        }
    }
}
