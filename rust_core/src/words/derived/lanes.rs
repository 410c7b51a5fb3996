//! Runs an automaton over several stretches of its input at once, so that their waits for the table overlap.
//!
//! Each stretch but the first starts from a guess. It is then run again from its true state until the two
//! runs meet, which in ordinary text takes a character or two. At worst every step is made twice.

/// A row of a table is named by its distance from the start, in units of this many bytes.
pub const ROW_UNIT: usize = 8;
/// A row starts before this many bytes.
pub const ROWS_END: usize = ROW_UNIT << 16;
/// The next entry, in the input's row and the column of the last entry's state. No index can lie outside it.
pub type Table<Entry> = [Entry; ROWS_END / 2 + 256];

const LANES: usize = 8;
const UNROLLED: usize = 2;
const LONG_LANE: usize = 256;
/// The length of input that is run at full speed.
pub const WINDOW: usize = LANES * LONG_LANE;

/// An entry of a table. Its lowest byte is a state.
pub trait Number: Copy + PartialEq + Into<u32> {}
impl Number for u16 {}
impl Number for u32 {}

/// Writes the entry after each input, whose last number is a row, and returns the last entry.
#[inline(never)]
pub fn run<const BACKWARD: bool, const WIDTH: usize, State: Number>(
    table: &Table<State>,
    mut input: &[[u16; WIDTH]],
    mut states: &mut [State],
    mut state: State,
) -> State {
    let pass = Pass::<BACKWARD, State>(table);
    while let Some(after) = pass.in_lanes::<_, LANES, LONG_LANE>(&mut input, &mut states, state) {
        state = after;
    }
    while let Some(after) = pass.in_lanes::<_, LANES, 32>(&mut input, &mut states, state) {
        state = after;
    }
    while let Some(after) = pass.in_lanes::<_, 4, 12>(&mut input, &mut states, state) {
        state = after;
    }
    for at in Pass::<BACKWARD, State>::order(input.len()) {
        state = pass.step(state, input[at]);
        states[at] = state;
    }
    state
}

#[derive(Clone, Copy)]
struct Pass<'a, const BACKWARD: bool, State>(&'a Table<State>);

impl<const BACKWARD: bool, State: Number> Pass<'_, BACKWARD, State> {
    #[inline(always)]
    fn order(len: usize) -> impl Iterator<Item = usize> {
        (0..len).map(move |count| if BACKWARD { len - 1 - count } else { count })
    }

    #[inline(always)]
    fn step<const WIDTH: usize>(self, state: State, input: [u16; WIDTH]) -> State {
        let row = usize::from(input[WIDTH - 1]) * (ROW_UNIT / size_of::<State>());
        self.0[row + usize::from(state.into() as u8)]
    }

    /// Takes the next `COUNT` times `LEN` inputs and their states off the slices, if there are so many.
    #[inline(always)]
    fn in_lanes<const WIDTH: usize, const COUNT: usize, const LEN: usize>(
        self,
        input: &mut &[[u16; WIDTH]],
        states: &mut &mut [State],
        mut state: State,
    ) -> Option<State> {
        let (input, states) = match input.len().checked_sub(COUNT * LEN)? {
            rest if BACKWARD => (input.split_off(rest..)?, states.split_off_mut(rest..)?),
            _ => (input.split_off(..COUNT * LEN)?, states.split_off_mut(..COUNT * LEN)?),
        };
        let input: &[[[u16; WIDTH]; LEN]; COUNT] = input.as_chunks().0.try_into().ok()?;
        let states: &mut [[State; LEN]; COUNT] = states.as_chunks_mut().0.try_into().ok()?;
        let mut current = [state; COUNT];
        for group in Self::order(LEN / UNROLLED) {
            // Stores that follow each other into one line of the cache are made two at a time.
            for lane in 0..COUNT {
                for at in Self::order(UNROLLED).map(|at| group * UNROLLED + at) {
                    current[lane] = self.step(current[lane], input[lane][at]);
                    states[lane][at] = current[lane];
                }
            }
        }
        for lane in Self::order(COUNT) {
            for at in Self::order(LEN) {
                state = self.step(state, input[lane][at]);
                if std::mem::replace(&mut states[lane][at], state) == state {
                    break;
                }
            }
            state = states[lane][if BACKWARD { 0 } else { LEN - 1 }];
        }
        Some(state)
    }
}
