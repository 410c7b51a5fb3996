//! Runs an automaton over several stretches of its input at once, so that their waits for the table overlap.
//!
//! Each stretch but the first starts from a guess. It is then run again from its true state until the two
//! runs meet, which in ordinary text takes a character or two. At worst every step is made twice.

/// The next state, at the index that is the sum of an input and a state. One of the two fills the low byte,
/// and the other comes already shifted to the high one.
pub type Table<State> = [State; 1 << 16];

const LANES: usize = 8;
const UNROLLED: usize = 4;
const LONG_LANE: usize = 256;
/// The length of input that is run at full speed.
pub const WINDOW: usize = LANES * LONG_LANE;

pub trait Number: Copy + Default + PartialEq + Into<u16> {}
impl Number for u8 {}
impl Number for u16 {}

/// Writes the state after each input, and returns the last one.
#[inline(never)]
pub fn run<const BACKWARD: bool, Input: Number, State: Number>(
    table: &Table<State>,
    mut input: &[Input],
    mut states: &mut [State],
    mut state: State,
) -> State {
    let pass = Pass::<BACKWARD, State>(table);
    while let Some(after) = pass.in_lanes::<_, LANES, LONG_LANE>(&mut input, &mut states, state) {
        state = after;
    }
    while let Some(after) = pass.in_lanes::<_, 4, 32>(&mut input, &mut states, state) {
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
    fn step(self, state: State, input: impl Number) -> State {
        self.0[usize::from(state.into()) | usize::from(input.into())]
    }

    /// Takes the next `COUNT` times `LEN` inputs and their states off the slices, if there are so many.
    #[inline(always)]
    fn in_lanes<Input: Number, const COUNT: usize, const LEN: usize>(
        self,
        input: &mut &[Input],
        states: &mut &mut [State],
        mut state: State,
    ) -> Option<State> {
        let (input, states) = match input.len().checked_sub(COUNT * LEN)? {
            rest if BACKWARD => (input.split_off(rest..)?, states.split_off_mut(rest..)?),
            _ => (input.split_off(..COUNT * LEN)?, states.split_off_mut(..COUNT * LEN)?),
        };
        let input: &[[Input; LEN]; COUNT] = input.as_chunks().0.try_into().ok()?;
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
