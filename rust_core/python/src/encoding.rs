//! Stands in for `tokenizers.Encoding`, and works out each column only when it is read.
//!
//! For the rarer methods, such as `char_to_token` and `pad`, our columns are put into a real `Encoding`,
//! which from then on answers for this one.

use std::sync::Arc;

use parity_core::{Layout, TokenId, TracedToken};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyType};
use serde_json::{Value, json};

use crate::rows::{Call, Input};

type Traces = [Vec<TracedToken>; 2];
type Column<'py> = PyResult<Bound<'py, PyAny>>;

#[pyclass(frozen, module = "parity._native")]
pub struct Encoding {
    call: Arc<Call>,
    input: Input,
    layout: Layout,
    /// Whether this is an overflow row, whose layout already holds its own overflow.
    is_overflow: bool,
    /// The traced tokens of both sequences, which the overflow rows share.
    traces: Arc<PyOnceLock<Traces>>,
    real: PyOnceLock<Py<PyAny>>,
}

fn real_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "tokenizers", "Encoding")
}

impl Encoding {
    pub fn new(call: Arc<Call>, input: Input, layout: Layout) -> Self {
        Self { call, input, layout, is_overflow: false, traces: Arc::default(), real: PyOnceLock::new() }
    }

    fn own_ids(&self) -> Vec<TokenId> {
        let (Input(first, second), ids) = (self.input.clone(), &self.call.ids);
        self.layout.ids([ids.span(first), ids.span(second.unwrap_or(0..0))])
    }

    fn traced<T>(&self, py: Python<'_>, pick: impl Fn(TracedToken) -> T) -> PyResult<Vec<T>> {
        let Input(first, second) = self.input.clone();
        let trace =
            || PyResult::Ok([self.call.trace(py, first)?, self.call.trace(py, second.unwrap_or(0..0))?]);
        let [first, second] = self.traces.get_or_try_init(py, trace)?;
        Ok(self.layout.traced(&self.call.engine.tokenizer, [first, second]).into_iter().map(pick).collect())
    }

    fn spellings(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.traced(py, |token| self.call.engine.tokenizer.spelling(&token).to_owned())
    }

    fn overflow(&self) -> PyResult<Vec<Self>> {
        let whole =
            if self.is_overflow { self.layout.clone() } else { self.call.lay_out(&self.input, true)? };
        let row = |layout: &Layout| Self {
            is_overflow: true,
            traces: self.traces.clone(),
            ..Self::new(self.call.clone(), self.input.clone(), layout.clone())
        };
        Ok(whole.overflow().iter().map(row).collect())
    }

    /// Returns this encoding in the form in which a real `Encoding` is pickled.
    fn state(&self, py: Python<'_>) -> PyResult<Value> {
        let sequences =
            self.layout.sequences().iter().map(|(number, range)| (number.to_string(), json!(range)));
        Ok(json!({
            "ids": self.own_ids(),
            "type_ids": self.layout.type_ids(),
            "tokens": self.spellings(py)?,
            "words": self.traced(py, |token| token.word)?,
            "offsets": self.traced(py, |token| token.offsets)?,
            "special_tokens_mask": self.layout.special_tokens_mask(),
            "attention_mask": self.layout.attention_mask(),
            "overflowing": self.overflow()?.iter().map(|row| row.state(py)).collect::<PyResult<Value>>()?,
            "sequence_ranges": sequences.collect::<Value>(),
        }))
    }

    fn column<'py, T: IntoPyObject<'py>>(
        &self,
        py: Python<'py>,
        name: &str,
        own: impl FnOnce() -> PyResult<T>,
    ) -> Column<'py> {
        match self.real.get(py) {
            Some(real) => real.bind(py).getattr(name),
            None => own()?.into_bound_py_any(py),
        }
    }

    fn numbers<'py>(&self, py: Python<'py>, name: &str, own: impl FnOnce() -> Vec<u32>) -> Column<'py> {
        self.column(py, name, || self.call.engine.ints.list(py, &own()))
    }
}

#[pymethods]
impl Encoding {
    #[getter]
    fn ids<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.numbers(py, "ids", || self.own_ids())
    }

    #[getter]
    fn type_ids<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.numbers(py, "type_ids", || self.layout.type_ids())
    }

    #[getter]
    fn attention_mask<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.numbers(py, "attention_mask", || self.layout.attention_mask())
    }

    #[getter]
    fn special_tokens_mask<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.numbers(py, "special_tokens_mask", || self.layout.special_tokens_mask())
    }

    #[getter]
    fn tokens<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.column(py, "tokens", || self.spellings(py))
    }

    #[getter]
    fn offsets<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.column(py, "offsets", || {
            self.call.engine.ints.pairs(py, &self.traced(py, |token| token.offsets)?)
        })
    }

    #[getter]
    fn word_ids<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.column(py, "word_ids", || self.traced(py, |token| token.word))
    }

    #[getter]
    fn overflowing<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.column(py, "overflowing", || self.overflow())
    }

    #[getter]
    fn n_sequences<'py>(&self, py: Python<'py>) -> Column<'py> {
        self.column(py, "n_sequences", || Ok(self.layout.sequences().len().max(1)))
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        self.real.get(py).map_or(Ok(self.layout.len()), |real| real.bind(py).len())
    }

    /// Returns a real `tokenizers.Encoding` that holds the same columns.
    fn materialize<'py>(&self, py: Python<'py>) -> Column<'py> {
        let real = self.real.get_or_try_init(py, || {
            let real = real_class(py)?.call0()?;
            real.call_method1("__setstate__", (PyBytes::new(py, self.state(py)?.to_string().as_bytes()),))?;
            PyResult::Ok(real.unbind())
        });
        Ok(real?.bind(py).clone())
    }

    fn __getattr__<'py>(&self, py: Python<'py>, name: &str) -> Column<'py> {
        if !real_class(py)?.hasattr(name)? {
            return Err(PyAttributeError::new_err(format!("'Encoding' object has no attribute '{name}'")));
        }
        self.materialize(py)?.getattr(name)
    }

    /// Reports the real class, since transformers tells one encoding from a list of them by `isinstance`.
    #[getter]
    fn __class__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyType>> {
        real_class(py).cloned()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> Column<'py> {
        (real_class(py)?, (), self.materialize(py)?.call_method0("__getstate__")?).into_bound_py_any(py)
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(self.materialize(py)?.repr()?.to_string())
    }
}
