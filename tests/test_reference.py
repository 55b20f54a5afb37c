"""docs/api.md is made from the docstrings. `python -m tests.test_reference` writes it again."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import layerscope
from layerscope.options import Options

PAGE = Path(__file__).parents[1] / "docs/api.md"
HEAD = """# Python reference

This page is made from the docstrings, which `help(layerscope.probe)` shows too.
"""
CALLS = "probe extract probe_arrays compare report Profile Monitor PartialReLU"
CALLS += " load_network load_features LayerscopeError"
# These are public only to layerscope's own modules.
INNER = {"files", "unpaired_evidence", "forward", "extra_repr"}
MADE_BY_LAYERSCOPE = layerscope.Profile, layerscope.LayerscopeError, layerscope.probes.Layer
OPTIONS = {option.name: option for option in fields(Options)}


def signature(thing):
    if thing in MADE_BY_LAYERSCOPE or isinstance(thing, property):
        return ""
    given = inspect.signature(thing).parameters
    own = [p for p in given.values() if p.name not in ("self", "cls")]
    if takes_options := "Options:" in (thing.__doc__ or ""):
        own = [p for p in own if p.kind != p.KEYWORD_ONLY]
    bare = str(inspect.Signature([p.replace(annotation=p.empty) for p in own]))
    return f"{bare[:-1]}, **options)" if takes_options else bare


def prose(thing):
    text, _, options = inspect.getdoc(thing).partition("\n\nOptions:")
    text = re.sub(r"^(\w+): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(
        r"(^(>>>|\.\.\.) .*\n?)+", lambda m: f"```pycon\n{m[0].strip()}\n```\n", text, flags=re.M
    )
    if names := re.findall(r"^ +(\w+): ", options, re.M):
        text += f"\n\nIt takes these [options](#options): {', '.join(f'`{n}`' for n in names)}."
    return re.sub(r"\n{3,}", "\n\n", text.strip())


def entry(name, thing, methods=True):
    parts = [f"### `{name}{signature(thing)}`", prose(thing)]
    for member, value in vars(thing).items() if methods and inspect.isclass(thing) else ():
        value = getattr(value, "__func__", value)
        is_public = member == "__call__" or not (member.startswith("_") or member in INNER)
        if (
            is_public
            and (inspect.isfunction(value) or isinstance(value, property))
            and value.__doc__
        ):
            parts.append(f"**`{name}.{member}{signature(value)}`**: {prose(value)}")
    return "\n\n".join(parts)


def reference():
    probes = layerscope.probes
    rows = (f"| `{n}` | `{o.default!r}` | {o.metadata['help']} |" for n, o in OPTIONS.items())
    parts = [
        "## `layerscope`",
        *(entry(name, getattr(layerscope, name)) for name in CALLS.split()),
        "## Options",
        "[Your own model](own-model.md#options) says more about each.",
        "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows]),
        "## `layerscope.probes`",
        "[The probes](probes.md) defines what each measures, and shows how to write your own.",
        *(
            entry(name, getattr(probes, name), name in ("Probe", "Layer"))
            for name in probes.__all__
        ),
    ]
    return "\n\n".join([HEAD.strip(), *parts]) + "\n"


def test_the_reference_is_current_and_lists_every_public_name():
    assert sorted(CALLS.split()) == sorted(layerscope.__all__)
    assert PAGE.read_text(encoding="utf-8") == reference()


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
