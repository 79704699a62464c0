"""Starting a run from another's weights."""

from typing import Any

import torch

from capsnets.deploy.predictor import Predictor
from capsnets.models import ModelInfo


def inherit_settings(given: dict[str, Any], base: Predictor) -> dict[str, Any]:
    """`given`, with the model, the task, the options and the patches of `base` where it has none."""
    if base.preprocessing.tiled and not given.keys() & {"image_size", "max_side"}:
        given = {"patch_size": base.preprocessing.size[0]} | given
    options = base.options | given.get("options", {})
    return {"model": base.model.problem.model_name, "task": base.task.name} | given | {"options": options}


def copy_weights(base: Predictor, new: Predictor, info: ModelInfo) -> list[str]:
    """Copy all that fits, and return the names of what does not: a new decoder, and what depends on new classes."""
    old_state = base.model.state_dict()
    new_state = new.model.state_dict()

    def fits(name: str) -> bool:
        return name in old_state and old_state[name].shape == new_state[name].shape

    fresh = {name for name in new_state if name.startswith("decoder.") and not fits(name)}
    if new.classes != base.classes:  # even as many new classes are not the old ones
        fresh |= _class_dependent_names(new, info)
    for name in new_state.keys() - fresh:
        if not fits(name):
            raise ValueError(
                f"The weights do not fit this {info.name}, at {name}. "
                "Leave its options and the image size as they were."
            )
    new.model.load_state_dict({name: new_state[name] if name in fresh else old_state[name] for name in new_state})
    return sorted(fresh)


def _class_dependent_names(predictor: Predictor, info: ModelInfo) -> set[str]:
    """The tensors whose shape would be another with one more class. A module that is built already cannot tell."""
    if info.module is not None:
        return set()
    problem = predictor.model.problem
    state = predictor.model.state_dict()
    with torch.device("meta" if info.is_builtin else "cpu"), torch.random.fork_rng(devices=[]):
        wider = info.create(problem.num_classes + 1, problem.in_channels, problem.image_size, predictor.options)
        if any(map(torch.nn.parameter.is_lazy, wider.parameters())):
            wider.eval()(wider.blank_images(2))
    return {name for name, tensor in wider.state_dict().items() if state[name].shape != tensor.shape}
