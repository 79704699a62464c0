"""Starting a run from another's weights."""

from typing import Any

import torch

from capsnets.deploy.predictor import Predictor
from capsnets.models import create_model


def inherit_settings(given: dict[str, Any], base: Predictor) -> dict[str, Any]:
    """`given`, with the model and the options of `base` where it has none."""
    name = base.model.problem.model_name
    if given.get("model", name) != name:
        raise ValueError(f"The weights {given['weights']} are a {name}'s, so they cannot start a {given['model']}.")
    return given | {"model": name, "options": base.options | given.get("options", {})}


def copy_weights(base: Predictor, new: Predictor) -> list[str]:
    """Copy all that fits, and return the names of what does not: a new decoder, and what depends on new classes."""
    old, own = base.model.state_dict(), new.model.state_dict()
    fresh = {
        name for name in own if name.startswith("decoder.") and own[name].shape != getattr(old.get(name), "shape", None)
    }
    if new.classes != base.classes:  # even as many new classes are not the old ones
        problem = new.model.problem
        with torch.device("meta"):
            wider = create_model(problem.model_name, problem.num_classes + 1, *problem[2:], **new.options).state_dict()
        fresh |= {name for name in own if own[name].shape != wider[name].shape}
    for name in own.keys() - fresh:
        if name not in old or old[name].shape != own[name].shape:
            raise ValueError(
                f"The weights do not fit this {new.model.problem.model_name}, at {name}. "
                "Leave its options and the image size as they were."
            )
    new.model.load_state_dict({name: own[name] if name in fresh else old[name] for name in own})
    return sorted(fresh)
