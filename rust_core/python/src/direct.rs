//! Reads strings and lists, and fills lists, in CPython's own memory.
//!
//! The module is built for the stable ABI, so that one wheel serves every Python from 3.11 on. That ABI has
//! a function call for each item of a list, and copies a string that is not ASCII. A release of CPython never
//! changes how it lays objects out, so the releases that are listed here are spared both. Any other gets the
//! same results through the stable ABI.

use std::slice;

use parity_core::Text;
use pyo3::prelude::*;
use pyo3::types::PyList;
use pyo3::{Borrowed, ffi};

/// The start of `PyASCIIObject`.
#[repr(C)]
struct StringHead {
    object: ffi::PyObject,
    length: usize,
    hash: isize,
    state: u8,
}

/// The start of `PyListObject`.
#[repr(C)]
struct ListHead {
    object: ffi::PyObject,
    length: usize,
    items: *mut *mut ffi::PyObject,
}

/// What differs between the releases of CPython that are known.
#[derive(Clone, Copy)]
pub struct Direct {
    /// Where the characters start, in a string that is ASCII and in any other.
    ascii_start: usize,
    wide_start: usize,
    /// The bit of a reference count that marks an object as never freed.
    immortal: isize,
}

impl Direct {
    /// Returns `None` unless this Python is known. Add a release only once the tokenizer's tests pass on it.
    #[inline(always)]
    pub fn get() -> Option<Self> {
        if !cfg!(all(unix, target_pointer_width = "64", target_endian = "little")) {
            return None;
        }
        // SAFETY: it is a constant of the interpreter.
        match unsafe { ffi::Py_Version } >> 16 {
            0x030B => Some(Self { ascii_start: 48, wide_start: 72, immortal: 0 }),
            0x030C..=0x030E => Some(Self { ascii_start: 40, wide_start: 56, immortal: 1 << 31 }),
            _ => None,
        }
    }

    /// Borrows the storage of a plain `str`. An instance of a subclass has another layout, and gives `None`.
    #[inline(always)]
    pub fn text<'a>(self, object: Borrowed<'a, '_, PyAny>) -> Option<Text<'a>> {
        const COMPACT: u8 = 1 << 5;
        const ASCII: u8 = 1 << 6;
        let head = object.as_ptr().cast::<StringHead>();
        // SAFETY: a compact string has its characters after its head, in units of 1, 2 or 4 bytes, as bits 2
        // to 4 of its state say. A string never changes, and this one is kept alive for 'a.
        unsafe {
            if ffi::PyUnicode_CheckExact(object.as_ptr()) == 0 || (*head).state & COMPACT == 0 {
                return None;
            }
            let (state, length) = ((*head).state, (*head).length);
            let units = head.byte_add(if state & ASCII == 0 { self.wide_start } else { self.ascii_start });
            Some(match state >> 2 & 7 {
                1 => Text::Latin1(slice::from_raw_parts(units.cast(), length)),
                2 => Text::Ucs2(slice::from_raw_parts(units.cast(), length)),
                _ => Text::Ucs4(slice::from_raw_parts(units.cast(), length)),
            })
        }
    }

    /// Returns a list's items.
    ///
    /// # Safety
    /// No Python code may run while the result is in use, since that could change the list.
    #[inline(always)]
    pub unsafe fn items<'a>(self, list: &'a Bound<'_, PyList>) -> &'a [*mut ffi::PyObject] {
        // SAFETY: a list has `length` items, and an empty one may have no array.
        unsafe {
            let head = list.as_ptr().cast::<ListHead>().read();
            if head.length == 0 { &[] } else { slice::from_raw_parts(head.items, head.length) }
        }
    }

    /// Builds a list with an item for each source. `item` may not run Python code, which could see it half full.
    #[inline(always)]
    pub fn list<'py, S, T>(
        self,
        py: Python<'py>,
        sources: &[S],
        item: impl Fn(&S) -> Bound<'py, T>,
    ) -> PyResult<Bound<'py, PyList>> {
        // SAFETY: the new list has an empty slot for each source, and each slot takes over one reference.
        unsafe {
            let list = Bound::from_owned_ptr_or_err(py, ffi::PyList_New(sources.len() as isize))?;
            let slots = (*list.as_ptr().cast::<ListHead>()).items;
            for (index, source) in sources.iter().enumerate() {
                slots.add(index).write(item(source).into_ptr());
            }
            Ok(list.cast_into_unchecked())
        }
    }
}

/// Returns one more reference to an object.
#[inline(always)]
pub fn share<'py, T>(direct: Option<Direct>, object: &Bound<'py, T>) -> Bound<'py, T> {
    let Some(Direct { immortal, .. }) = direct else { return object.clone() };
    // SAFETY: an object starts with its reference count, which the GIL guards. The result owns the new count.
    unsafe {
        let count = object.as_ptr().cast::<isize>();
        if *count & immortal == 0 {
            *count += 1;
        }
        Bound::from_owned_ptr(object.py(), object.as_ptr()).cast_into_unchecked()
    }
}
