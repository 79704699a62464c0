"""Reading images with boxes, from files or from Python objects."""

from pathlib import Path
from typing import Any

from capsnets.data.files.bad_files import BadFiles
from capsnets.data.readers.detection.box_folder import read_box_folder
from capsnets.data.readers.detection.objects import read_box_objects
from capsnets.data.readers.exif import describe_rotated_images
from capsnets.data.readers.reader import Contents, Reader
from capsnets.settings import DataSettings


class DetectionReader(Reader):
    """Reads images with boxes: Pascal VOC, COCO or YOLO files, or Python objects."""

    task = "detection"
    targets = "boxes"

    def read_files(self, path: Path, settings: DataSettings, bad: BadFiles) -> Contents:
        splits, notes = read_box_folder(path.resolve(), bad)
        return Contents(splits, notes + describe_rotated_images(splits))

    def read_objects(self, data: Any, settings: DataSettings) -> Contents:
        return Contents(*read_box_objects(data))
