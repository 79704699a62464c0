"""A module that the user has built, in place of a builder."""

from dataclasses import dataclass

from torch import nn

from capsnets.models.base.network import Network, Problem
from capsnets.utils.modules import agree, copy_model


@dataclass(frozen=True)
class GivenModule:
    """The builder of a module that the user has built. Unless it `copies`, it returns that very module."""

    module: nn.Module
    copies: bool = False

    def __call__(self, problem: Problem) -> nn.Module:
        if isinstance(self.module, Network) and self.module.problem._replace(model_name=problem.model_name) != problem:
            raise ValueError(
                f"The model was created for {_describe(self.module.problem)}, but is needed for {_describe(problem)}. "
                "Create it for those, or set the image size."
            )
        return self._copy(problem) if self.copies else self.module

    def _copy(self, problem: Problem) -> nn.Module:
        """A hook that refers to the module itself would go on acting on that, so the copy is tried."""
        duplicate = copy_model(self.module)
        # At two batch sizes, since what the copy has kept from the module's last call may suit one of them.
        if not all(agree(duplicate, self.module, (size, problem.in_channels, *problem.image_size)) for size in (2, 3)):
            raise ValueError(
                f"A copy of {problem.model_name} does not compute what it does, as when a hook refers to the module "
                "itself. Give a newly built one, or a builder, as the model."
            )
        return duplicate


def check_unwrapped(name: str, module: nn.Module) -> None:
    """Refuse the wrappers that hide a module's attributes and its `forward`, and rename its weights."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        raise ValueError(f"Give {name} without its {type(module).__name__}. The setting `devices` does that work.")
    if type(module).__name__ == "OptimizedModule":
        raise ValueError(f"Give {name} as it was before `torch.compile`, whose wrapper renames its weights.")


def _describe(problem: Problem) -> str:
    height, width = problem.image_size
    return f"{problem.num_classes} classes and {height}x{width} images of {problem.in_channels} channels"
