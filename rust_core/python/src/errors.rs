//! Turns the core's errors into the package's exceptions.

use parity_core::Error;
use pyo3::{PyErr, create_exception, import_exception};

import_exception!(parity.errors, InputError);
import_exception!(parity.tokenizer.errors, TextError);
import_exception!(parity.tokenizer.errors, UnsupportedTokenizerError);
create_exception!(
    parity._native,
    MalformedError,
    InputError,
    "A tokenizer's file or merges are damaged, as opposed to sound but over a limit."
);

pub fn to_python(error: Error) -> PyErr {
    match error {
        Error::Unsupported(_) => UnsupportedTokenizerError::new_err(error.to_string()),
        Error::Malformed(_) => MalformedError::new_err(error.to_string()),
        Error::LoneSurrogate(_) => TextError::new_err(error.to_string()),
        Error::Io(error) => error.into(),
        error => InputError::new_err(error.to_string()),
    }
}
