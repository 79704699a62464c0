"""Finds the exported layers, and gets an instance of each and its inputs from the example in its docstring."""

import doctest
import inspect
from functools import partial
from types import SimpleNamespace

import torch

from capsnets import nn

EXPORTS = {
    name: value
    for name, value in sorted(vars(nn).items())
    if not name.startswith("_") and (inspect.isclass(value) or inspect.isfunction(value))
}
MODULES = {
    name: value for name, value in EXPORTS.items() if isinstance(value, type) and issubclass(value, torch.nn.Module)
}
BASE_CLASSES = (nn.Layer, nn.RoutedLinear, nn.RoutedConv2d)
LAYERS = {name: value for name, value in MODULES.items() if value not in BASE_CLASSES}


def example_of(name):
    """The doctest of an export, with `torch` and `nn` as its globals."""
    docstring = EXPORTS[name].__doc__ or ""
    return doctest.DocTestParser().get_doctest(docstring, {"torch": torch, "nn": nn}, name, None, 0)


def layer_and_inputs(name):
    """The layer that its example builds, and the arguments with which the example first calls it."""
    calls = []

    def record(layer, args, kwargs):
        if type(layer) is LAYERS[name]:
            calls.append((layer, args, kwargs))

    def construct(layer_type, *args, **kwargs):
        layer = layer_type(*args, **kwargs)
        hooks.append(layer.register_forward_pre_hook(record, with_kwargs=True))
        return layer

    hooks = []
    _run_example(name, construct)
    for hook in hooks:
        hook.remove()
    assert calls, f"The example in {name}'s docstring must build nn.{name} and call it."
    return calls[0]


def new_layer(name, **options):
    """The layer of the example before any call. Each layer in the example is given `options`, if it takes them."""

    def construct(layer_type, *args, **kwargs):
        parameters = inspect.signature(layer_type).parameters
        if layer_type.__init__ is not torch.nn.Module.__init__:
            takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
            kwargs |= {option: value for option, value in options.items() if takes_any or option in parameters}
        layer = layer_type(*args, **kwargs)
        if layer_type is LAYERS[name]:
            raise _LayerIsBuilt(layer)
        return layer

    try:
        _run_example(name, construct)
    except _LayerIsBuilt as built:
        return built.args[0]
    raise AssertionError(f"The example in {name}'s docstring must build nn.{name}.")


class _LayerIsBuilt(BaseException):
    """Ends an example early."""


def _run_example(name, construct):
    """Run it with an `nn` whose layers are made by `construct(layer_type, *args, **kwargs)`."""
    constructors = {layer_name: partial(construct, layer_type) for layer_name, layer_type in LAYERS.items()}
    names = {"torch": torch, "nn": SimpleNamespace(**EXPORTS | constructors)}
    for statement in example_of(name).examples:
        exec(statement.source, names)
