"""Compares the public names, signatures, defaults and enums with those of the installed onnxruntime."""

import inspect
import re
from pathlib import Path

import onnxruntime
import pytest

import ortolan

DOCS = Path(__file__).parents[2] / "docs"
# The docs are the list: every name in code style in that section.
LEFT_OUT = set(re.findall(r"`([\w.]+)`", (DOCS / "switching.md").read_text().split("## Left out")[1].split("\n## ")[0]))
# Leftovers of onnxruntime's own start-up, which `replace_onnxruntime` adds where clients read them.
NOT_API = {"contextlib", "cuda_version", "import_capi_exception", "onnxruntime_validation", "package_name", "version"}
# onnxruntime's constructors for these take objects of its native module.
OWN_CONSTRUCTORS = {"OrtDevice", "SparseTensor"}


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def is_enum(thing):
    return hasattr(thing, "__members__")


NAMES = [
    name for name in public(onnxruntime) if name not in NOT_API and not inspect.ismodule(getattr(onnxruntime, name))
]
KEPT = {name: getattr(onnxruntime, name) for name in NAMES if name not in LEFT_OUT}
CLASSES = [name for name, thing in KEPT.items() if inspect.isclass(thing) and not is_enum(thing)]


def parameters(function):
    """As (name, kind, default), or None where onnxruntime does not say. A native function says in its docstring."""
    if not inspect.isfunction(function) and not inspect.ismethod(function):
        header = re.match(r"\w+\((.*)\) ->", function.__doc__ or "")
        found = re.findall(r"(\w+): [^=]*?(?: = (\d+))?(?=, \w+: |$)", header[1]) if header else None
        return found and [(name, None, int(default) if default else inspect.Parameter.empty) for name, default in found]
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


def assert_takes_the_same_calls(ours, theirs):
    if (wanted := parameters(theirs)) is None:
        return
    wanted = [each for each in wanted if each[0] != "self"]
    offered = [each for each in inspect.signature(ours).parameters.values() if each.name != "self"]
    assert len(offered) >= len(wanted), ours
    for parameter, (name, kind, default) in zip(offered, wanted, strict=False):
        if not re.fullmatch(r"arg\d", name):
            assert (parameter.name, parameter.default) == (name, default), ours
            assert kind in (None, parameter.kind), ours
    assert all(each.default is not each.empty or each.kind == each.VAR_KEYWORD for each in offered[len(wanted) :]), ours


def test_the_list_of_what_is_left_out_is_true():
    members = {f"{name}.{member}" for name in CLASSES for member in public(KEPT[name])}
    assert set(NAMES) | members >= LEFT_OUT
    assert {name for name in NAMES if not hasattr(ortolan, name)} == LEFT_OUT - members


@pytest.mark.parametrize("name", [name for name in KEPT if name not in CLASSES])
def test_functions_and_enums(name):
    ours, theirs = getattr(ortolan, name), KEPT[name]
    if is_enum(theirs):
        assert ours.__members__ == {key: int(value) for key, value in theirs.__members__.items()}
    else:
        assert_takes_the_same_calls(ours, theirs)


@pytest.mark.parametrize("name", CLASSES)
def test_classes(name):
    ours, theirs = getattr(ortolan, name), KEPT[name]
    instance = ours({}) if name == "OrtArenaCfg" else ours
    offered = {*public(instance), *getattr(ours, "__dataclass_fields__", ())}
    missing = {f"{name}.{member}" for member in public(theirs) if member not in offered}
    assert missing == {each for each in LEFT_OUT if each.startswith(f"{name}.")}
    for member in (offered & set(public(theirs))) | ({"__init__"} if name not in OWN_CONSTRUCTORS else set()):
        if callable(getattr(theirs, member)):
            assert_takes_the_same_calls(getattr(ours, member), getattr(theirs, member))


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_defaults_of_options(name):
    ours, theirs = getattr(ortolan, name)(), getattr(onnxruntime, name)()
    for member in public(theirs):
        if not callable(value := getattr(theirs, member)):
            assert getattr(ours, member) == (int(value) if is_enum(value) else value), member


def test_exception_classes():
    def exceptions(package):
        members = vars(package.capi.onnxruntime_pybind11_state).items()
        return {name for name, each in members if inspect.isclass(each) and issubclass(each, Exception)}

    assert exceptions(ortolan) >= exceptions(onnxruntime) > set()


@pytest.mark.parametrize("element", ["float", "float16", "double", "int64", "int32", "uint8", "bool"])
def test_type_helper(element):
    from onnxruntime.transformers.io_binding_helper import TypeHelper as Theirs

    from ortolan._onnxruntime.transformers.io_binding_helper import TypeHelper as Ours

    def conversions(helper):
        name = f"tensor({element})"
        in_numpy, in_torch = helper.ort_type_to_numpy_type(name), helper.ort_type_to_torch_type(name)
        return in_numpy, in_torch, helper.ort_type_to_onnx_type(name), helper.torch_type_to_numpy_type(in_torch)

    assert conversions(Ours) == conversions(Theirs)
    assert public(Ours) == public(Theirs)


def test_the_reference_mentions_every_name():
    text = (DOCS / "python.md").read_text() + (DOCS / "switching.md").read_text()
    classes = [
        ortolan.InferenceSession,
        ortolan.SessionOptions,
        ortolan.RunOptions,
        ortolan.OrtValue,
        ortolan.IOBinding,
    ]
    names = [*ortolan.__all__, *(member for each in classes for member in public(each))]
    assert [name for name in names if not re.search(rf"\b{name}\b", text)] == []
