//! Exposes a batch's arrays as Python buffers, with no copy.

use std::ffi::c_int;
use std::sync::Arc;

use parity_core::Batch;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyMemoryView;

enum Column {
    Ids,
    Offsets,
}

#[pyclass(frozen, module = "parity._native")]
struct Array(Arc<Batch>, Column);

#[pymethods]
impl Array {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let (start, bytes) = match this.get() {
            Self(batch, Column::Ids) => (batch.ids().as_ptr().cast_mut().cast(), size_of_val(batch.ids())),
            Self(batch, Column::Offsets) => {
                (batch.offsets().as_ptr().cast_mut().cast(), size_of_val(batch.offsets()))
            }
        };
        // SAFETY: Python gives a valid view. The view is read-only and keeps `this` alive, whose memory
        // never moves or changes.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, bytes as isize, 1, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// Returns the IDs as a view of uint32, and the offsets as one of int64.
pub fn views(py: Python<'_>, batch: Batch) -> PyResult<(Bound<'_, PyAny>, Bound<'_, PyAny>)> {
    let view =
        |array, format| PyMemoryView::from(Bound::new(py, array)?.as_any())?.call_method1("cast", (format,));
    let batch = Arc::new(batch);
    Ok((view(Array(batch.clone(), Column::Ids), "I")?, view(Array(batch, Column::Offsets), "q")?))
}
