//! Zeroed arrays that sit on huge pages when they are large.
//!
//! Touching a fresh small page costs about as much as tokenizing the text that fills it, and a hash
//! table spread over thousands of them misses the TLB on most probes.

use std::ops::{Deref, DerefMut, Range, RangeInclusive};
use std::sync::Mutex;

use bytemuck::Pod;
use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;
const LARGEST_SPARE: usize = 32 << 20;

/// The last large buffer that was done with. Like an allocator, the process keeps it for the next result,
/// since a virtual machine can take milliseconds to hand over each fresh page.
static SPARE: Mutex<Option<(MmapMut, Range<usize>)>> = Mutex::new(None);

pub enum Pages<T> {
    Heap(Vec<T>),
    Mapped(MmapMut, Range<usize>),
}

impl<T: Pod> Pages<T> {
    pub fn zeroed(len: usize) -> Self {
        let bytes = len * size_of::<T>();
        if bytes > HUGE_PAGE * 3 / 4
            && let Ok(map) = MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE)
        {
            // Only a hint: where it is refused, small pages do the same job.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
            return Self::Mapped(map, start..start + bytes);
        }
        Self::Heap(vec![T::zeroed(); len])
    }

    /// Returns the spare buffer, with whatever it holds, if it has room for about so many items.
    pub fn spare(lens: RangeInclusive<usize>) -> Option<Self> {
        let fits = |bytes: usize| lens.contains(&(bytes / size_of::<T>()));
        let (map, range) = SPARE.try_lock().ok()?.take_if(|(_, range)| fits(range.len()))?;
        Some(Self::Mapped(map, range.start..range.end - range.len() % size_of::<T>()))
    }

    /// Makes this the spare buffer, if it is of a size worth keeping.
    pub fn recycle(&mut self) {
        if let Self::Mapped(map, range) = std::mem::replace(self, Self::Heap(Vec::new()))
            && range.len() <= LARGEST_SPARE
            && let Ok(mut spare) = SPARE.try_lock()
        {
            *spare = Some((map, range));
        }
    }
}

impl<T: Pod> Deref for Pages<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        match self {
            Self::Heap(items) => items,
            Self::Mapped(map, range) => bytemuck::cast_slice(&map[range.clone()]),
        }
    }
}

impl<T: Pod> DerefMut for Pages<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Heap(items) => items,
            Self::Mapped(map, range) => bytemuck::cast_slice_mut(&mut map[range.clone()]),
        }
    }
}
