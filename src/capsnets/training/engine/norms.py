"""Batch norms in training: which are frozen, and their first steps."""

from torch import nn

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


class BatchNorms:
    """The batch norms of a model as its builder left it. Those in evaluation mode are frozen, and stay so."""

    def __init__(self, model: nn.Module) -> None:
        norms = [layer for layer in model.modules() if isinstance(layer, BATCH_NORMS)]
        self._model = model
        self._frozen = [norm for norm in norms if model.training and not norm.training]
        self._momenta = {norm: norm.momentum for norm in norms if norm.momentum and norm not in self._frozen}
        self.are_warmed_up = False
        """Whether `warm_up` changes nothing any more."""

    def start_training(self) -> None:
        """Put the model in training mode, but for its frozen norms."""
        self._model.train()
        for norm in self._frozen:
            norm.eval()

    def warm_up(self, steps_done: int) -> None:
        """Early on the running statistics are plain means, or a short run would evaluate with their initial values."""
        if not self.are_warmed_up:
            for norm, momentum in self._momenta.items():
                norm.momentum = max(momentum, 1 / (steps_done + 1))
            self.are_warmed_up = all(norm.momentum == momentum for norm, momentum in self._momenta.items())

    def restore_momenta(self) -> None:
        """For a run that ends before the warm-up does."""
        for norm, momentum in self._momenta.items():
            norm.momentum = momentum
