//! `Tokenizer.encode_batch` of the `tokenizers` library: pairs, pre-split words, truncation and padding.

use std::ops::Range;
use std::sync::Arc;

use parity_core::{Batch, Layout, Padding, PaddingLength, Side, TracedToken, Truncation, TruncationStrategy};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::convert;
use crate::encoding::Encoding;
use crate::errors::to_python;
use crate::tokenizer::{Core, Engine, work_on};

/// Which of a call's strings make up the first sequence of one input, and its second.
#[derive(Clone)]
pub struct Input(pub Range<usize>, pub Option<Range<usize>>);

/// What the encodings of one call share.
pub struct Call {
    pub engine: Arc<Engine>,
    /// The input strings, kept so that offsets can be worked out when they are read.
    strings: Py<PyTuple>,
    pub ids: Batch,
    is_pretokenized: bool,
    add_special_tokens: bool,
    split_special_tokens: bool,
    truncation: Option<Truncation>,
    padding: Option<(Arc<Padding>, usize)>,
}

impl Call {
    pub fn lay_out(&self, Input(first, second): &Input, with_overflow: bool) -> PyResult<Layout> {
        let len = |strings: &Range<usize>| self.ids.span(strings.clone()).len();
        let lengths = (len(first), second.as_ref().map(len));
        let layout = self.engine.tokenizer.lay_out(
            lengths,
            self.add_special_tokens,
            self.truncation.as_ref(),
            with_overflow,
        );
        let mut layout = layout.map_err(to_python)?;
        self.padding.iter().for_each(|(padding, target)| layout.pad(padding, *target));
        Ok(layout)
    }

    pub fn trace(&self, py: Python<'_>, strings: Range<usize>) -> PyResult<Vec<TracedToken>> {
        let mut tokens = Vec::new();
        for (index, word) in strings.zip(0..) {
            let text = convert::text(self.strings.bind(py).get_borrowed_item(index)?)?;
            let (tokenizer, ids) = (&self.engine.tokenizer, self.ids.span(index..index + 1));
            let traced =
                work_on(py, &[text], || tokenizer.trace_encoded(text, ids, self.split_special_tokens))?;
            if !self.is_pretokenized {
                return Ok(traced);
            }
            let word = Some(word).filter(|_| self.is_pretokenized);
            tokens.extend(traced.into_iter().map(|token| TracedToken { word: word.or(token.word), ..token }));
        }
        Ok(tokens)
    }
}

#[pyfunction]
pub fn encode_rows<'py>(
    core: &Core,
    inputs: &Bound<'py, PyAny>,
    is_pretokenized: bool,
    add_special_tokens: bool,
    split_special_tokens: bool,
    truncation: Option<&Bound<'py, PyDict>>,
    padding: Option<&Bound<'py, PyDict>>,
) -> PyResult<Vec<Bound<'py, Encoding>>> {
    let py = inputs.py();
    let mut strings = Vec::new();
    let read = |item| read_input(&item, is_pretokenized, &mut strings);
    let inputs = convert::snapshot(inputs)?.iter().map(read).collect::<PyResult<Vec<_>>>()?;
    let strings = PyTuple::new(py, strings)?;
    let texts = convert::texts(&strings)?;
    let mut call = Call {
        engine: core.0.clone(),
        ids: work_on(py, &texts, || core.0.tokenizer.encode_bare(&texts, split_special_tokens))?,
        strings: strings.unbind(),
        is_pretokenized,
        add_special_tokens,
        split_special_tokens,
        truncation: truncation.map(read_truncation).transpose()?,
        padding: None,
    };
    let mut layouts = inputs.iter().map(|input| call.lay_out(input, false)).collect::<PyResult<Vec<_>>>()?;
    if let Some(padding) = padding.map(read_padding).transpose()?.map(Arc::new) {
        let target = Layout::pad_all(&mut layouts, &padding).map_err(to_python)?;
        call.padding = Some((padding, target));
    }
    let call = Arc::new(call);
    inputs
        .into_iter()
        .zip(layouts)
        .map(|(input, layout)| Bound::new(py, Encoding::new(call.clone(), input, layout)))
        .collect()
}

fn read_input<'py>(
    item: &Bound<'py, PyAny>,
    is_pretokenized: bool,
    strings: &mut Vec<Bound<'py, PyAny>>,
) -> PyResult<Input> {
    let is_text = |item: &Bound<PyAny>| item.is_instance_of::<PyString>();
    let members = |item: &Bound<'py, PyAny>| item.extract::<Vec<Bound<'py, PyAny>>>().ok();
    let mut sequence = |item: &Bound<'py, PyAny>| {
        let start = strings.len();
        match is_pretokenized {
            true => strings.extend(members(item).filter(|words| words.iter().all(is_text))?),
            false => strings.push(is_text(item).then(|| item.clone())?),
        }
        Some(start..strings.len())
    };
    let input = sequence(item).map(|first| Input(first, None)).or_else(|| match &members(item)?[..] {
        [first, second] => Some(Input(sequence(first)?, Some(sequence(second)?))),
        _ => None,
    });
    let expected = if is_pretokenized { "a list of str" } else { "a str" };
    input.ok_or_else(|| PyTypeError::new_err(format!("Each input must be {expected}, or a pair of those.")))
}

fn field<'py, T: FromPyObjectOwned<'py>>(settings: &Bound<'py, PyDict>, key: &str) -> PyResult<T> {
    settings.as_any().get_item(key)?.extract().map_err(Into::into)
}

fn side(settings: &Bound<'_, PyDict>) -> PyResult<Side> {
    Ok(if field::<String>(settings, "direction")? == "left" { Side::Left } else { Side::Right })
}

fn read_truncation(settings: &Bound<'_, PyDict>) -> PyResult<Truncation> {
    Ok(Truncation {
        direction: side(settings)?,
        max_length: field(settings, "max_length")?,
        stride: field(settings, "stride")?,
        strategy: match &*field::<String>(settings, "strategy")? {
            "only_first" => TruncationStrategy::OnlyFirst,
            "only_second" => TruncationStrategy::OnlySecond,
            _ => TruncationStrategy::LongestFirst,
        },
    })
}

fn read_padding(settings: &Bound<'_, PyDict>) -> PyResult<Padding> {
    Ok(Padding {
        strategy: field::<Option<usize>>(settings, "length")?
            .map_or(PaddingLength::BatchLongest, PaddingLength::Fixed),
        direction: side(settings)?,
        pad_to_multiple_of: field(settings, "pad_to_multiple_of")?,
        pad_id: field(settings, "pad_id")?,
        pad_type_id: field(settings, "pad_type_id")?,
        pad_token: field(settings, "pad_token")?,
    })
}
