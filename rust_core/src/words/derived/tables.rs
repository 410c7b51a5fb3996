//! Lays out a machine's two automata so that each step reads two bytes.

use fearless_simd::{prelude::*, u8x32, u8x64, u16x16, u16x32};

use super::lanes::{ROW_UNIT, ROWS_END, Table};
use super::machine::{Machine, grouped};

/// These bits of a forward entry say that a word starts at the first, and at the second byte of its pair.
const STARTS: [u16; 2] = [1 << 14, 1 << 15];
/// A state takes one byte.
const MAX_STATES: usize = 256;

const _: () = assert!(cfg!(target_endian = "little"), "entries are also read as their halves");

pub struct Tables {
    /// This has a row for each pair of classes. An entry also holds the row of `forward` for the pair.
    pub backward: Box<Table<u32>>,
    pub forward: Box<Table<u16>>,
    /// The number of classes, the last of which is for bytes that start no character.
    classes: u8,
    /// The length of a row of `backward`.
    row_units: u16,
}

impl Tables {
    /// Returns `None` if the tables would be too large.
    pub fn new(machine: &Machine) -> Option<Self> {
        let places = machine.backward.len().next_multiple_of(ROW_UNIT / size_of::<u32>());
        let states = machine.forward.len().next_multiple_of(ROW_UNIT / size_of::<u16>());
        let (backward_row, forward_row) = (places * size_of::<u32>(), states * size_of::<u16>());
        let classes = machine.backward[0].len() + 1;
        if places.max(states) > MAX_STATES || classes * classes * backward_row > ROWS_END {
            return None;
        }
        // A byte that starts no character has no place of its own, and both passes stay as they are.
        let back = |place: usize, class: usize| machine.backward[place].get(class).copied();
        let on = |state: usize, place: Option<usize>| {
            let next = place.map_or(state, |place| machine.forward[state][place]);
            (next, u16::from(place.is_some() && machine.cuts[next]))
        };
        let steps: Vec<(usize, [Option<usize>; 2])> = (0..classes * classes * places)
            .map(|index| {
                let (pair, after) = (index / places, index % places % machine.backward.len());
                let second = back(after, pair / classes);
                let first = back(second.unwrap_or(after), pair % classes);
                (first.or(second).unwrap_or(after), [first, second])
            })
            .collect();
        let (kinds, first_steps) = grouped(steps.iter().map(|&(_, pair)| pair));
        let effects: Vec<Vec<u16>> = (first_steps.iter().map(|&step| steps[step].1))
            .map(|[first, second]| {
                let entries = (0..states).map(|state| {
                    let (between, first_starts) = on(state % machine.forward.len(), first);
                    let (next, second_starts) = on(between, second);
                    next as u16 + first_starts * STARTS[0] + second_starts * STARTS[1]
                });
                entries.collect()
            })
            .collect();
        let (rows, first_effects) = grouped(effects.iter());
        if first_effects.len() * forward_row > ROWS_END {
            return None;
        }
        let backward = steps
            .iter()
            .zip(kinds)
            .map(|(&(place, _), kind)| ((rows[kind] * forward_row / ROW_UNIT) << 16 | place) as u32);
        let forward = first_effects.iter().flat_map(|&effect| effects[effect].iter().copied());
        Some(Self {
            backward: table(backward),
            forward: table(forward),
            classes: classes as u8,
            row_units: (backward_row / ROW_UNIT) as u16,
        })
    }

    /// Returns where the row of `backward` starts for each two classes.
    #[inline(always)]
    pub fn rows_of<S: Simd>(&self, classes: u8x32<S>) -> u16x16<S> {
        let pairs: u16x16<S> = classes.bitcast();
        ((pairs & 0xFF) + (pairs >> 8) * u16::from(self.classes)) * self.row_units
    }
}

/// Returns a bit for each byte at which these entries of `forward` start a word.
#[inline(always)]
pub fn word_starts<S: Simd>(entries: u16x32<S>) -> u64 {
    (entries & STARTS[1] | (entries & STARTS[0]) >> 7).bitcast::<u8x64<S>>().simd_ge(0x80).to_bitmask()
}

fn table<Entry: bytemuck::Pod>(entries: impl Iterator<Item = Entry>) -> Box<Table<Entry>> {
    let mut table = vec![Entry::zeroed(); size_of::<Table<u8>>()];
    table.iter_mut().zip(entries).for_each(|(room, entry)| *room = entry);
    table.try_into().ok().expect("it has the length of a table")
}
