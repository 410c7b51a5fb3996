"""Derives the flags of `vllm serve` that a model's training calls for."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from parity.backends import Loaded
from parity.backends.serve_args import CHAT_TEMPLATE, TEMPLATE_ARGUMENTS, TOKENIZER, TOKENIZER_MODE
from parity.cases import Case, Chat, Encode
from parity.cases.contract import Contract
from parity.cases.suites.chat import BRIEF, QUESTION
from parity.causes import Cause
from parity.compare.changes.listing import TEMPLATES
from parity.compare.changes.settings import STOP_IDS
from parity.errors import InputError, NotRunError
from parity.models import Model
from parity.models.files import GENERATION_CONFIG
from parity.models.kind import POOLING
from parity.models.release import refuse_the_parent_of_adapters
from parity.run.adapters import (
    EMBEDDING_MODULES,
    MOST_LABELS,
    adapter_needs,
    labels_beyond_the_limit,
    lacks_classification,
)
from parity.run.baseline.base_model import compare_with_base
from parity.run.baseline.recording import REPLACED_TEMPLATES
from parity.run.baseline.snapshot_file import Answered, Snapshot, Trained
from parity.run.baseline.source import snapshot_of
from parity.run.contract import contract_in
from parity.run.deployment import (
    has_contract,
    known_arguments,
    left_to_clients,
    possible_arguments,
    unknown_arguments,
    untrained_defaults,
)
from parity.run.outcome import Outcome
from parity.run.served_files import recorded_template
from parity.run.session import Session
from parity.storage import digest, write_atomically
from parity.text import visible
from parity.turns.parsers import trained_format

_NO_ROWS = "there are no trained rows, so no template arguments and no parsers were derived"
_CHECKED_REVISION = "This is the revision that was checked."


@dataclass(frozen=True)
class Flag:
    name: str
    value: Any
    why: str
    file: tuple[str, str] | None = None
    """The name and the text of a file to write beside the config. `value` is then that file or its folder."""

    def value_beside(self, config: Path) -> Any:
        return f"{config.with_suffix('')}.{self.value}" if self.file else self.value

    def words(self, config: Path) -> list[str]:
        value = self.value_beside(config)
        if isinstance(value, list):
            return [self.name, *value]
        return [
            self.name,
            *([] if value is True else [json.dumps(value) if isinstance(value, dict) else str(value)]),
        ]

    def write_file(self, config: Path) -> None:
        if self.file:
            write_atomically(Path(f"{config.with_suffix('')}.{self.file[0]}"), self.file[1].encode())


@dataclass(frozen=True)
class ServeConfig:
    served: str
    """The MODEL of `vllm serve MODEL`. For an adapter, it is the base model."""
    flags: list[Flag]
    notes: list[str]

    def words(self, path: Path) -> list[str]:
        return [word for flag in self.flags for word in flag.words(path)]

    def text(self, path: Path) -> str:
        command = shlex.join(["vllm", "serve", self.served, "--config", str(path)])
        opening = [command, "Run that in the folder where `parity serve-config` ran. The paths start there."]
        parts = [_comment(*opening, *(f"Note: {note}." for note in self.notes))]
        for flag in self.flags:
            entry = {flag.name.removeprefix("--"): flag.value_beside(path)}
            parts.append(_comment(flag.why) + yaml.safe_dump(entry, sort_keys=False))
        # vLLM fails on a file that holds only comments.
        return "\n".join(parts if self.flags else [*parts, _comment("It needs no flags.") + "{}\n"])

    def write(self, path: Path) -> None:
        for flag in self.flags:
            flag.write_file(path)
        write_atomically(path, self.text(path).encode())


def _comment(*lines: str) -> str:
    return "".join(f"# {visible(line)}\n" for line in lines)


def _template_flag(template: str, why: str) -> Flag:
    return Flag(CHAT_TEMPLATE, "template.jinja", why, ("template.jinja", template))


class _Derivation:
    """Each step tries flags on top of those that the steps before it chose."""

    def __init__(self, session: Session, backend: str) -> None:
        self._first, self._backend, self._release = session, backend, session.files.release()
        self._draft, self.flags = session.pool.new_folder() / "serve.yaml", list[Flag]()

    def _with(self, *more: Flag) -> Session:
        flags = list({each.name: each for each in (*more, *self.flags)}.values())
        for each in flags:
            each.write_file(self._draft)
        words = ServeConfig("", flags, []).words(self._draft)
        arguments: Any = next((each.value for each in flags if each.name == TEMPLATE_ARGUMENTS), {})
        target = replace(
            self._first.target, backends=[self._backend], serve_args=words, template_kwargs=arguments
        )
        return Session(target, self._first.pool, finds_snapshot=True)

    def _server(self, session: Session) -> Loaded:
        side = session.sides.load(self._backend)
        if side.refusal is not None or not side.operations & {"stream", "pooled"}:
            problem = side.refusal or "its Rust front end parses nothing without an engine"
            raise NotRunError(f"no flags can be tried on {side.name}: {problem}")
        return side

    def revision(self, served: Model) -> Iterator[Flag]:
        """`vllm serve` takes no NAME@REVISION."""
        adapter = None if self._release.run else self._release.adapter
        if adapter and adapter.hub_id not in (None, adapter.name):
            raise InputError(
                f"vLLM loads an adapter from the hub only at its latest commit. Run `hf download "
                f"{adapter.hub_id} --revision {adapter.revision} --local-dir FOLDER`, and name that folder."
            )
        if served.hub_id not in (None, served.name):
            yield Flag("--revision", served.revision, _CHECKED_REVISION)

    def template(self) -> Iterator[Flag]:
        snapshot, shipped = snapshot_of(self._first), self._first.sides.inspected().facts.chat_templates
        if snapshot and (trained := recorded_template(snapshot)):
            digests = snapshot.described.digests
            may_stay = digest(shipped) == digests.get(REPLACED_TEMPLATES) and self._renders_alike(snapshot)
            if digest(shipped) != digests.get(TEMPLATES) and not may_stay:
                yield _template_flag(trained, "Training used this chat template, and the folder has another.")

    def _renders_alike(self, snapshot: Snapshot) -> bool:
        """Tells whether the template that the trainer replaced gives the prompts that were trained."""
        rows = ((line.row, line.with_trainers_template or line.row) for line in snapshot.of_kind(Trained))
        side = self._first.sides.plain_reference()
        chats = [
            each for each in snapshot.of_kind(Answered) if isinstance(each.case, Chat) and side.can(each.case)
        ]
        answers = zip(chats, side.answer([each.case for each in chats]), strict=True)
        return all(line.answer.ids in (None, answer.ids) for line, answer in answers) and all(
            set(own.withheld or ()) <= set(trainers.withheld or ()) for own, trainers in rows
        )

    def tokenizer(self) -> Iterator[Flag]:
        """Tries the least that makes the served tokenizer behave as the trained one."""
        release = self._release
        if (other := release.served_base or release.beside) is None:
            return

        def suffice(*flags: Flag) -> bool:
            session = self._with(*flags)
            anew = session.files.release()
            compare_with_base(session, anew.served_base or anew.beside or other, outcome := Outcome())
            causes = {each.diagnosis.cause for each in outcome.errors if not each.subject.endswith(STOP_IDS)}
            is_undecided = any(each.is_undecided for each in outcome.evidence)
            own, served = self._first.sides.inspected().facts, self._first.sides.of_base(other).facts()
            has_eos = served is not None and served.role_id("eos") == own.role_id("eos")
            return has_eos and not is_undecided and Cause.WRONG_TOKENIZER_SERVED not in causes

        if suffice():
            return
        templates = self._with().sides.inspected().facts.chat_templates
        if list(templates) == ["default"]:
            why = "Training used this chat template, and vLLM would take the base model's."
            if suffice(template := _template_flag(templates["default"], why)):
                yield template
                return
        model, found = release.model, release.found or release.model
        inner = model.folder.relative_to(found.folder) if model.folder.is_relative_to(found.folder) else None
        name = model.hub_id or (
            str(Path(found.name) / inner) if inner and Path(found.name).is_dir() else model.source
        )
        yield Flag(TOKENIZER, name, "Training used this tokenizer, and vLLM would load another.")
        if model.hub_id:
            yield Flag("--tokenizer-revision", model.revision, _CHECKED_REVISION)

    def adapter(self) -> Iterator[Flag]:
        if (adapter := self._release.adapter) is None or self._release.run:
            return
        name = re.sub(r"[^\w.-]", "-", Path(adapter.hub_id or adapter.folder.resolve()).name)
        base = self._release.served_base
        name += "-lora" if base and name == (base.hub_id or base.name) else ""
        path = adapter.hub_id or (adapter.name if Path(adapter.name).is_dir() else str(adapter.folder))
        module = json.dumps({"name": name, "path": path}) if "," in path else f"{name}={path}"
        flags = [
            Flag("--enable-lora", True, "The model is a LoRA adapter."),
            Flag("--lora-modules", [module], f'Clients get the adapter with "model": "{name}".'),
        ]
        if lacks_classification(self._with(*flags), adapter):
            flags.append(Flag("--convert", "classify", "The adapter has a classification head."))
        session = self._with(*flags)
        needs = adapter_needs(session, self._server(session), adapter)
        yield from flags
        if labels := labels_beyond_the_limit(session, adapter, needs):
            yield Flag(MOST_LABELS, labels, "The adapter has more labels than the base model.")
        if needs.rank > needs.default_rank:
            yield Flag("--max-lora-rank", needs.rank, f"The adapter's rank is over {needs.default_rank}.")
        if layers := " and ".join(needs.disabled_embeddings):
            yield Flag(EMBEDDING_MODULES, True, f"Without this, vLLM ignores the adapter's {layers}.")

    def stop_tokens(self, contract: Contract) -> Iterator[Flag]:
        inspected, snapshot = self._first.sides.inspected(), snapshot_of(self._first)
        wanted = contract.stop_ids
        wanted.update(snapshot.described.settings.get(STOP_IDS, ()) if snapshot else ())
        if adapter := self._release.adapter:
            declared = adapter.settings(GENERATION_CONFIG).get("eos_token_id") or []
            wanted.update(declared if isinstance(declared, list) else [declared])
        if lacking := sorted(wanted.difference(inspected.stops().ids)):
            own = inspected.model.configured.settings(GENERATION_CONFIG)
            config = json.dumps(own | {"eos_token_id": [*inspected.stops().ids, *lacking]}, indent=2)
            tokens = ", ".join(f"{inspected.piece(each)} ({each})" for each in lacking)
            why = f"Training stops on {tokens}, and the model's {GENERATION_CONFIG} does not."
            yield Flag("--generation-config", "generation", why, (f"generation/{GENERATION_CONFIG}", config))

    def arguments(self, contract: Contract) -> Iterator[Flag]:
        given = self._first.target.template_kwargs
        for name in unknown_arguments(contract, given):
            raise InputError(
                f"Every trained chat has one value for the template argument `{name}`. It may be your text, "
                "so only its digest was kept. Give that value with --template-kwargs."
            )
        session = self._with()
        possible = possible_arguments(reference := session.sides.plain_reference(), contract)
        varied = untrained_defaults(session, reference, contract, {})
        trained = possible | varied | given | known_arguments(contract, given)
        why = "Training passed these arguments to the chat template."
        if possible:
            why = "The trained answers open with the empty think block that these arguments write."
        yield from [Flag(TEMPLATE_ARGUMENTS, trained, why)] if trained else []

    def renderer(self) -> Iterator[Flag]:
        """vLLM chooses a tokenizer mode and a content format by itself, and may so differ from training."""
        special = "".join(each.content for each in self._first.sides.inspected().facts.special_tokens[:3])
        probes: list[Case] = [Chat([QUESTION]), Chat([BRIEF, QUESTION]), Encode(f" Hello{special}", True)]

        def differences(*flags: Flag) -> int:
            session = self._with(*flags)
            expected, served = session.sides.reference().answer(probes), self._server(session).answer(probes)
            return sum(one.ids not in (None, other.ids) for one, other in zip(expected, served, strict=True))

        chosen: list[Flag] = []
        for flag in (
            Flag(
                TOKENIZER_MODE, "hf", "Training used transformers' tokenizer, and vLLM would choose another."
            ),
            Flag(
                "--chat-template-content-format", "string", "Training gave the template each content as text."
            ),
        ):
            if (before := differences(*chosen)) and differences(*chosen, flag) < before:
                chosen.append(flag)
        yield from chosen

    def parsers(self, contract: Contract) -> Iterator[Flag]:
        session = self._with()
        side, written = self._server(session), trained_format(session.sides.inspected(), contract)
        if all(written.is_read_by(side, role) for role in written.needed):
            return  # It needs none, or vLLM brings its own, as for Harmony.
        best, found = written.best_parsers(side), "Of vLLM's parsers, this one reads"
        if "reasoning" in best:
            why = f"The trained answers have reasoning. {found} it as the template writes it."
            yield Flag("--reasoning-parser", best["reasoning"], why)
        if "tool" in best:
            why = f"The trained answers have tool calls. {found} them as the template writes them."
            yield Flag("--tool-call-parser", best["tool"], why)
            yield Flag("--enable-auto-tool-choice", True, "Without this, vLLM refuses a request with tools.")

    def derive(self) -> ServeConfig:
        first, release = self._first, self._release
        refuse_the_parent_of_adapters(release)
        if not (has_contract(first) or release.served_base or release.beside or first.files.snapshot()):
            raise InputError(
                f"Nothing shows how {first.target.model} was trained: it has no parity_snapshot.jsonl. "
                "Name a snapshot with --against, or the prepared rows with --trained."
            )
        served = (release.adapter and release.served_base) or release.found or release.model
        self.flags += list(self.revision(served))
        if first.target.trust_remote_code:
            self.flags.append(
                Flag("--trust-remote-code", True, "You gave this flag to `parity serve-config`.")
            )
        self.flags += list(self.template())
        contract = contract_in(first)
        chats = contract if first.target.served_as != "completions" else Contract()
        steps = [self.tokenizer(), self.stop_tokens(contract), self.arguments(chats), self.adapter()]
        steps += [self.renderer(), self.parsers(chats)]
        is_pooling = first.files.kind() in POOLING
        if is_pooling:  # It generates nothing, and so has no stop tokens and no parsers.
            steps = [self.tokenizer(), self.arguments(chats), self.adapter(), self.renderer()]
        for step in steps:
            self.flags += list(step)
        notes = [] if is_pooling else [_NO_ROWS]
        if has_contract(first) and not is_pooling:
            notes = list(left_to_clients(self._with().sides.inspected(), chats))
        if contract.longest:
            notes.append(
                f"the longest trained row has {contract.longest} tokens. Keep max-model-len above it"
            )
        flags = list({each.name: each for each in self.flags}.values())
        return ServeConfig(served.hub_id or served.name, flags, notes)


def derive_config(session: Session, backend: str) -> ServeConfig:
    """`session` has no backend but the reference. `backend` is the vLLM on which flags are tried."""
    return _Derivation(session, backend).derive()
