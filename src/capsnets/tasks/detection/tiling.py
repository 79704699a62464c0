"""Joining the boxes of overlapping tiles, so that an object that several of them show is found once, and whole."""

from collections.abc import Iterator, Sequence

import numpy as np

from capsnets.data.images.tiles import Tile
from capsnets.tasks.detection.matching import ScoredBoxes, shared_areas
from capsnets.tasks.detection.results import suppress

_MIN_SHARED = 0.5  # of the smaller of two boxes, within the part of the image that both of their tiles show


def join_tiles(tiles: Sequence[Tile], found: Sequence[ScoredBoxes], nms_iou: float) -> ScoredBoxes:
    """From each tile's boxes, in the tile's pixels, to the whole image's.

    An object gets its best box from a tile that shows all of it. If no tile does, it gets the box around its parts.
    """
    windows = np.array([_corners(tile.window) for tile in tiles])
    found = [_in_image(boxes, tile) for boxes, tile in zip(found, tiles, strict=True)]
    corners, scores, labels = map(np.concatenate, zip(*found, strict=True))
    owners = np.repeat(np.arange(len(tiles)), [len(boxes.scores) for boxes in found])
    firsts = []
    for members in _group(owners, _find_matches(found, windows)):
        members = sorted(members, key=lambda index: -scores[index])
        around = np.hstack([corners[members, :2].min(0), corners[members, 2:].max(0)])
        whole = (index for index in members if (_clip(around, windows[owners[index]]) == around).all())
        corners[members[0]] = next((corners[index] for index in whole), around)
        firsts.append(members[0])
    return suppress(ScoredBoxes(corners[firsts], scores[firsts], labels[firsts]), nms_iou)


def _corners(slices: tuple[slice, slice]) -> np.ndarray:
    rows, columns = slices
    return np.array([columns.start, rows.start, columns.stop, rows.stop])


def _clip(corners: np.ndarray, window: np.ndarray) -> np.ndarray:
    return corners.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))


def _in_image(boxes: ScoredBoxes, tile: Tile) -> ScoredBoxes:
    """Boxes that lie wholly outside the core are left to a neighbor: here they may be slivers of anything."""
    kept = shared_areas(boxes.corners, _corners(tile.core)[None])[:, 0] > 0
    offset = np.tile(_corners(tile.window)[:2], 2)
    return ScoredBoxes(boxes.corners[kept] + offset, boxes.scores[kept], boxes.labels[kept])


def _find_matches(found: list[ScoredBoxes], windows: np.ndarray) -> Iterator[tuple[float, int, int]]:
    """Pairs of boxes that may be one object: their IoU where both tiles look, and their indices among all boxes."""
    starts = np.cumsum([0, *(len(boxes.scores) for boxes in found)])
    for first, window in enumerate(windows):
        for second in np.flatnonzero(shared_areas(window[None], windows[:first])):
            parts = _clip(found[first].corners, windows[second]), _clip(found[second].corners, window)
            areas, other_areas = ((part[:, 2:] - part[:, :2]).prod(1) for part in parts)
            shared = shared_areas(*parts) * (found[first].labels[:, None] == found[second].labels)
            for row, column in np.argwhere(shared > _MIN_SHARED * np.minimum(areas[:, None], other_areas)):
                iou = shared[row, column] / (areas[row] + other_areas[column] - shared[row, column])
                yield iou, starts[first] + row, starts[second] + column


def _group(owners: np.ndarray, matches: Iterator[tuple[float, int, int]]) -> list[list[int]]:
    """The boxes of each object. The closest matches are joined first, and never two boxes of one tile."""
    groups = [[index] for index in range(len(owners))]
    for _, first, second in sorted(matches, reverse=True):
        if {*owners[groups[first]]}.isdisjoint(owners[groups[second]]):
            joined = groups[first] + groups[second]
            for index in joined:
                groups[index] = joined
    return [group for index, group in enumerate(groups) if group[0] == index]
