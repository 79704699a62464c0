"""The detectors. Importing a file registers its models."""

from capsnets.models.detection import yolo as yolo
