"""The history of a run, for spreadsheets and for TensorBoard."""

from pathlib import Path

from tensorboardX import SummaryWriter

from capsnets.training.storage.checkpoint import EpochRecord
from capsnets.utils.files import write_atomically

HISTORY_FILE, TENSORBOARD_FOLDER = "history.csv", "tensorboard"


class Logs:
    def __init__(self, folder: Path, scores: list[str]) -> None:
        self._columns = ["epoch", "train_loss", *(f"validation_{name}" for name in ("loss", *scores)), "seconds"]
        self._folder = folder
        self._epochs_logged = 0
        self._events: SummaryWriter | None = None

    def write(self, history: list[EpochRecord]) -> None:
        lines = [",".join(self._columns), *(",".join(map(_cell, record)) for record in history)]
        write_atomically(self._folder / HISTORY_FILE, "".join(f"{line}\n" for line in lines).encode())
        if self._events is None:  # a resumed run logs its whole history anew, so that no epoch is missing or doubled
            for earlier in self._folder.glob(f"{TENSORBOARD_FOLDER}/events.out.tfevents.*"):
                earlier.unlink()
            self._events = SummaryWriter(str((self._folder / TENSORBOARD_FOLDER).absolute()))
        for record in history[self._epochs_logged :]:
            for name, value in zip(self._columns[1:], record[1:], strict=True):
                if value is not None:
                    self._events.add_scalar(name.replace("_", "/", 1), value, record.epoch)
        self._epochs_logged = len(history)
        self._events.flush()

    def close(self) -> None:
        if self._events is not None:
            self._events.close()


def _cell(value: float | None) -> str:
    return "" if value is None else f"{value:.6g}"
