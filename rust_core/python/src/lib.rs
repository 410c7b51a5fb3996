//! The module `parity._native`. It converts arguments and results, and releases the GIL for long work.

#![deny(clippy::undocumented_unsafe_blocks)]

mod buffer;
mod convert;
mod direct;
mod encoding;
mod errors;
mod rows;
mod stream;
mod tokenizer;
mod train;

use pyo3::prelude::*;

// Lists are read in place, which only the GIL makes safe.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<tokenizer::Core>()?;
    module.add_class::<stream::DecodeStream>()?;
    module.add_class::<encoding::Encoding>()?;
    module.add_class::<train::BpeModel>()?;
    module.add_class::<train::Trainer>()?;
    module.add("MalformedError", module.py().get_type::<errors::MalformedError>())?;
    module.add_function(wrap_pyfunction!(tokenizer::load_live, module)?)?;
    module.add_function(wrap_pyfunction!(rows::encode_rows, module)?)?;
    Ok(())
}
