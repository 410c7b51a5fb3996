"""Compares a deployment's flags and environment variables with those that a model was checked with."""

import shlex

from parity.backends.serve_args import ServeFlags
from parity.backends.sglang_args import MODEL_FLAGS
from parity.backends.table import traits_of
from parity.backends.variables import (
    Variables,
    current_variables,
    differing_sglang_variables,
    differing_variables,
    lets_vllm_choose_front_end,
    variables_with_changed_files,
)
from parity.backends.worker.sglang_flags import is_of_the_engine
from parity.backends.worker.vllm_flags import MODEL, is_harmless
from parity.report import ModelReport

_LONGEST_SHOWN = 200
_ADDRESS = ("--host", "--port")


def _checked(model: ModelReport) -> ServeFlags:
    return (model.serve_args or ServeFlags()).in_mode(model.tokenizer_mode)


def _shown(flags: ServeFlags, flag: str) -> str:
    given = (flags.flags if is_harmless(flag) else flags.significant).items()
    named = [each for each in given if flag in (each[0], each[0].partition(".")[0])]
    words = [word for name, values in named for word in (name, *values)]
    return shlex.join(words)[:_LONGEST_SHOWN] or f"no {flag}"


def other_flags(model: ModelReport, deployed: ServeFlags | None) -> list[str]:
    """Returns a sentence for each flag in which the deployment differs, unless it is known to be harmless."""
    if deployed is None:
        return _unnamed_flags(model)
    checked, deployed = _checked(model), deployed.in_mode(deployed.tokenizer_mode("auto"))
    sentences = []
    base = model.baseline if model.baseline and model.baseline.served else None
    is_base = base is not None and not deployed.other_model(base.name, base.files)
    if deployed.other_model(model.given_as, model.files) and not (is_base and deployed.adapters()):
        sentences.append(_another_model(_shown(deployed, MODEL)))
    # vLLM then falls back to its Python front end on any flag that the Rust one lacks.
    every_flag_counts = lets_vllm_choose_front_end(current_variables())
    for flag in checked.differences(deployed, every_flag_counts):
        if flag in (*_ADDRESS, MODEL):
            continue
        then, now = _shown(checked, flag), _shown(deployed, flag)
        is_missing = flag in checked.files and flag in deployed.flags and flag not in deployed.files
        absent = "vLLM" if model.backends and not _started_vllm(model) else None
        sentences.append(_difference(then, now, is_missing, absent))
    return sentences


def other_sglang_flags(model: ModelReport, deployed: ServeFlags | None) -> list[str]:
    """Returns a sentence for each flag of `sglang serve` in which the deployment differs."""

    def shown(flags: ServeFlags, flag: str) -> str:
        return (
            shlex.join([flag, *flags.flags[flag]])[:_LONGEST_SHOWN] if flag in flags.flags else f"no {flag}"
        )

    checked = model.sglang_args or ServeFlags()
    ours = {
        flag: value
        for flag, value in checked.meanings().items()
        if not (flag in MODEL_FLAGS or is_of_the_engine(flag))  # An earlier report may list more flags.
    }
    if deployed is None:
        had = " ".join(shown(checked, flag) for flag in ours)
        return [_unnamed(had, "`sglang serve` line with --sglang-args")] if had else []
    theirs, sentences = deployed.meanings(), []
    absent = None if _started_sglang(model) else "SGLang"
    for flag in ours | theirs:
        then, now = shown(checked, flag), shown(deployed, flag)
        if flag in MODEL_FLAGS:
            named = ServeFlags({MODEL: deployed.flags.get(flag, [])}, {MODEL: deployed.files.get(flag, "")})
            sentences += [_another_model(now)] if named.other_model(model.given_as, model.files) else []
        elif ours.get(flag) != theirs.get(flag):
            is_missing = flag in checked.files and flag in deployed.flags and flag not in deployed.files
            sentences.append(_difference(then, now, is_missing, absent))
    return sentences


def _difference(then: str, now: str, file_is_missing: bool, absent_server: str | None) -> str:
    if file_is_missing:
        return f"the file of {now} is not here, so it cannot be compared with the one checked"
    if then == now:
        return f"the file of {now} was changed after the check"
    if absent_server:
        way_out = f"Check with its flags on --backend {absent_server.lower()}"
        return f"{now} was not checked, since no {absent_server} ran. {way_out}"
    return f"the deployment has {now}, and the check had {then}. Check with its flags"


def _another_model(flag: str) -> str:
    return (
        f"the deployment has {flag}, which is neither the model that was checked nor "
        "a folder with its tokenizer files. Check that one"
    )


def _unnamed(flags: str, where: str) -> str:
    return (
        f"the check had {flags}, and its pass holds only with that. Give the gate the flags of your {where}"
    )


def _started_vllm(model: ModelReport) -> bool:
    return any(traits_of(each.name, each.traits).takes_serve_args for each in model.backends)


def _started_sglang(model: ModelReport) -> bool:
    return any(traits_of(each.name).takes_sglang_args for each in model.backends)


def _unnamed_flags(model: ModelReport) -> list[str]:
    checked = _checked(model).without([MODEL])
    shown = " ".join(_shown(checked, flag) for flag in checked.significant)
    return [_unnamed(shown, "`vllm serve` line with --serve-args")] if shown else []


def other_variables(model: ModelReport, checked: Variables) -> list[str]:
    """Returns a sentence for each variable that is set differently here, where the deployment's must be."""
    deployed, has_vllm = current_variables(), _started_vllm(model)
    # The variables of a server that the check did not start had no effect.
    differing = differing_variables(checked, deployed) if has_vllm else []
    differing += differing_sglang_variables(checked, deployed) if _started_sglang(model) else []
    return [
        f"the gate's environment has {_assignment(name, deployed)}, and the check had "
        f"{_assignment(name, checked)}. Run both with the variables that you serve with"
        for name in differing
    ] + [
        f"the file of {_assignment(name, deployed)} is not as it was at the check. Check again with it"
        for name in variables_with_changed_files(checked, deployed)
        if has_vllm
    ]


def _assignment(name: str, variables: Variables) -> str:
    value = variables.get(name)
    return f"no {name}" if value is None else f"{name}={shlex.quote(value)}"[:_LONGEST_SHOWN]
