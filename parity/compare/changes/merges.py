"""Which changes to a list of merges can change a result, and the bytes that would show it.

Two facts carry this. Where a token forms, no merge crossed its edges, so it forms in the same way
when it stands alone: a merge that is not the last step of its own product never fires. And two
merges can only affect each other if they want the same symbol, or if one enables a third.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice, pairwise

from parity.models.pipeline import Pipeline
from parity.models.spelling import token_bytes

Merge = tuple[str, str]
_MOST = 100
_MOST_MOVED = 2000
_FEW_TRIES, _MOST_TRIES = 2_500, 150_000


class _Ranks:
    def __init__(self, pipeline: Pipeline) -> None:
        self.of: dict[Merge, int] = dict(zip(pipeline["merges"], count(), strict=False))
        """A merge that is listed twice has its last rank."""
        self._lives: dict[Merge, bool] = {}

    def states(self, text: str) -> Iterator[list[str]]:
        """Yields the symbols before each step of merging, and at the end."""
        symbols = list(text)
        while True:
            yield symbols
            ranked = [(self.of[pair], at) for at, pair in enumerate(pairwise(symbols)) if pair in self.of]
            if not ranked:
                return
            at = min(ranked)[1]
            symbols = [*symbols[:at], symbols[at] + symbols[at + 1], *symbols[at + 2 :]]

    def reaches(self, *symbols: str) -> bool:
        return list(symbols) in self.states("".join(symbols))

    def lives(self, merge: Merge) -> bool:
        if merge not in self._lives:
            self._lives[merge] = merge in self.of and self.reaches(*merge)
        return self._lives[merge]


class _Change:
    def __init__(self, old: Pipeline, new: Pipeline) -> None:
        self.old, self.new = _Ranks(old), _Ranks(new)
        self.one_sided = [merge for merge in self.old.of if merge not in self.new.of]
        self.one_sided += [merge for merge in self.new.of if merge not in self.old.of]
        self.shared = sorted(filter(self.new.of.__contains__, self.old.of), key=self.old.of.__getitem__)
        self.moved = _out_of_order(self.shared, self.new.of)
        self.by_left: defaultdict[str, list[Merge]] = defaultdict(list)
        self.by_right: defaultdict[str, list[Merge]] = defaultdict(list)
        for merge in self.shared if self.moved or self.one_sided else ():
            self.by_left[merge[0]].append(merge)
            self.by_right[merge[1]].append(merge)

    def lives(self, merge: Merge) -> bool:
        return self.old.lives(merge) or self.new.lives(merge)

    def flipped(self, one: Merge, other: Merge) -> bool:
        return (self.old.of[one] < self.old.of[other]) != (self.new.of[one] < self.new.of[other])

    def contests(self, merge: Merge) -> Iterator[tuple[str, ...]]:
        """Yields three symbols that meet, whose middle one both this merge and one that it passed want."""
        left, right = merge
        rivals = [(each, (each[0], left, right)) for each in self.by_right[left]]
        rivals += [(each, (left, right, each[1])) for each in self.by_left[right]]
        for rival, symbols in rivals:
            if self.flipped(merge, rival) and (self.old.reaches(*symbols) or self.new.reaches(*symbols)):
                yield symbols

    def users(self, merge: Merge) -> list[Merge]:
        return [*self.by_left["".join(merge)], *self.by_right["".join(merge)]]

    def passed(self, merge: Merge) -> list[Merge]:
        return [each for each in self.shared if self.flipped(merge, each)]

    def enables_in_between(self, merge: Merge) -> bool:
        """Tells whether its product, or that of a merge it passed, is used before both have had a turn."""
        passed = [each for each in self.passed(merge) if self.lives(each)]
        for ranks in (self.old.of, self.new.of):
            last = max((ranks[each] for each in passed), default=-1)
            turns = [(merge, last), *((each, ranks[merge]) for each in passed)]
            if any(
                ranks[user] <= turn and self.lives(user) for each, turn in turns for user in self.users(each)
            ):
                return True
        return False


def _out_of_order(merges: list[Merge], ranks: dict[Merge, int]) -> list[Merge]:
    """Returns the fewest merges whose moving explains the new order: those outside a longest rising run."""
    order = list(map(ranks.__getitem__, merges))
    if order == sorted(order):
        return []
    ends: list[int] = []
    levels = []
    for rank in order:
        if not ends or rank > ends[-1]:
            levels.append(len(ends))
            ends.append(rank)
        else:
            levels.append(level := bisect_left(ends, rank))
            ends[level] = rank
    moved, wanted = [], len(ends) - 1
    for merge, level in zip(reversed(merges), reversed(levels), strict=True):
        if level == wanted:
            wanted -= 1
        else:
            moved.append(merge)
    return moved[::-1]


_changes: dict[tuple[str, str], _Change] = {}


def _change(old: Pipeline, new: Pipeline) -> _Change:
    """Keeps the last one, since each reader of a model asks about the same two lists."""
    key = old.digests["merges"], new.digests["merges"]
    change = _changes.get(key) or _Change(old, new)
    _changes.clear()
    _changes[key] = change
    return change


def _is_plain_bpe(pipeline: Pipeline) -> bool:
    options = pipeline["model_options"]
    return options.get("type") == "BPE" and not any(
        map(options.get, ("continuing_subword_prefix", "end_of_word_suffix", "dropout"))
    )


def harmless(old: Pipeline, new: Pipeline) -> str | None:
    if not (_is_plain_bpe(old) and _is_plain_bpe(new)):
        return None
    change = _change(old, new)
    if any(map(change.lives, change.one_sided)):
        return None
    moved = [merge for merge in change.moved if change.lives(merge)]
    if len(moved) > _MOST_MOVED or any(any(change.contests(merge)) for merge in moved):
        return None
    if any(map(change.enables_in_between, moved)):
        return None
    if moved:
        return "the merges that changed places never apply to the same characters"
    return "the merges that changed can never be applied"


def _with_a_neighbour(change: _Change, text: str) -> Iterator[str]:
    """Yields the text beside each symbol that can merge with its start or its end."""
    for size in range(len(text), 0, -1):
        yield from (each[0] + text for each in change.by_right[text[:size]])
        yield from (text + each[1] for each in change.by_left[text[-size:]])


def _searches(change: _Change, changed: list[Merge], vocabulary: Iterable[str]) -> Iterator[Iterable[str]]:
    """Yields runs of symbols that may show a changed merge, the most direct ones first."""
    moved = [merge for merge in changed if merge in change.old.of and merge in change.new.of]
    contests = islice((symbols for merge in moved for symbols in change.contests(merge)), 20 * _MOST)
    products, contested = ["".join(merge) for merge in changed], list(map("".join, contests))
    yield products + contested
    holders = sorted((token for token in vocabulary if any(each in token for each in products[:20])), key=len)
    yield holders
    yield (wider for text in contested[:20] + holders for wider in _with_a_neighbour(change, text))
    # A merge that comes earlier lets the merges that use it come earlier too.
    passed = ["".join(each) for merge in moved[:5] for each in change.passed(merge)]
    yield (run for text in holders[:20] for other in passed for run in (text + other, other + text))
    near = (wider for text in holders[:20] for wider in _with_a_neighbour(change, text))
    yield (wider for text in near for wider in _with_a_neighbour(change, text))


def fragments(old: Pipeline, new: Pipeline) -> Iterator[list[bytes]]:
    """Yields lists of bytes that the two lists merge differently."""
    change, is_plain = _change(old, new), _is_plain_bpe(old) and _is_plain_bpe(new)
    living = (each for each in change.one_sided + change.moved if not is_plain or change.lives(each))
    changed = list(islice(living, 5 * _MOST))
    if not is_plain:
        yield [token_bytes(left, old) + token_bytes(right, old) for left, right in changed]
        return
    only_merges = {"vocabulary", "model_options"}.isdisjoint(old.differing_parts(new))

    def merged(pipeline: Pipeline, ranks: _Ranks, run: str, is_among_few: bool) -> Sequence[object]:
        if is_among_few and only_merges:  # Building the library's model takes longer than these do.
            return [*ranks.states(run)][-1]
        return [each.id for each in pipeline.by_merging().tokenizer.model.tokenize(run)]

    for runs in _searches(change, changed, old.vocabulary):
        differing = (
            run
            for at, run in enumerate(islice(runs, _MOST_TRIES))
            if merged(old, change.old, run, at < _FEW_TRIES) != merged(new, change.new, run, at < _FEW_TRIES)
        )
        yield [token_bytes(run, old) for run in islice(differing, _MOST)]


def unreachable_entries(pipeline: Pipeline) -> Iterator[str]:
    """Yields the entries that only `ignore_merges` can produce."""
    if pipeline["model_options"].get("type") == "BPE":
        model = pipeline.by_merging().tokenizer.model
        for token in pipeline.vocabulary:
            if len(model.tokenize(token)) != 1 and token not in pipeline["added_tokens"]:
                yield token


def changed_merges(old: list[Merge], new: list[Merge]) -> Iterator[tuple[Merge, int | None, int | None]]:
    """Yields each merge that was removed, added or moved, with its old rank and its new one."""
    was, now = (dict(zip(each, count(), strict=False)) for each in (old, new))
    yield from ((pair, rank, None) for pair, rank in was.items() if pair not in now)
    yield from ((pair, None, rank) for pair, rank in now.items() if pair not in was)
    shared = sorted(filter(was.__contains__, now), key=now.__getitem__)
    yield from ((pair, was[pair], now[pair]) for pair in _out_of_order(shared, was))
