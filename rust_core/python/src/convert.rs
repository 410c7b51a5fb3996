//! Converts strings and lists between Python and Rust. Done the ordinary way, this would cost more than
//! tokenizing does.

use std::sync::OnceLock;

use parity_core::{Text, TokenId};
use pyo3::exceptions::{PyTypeError, PyUnicodeEncodeError};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList, PyString, PyTuple};
use pyo3::{Borrowed, ffi};

use crate::direct::{self, Direct};

/// Borrows a string's own storage, with no copy where that is possible.
#[inline]
pub fn text<'a>(object: Borrowed<'a, '_, PyAny>) -> PyResult<Text<'a>> {
    Direct::get().and_then(|direct| direct.text(object)).map_or_else(|| utf8_text(object), Ok)
}

/// Borrows the UTF-8 copy that Python makes of a string and keeps with it.
#[inline(never)]
fn utf8_text<'a>(object: Borrowed<'a, '_, PyAny>) -> PyResult<Text<'a>> {
    if !object.is_instance_of::<PyString>() {
        return Err(PyTypeError::new_err(format!(
            "A text must be a str, not {}.",
            object.get_type().name()?
        )));
    }
    match object.extract() {
        Ok(text) => Ok(Text::Utf8(text)),
        // Only a lone surrogate has no UTF-8. The core is given one, so that it words the error as ever.
        Err(error) if error.is_instance_of::<PyUnicodeEncodeError>(object.py()) => Ok(Text::Ucs2(&[0xD800])),
        Err(error) => Err(error),
    }
}

/// Returns the items of a batch as a tuple, which no other thread can change while the GIL is released.
pub fn snapshot<'py>(batch: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyTuple>> {
    if batch.is_instance_of::<PyString>() {
        return Err(PyTypeError::new_err("A batch must be a list, not one str. Put it in a list."));
    }
    Ok(batch.py().get_type::<PyTuple>().call1((batch,))?.cast_into()?)
}

pub fn texts<'a>(strings: &'a Bound<'_, PyTuple>) -> PyResult<Vec<Text<'a>>> {
    let mut texts = Vec::with_capacity(strings.len());
    for string in strings.iter_borrowed() {
        texts.push(text(string)?);
    }
    Ok(texts)
}

/// Replaces `ids` by those in a list, or in any other iterable of integers.
pub fn read_ids(source: &Bound<'_, PyAny>, ids: &mut Vec<TokenId>) -> PyResult<()> {
    ids.clear();
    if let (Some(direct), Ok(list)) = (Direct::get(), source.cast_exact::<PyList>()) {
        let mut all_plain = true;
        // SAFETY: with the GIL held nothing can change the list, since reading an exact int runs no Python code.
        ids.extend(unsafe { direct.items(list) }.iter().map(|&item| {
            // SAFETY: the list keeps the item alive. An overflow gives -1 and sets no error.
            let value = unsafe {
                if ffi::PyLong_CheckExact(item) == 0 {
                    -1
                } else {
                    ffi::PyLong_AsLongAndOverflow(item, &mut 0)
                }
            };
            all_plain &= TokenId::try_from(value).is_ok();
            value as TokenId
        }));
        if all_plain {
            return Ok(());
        }
        ids.clear();
    }
    source.try_iter()?.try_for_each(|item| item?.extract().map(|id| ids.push(id)))
}

/// Rows repeat the offsets near their start, so those tuples are shared. Each new one would count towards the
/// next walk of the cycle collector.
const SHARED_STARTS: u32 = 4096;
const SHARED_LENGTHS: u32 = 16;

/// One Python object for each token ID, made when it is first needed and then shared.
pub struct Shared<T>(Box<[OnceLock<T>]>);

impl<T> Shared<T> {
    pub fn new(id_count: usize) -> Self {
        Self((0..id_count).map(|_| OnceLock::new()).collect())
    }

    /// Returns the shared object for an ID, which `make` creates on first use. `make` may not release the
    /// GIL.
    #[inline(always)]
    pub fn get(&self, id: TokenId, make: impl FnOnce() -> T) -> Option<&T> {
        Some(self.0.get(id as usize)?.get_or_init(make))
    }
}

impl Shared<Py<PyInt>> {
    /// Builds a Python list of IDs. The cycle collector is not told of the list, as it is not of a tuple of
    /// ints: its walks over a batch cost more than encoding that does. A cycle that a caller later makes
    /// through the list is never freed.
    #[inline]
    pub fn list<'py>(&self, py: Python<'py>, ids: &[TokenId]) -> PyResult<Bound<'py, PyList>> {
        let list = match Direct::get() {
            Some(direct) => direct.list(py, ids, |&id| self.int(py, Some(direct), id)),
            None => PyList::new(py, ids.iter().map(|&id| self.int(py, None, id))),
        };
        list.map(untracked)
    }

    /// Builds a Python list of offsets, of which the cycle collector is not told either.
    pub fn pairs<'py>(&self, py: Python<'py>, pairs: &[(u32, u32)]) -> PyResult<Bound<'py, PyList>> {
        static COMMON: OnceLock<Shared<Py<PyTuple>>> = OnceLock::new();
        let common = COMMON.get_or_init(|| Shared::new((SHARED_STARTS * SHARED_LENGTHS) as usize));
        let direct = Direct::get();
        let pair = |&(start, end): &(u32, u32)| {
            let is_common = start < SHARED_STARTS && end.wrapping_sub(start) < SHARED_LENGTHS;
            let slot = is_common.then(|| &common.0[(start * SHARED_LENGTHS + end - start) as usize]);
            if let Some(shared) = slot.and_then(OnceLock::get) {
                return Ok(direct::share(direct, shared.bind(py)));
            }
            // Making a tuple may run the collector and so any Python code, which must not find a slot locked.
            let made = untracked(PyTuple::new(py, [start, end].map(|at| self.int(py, direct, at)))?);
            slot.map(|slot| slot.set(made.clone().unbind()));
            Ok(made)
        };
        PyList::new(py, pairs.iter().map(pair).collect::<PyResult<Vec<_>>>()?).map(untracked)
    }

    #[inline(always)]
    fn int<'py>(&self, py: Python<'py>, direct: Option<Direct>, value: u32) -> Bound<'py, PyInt> {
        match self.get(value, || PyInt::new(py, value).unbind()) {
            Some(shared) => direct::share(direct, shared.bind(py)),
            None => PyInt::new(py, value),
        }
    }
}

#[inline(always)]
fn untracked<T>(container: Bound<'_, T>) -> Bound<'_, T> {
    // SAFETY: it is a live list or tuple. CPython allows either to be untracked, and checks for that when
    // freeing one.
    unsafe { ffi::PyObject_GC_UnTrack(container.as_ptr().cast()) };
    container
}
