"""Letting `torch.utils.flop_counter.FlopCounterMode` count capsule layers.

The counter cannot see inside a kernel, so while one is active every primitive runs its PyTorch definition. The count
is therefore that of `use_kernels(False)` on any device, and a new primitive needs no formula. Registering formulas
would mean importing the counter, and with it Triton, before any is constructed: several times our own import.

What the definitions count:

- A PT layer's forward pass is its true arithmetic, with taps on the padding included, as for any convolution.
- Torch counts the weight gradient of any grouped convolution as if it had one group. Tuning has a group for each pose
  component, so a PT layer's backward pass reads higher than it is.
- `Votes` stores no votes. Each pass counts the products that make them, and counts them again in backward.

To count a backward pass, run its forward pass under the counter too.
"""

from collections.abc import Callable, Mapping

from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.module_tracker import ModuleTracker


def _global_forward_pre_hooks() -> Mapping[int, Callable[..., object]]:
    """Torch's live table of them, which a hook's handle leads to."""
    with register_module_forward_pre_hook(lambda *_: None) as handle:
        hooks = handle.hooks_dict_ref()
    assert hooks is not None
    return hooks


_GLOBAL_FORWARD_PRE_HOOKS = _global_forward_pre_hooks()


def is_counting_flops() -> bool:
    """Whether a `FlopCounterMode` may be active. It follows the modules with the global hooks of a `ModuleTracker`."""
    if not _GLOBAL_FORWARD_PRE_HOOKS:
        return False
    owners = [getattr(hook, "__self__", None) for hook in _GLOBAL_FORWARD_PRE_HOOKS.values()]
    return any(isinstance(owner, ModuleTracker) for owner in owners)
