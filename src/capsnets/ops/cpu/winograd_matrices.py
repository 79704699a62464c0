"""The constants of Winograd's F(4, 3): `OUTPUT @ ((FILTER @ w) * (INPUT @ x))` slides 3 taps over 6 values."""

import numpy as np

TILE, SPAN = 4, 6

# Toom-Cook interpolation. These points are exact in binary, and round less than the usual 0, 1, -1, 2, -2.
_POINTS = np.array([0, 0.75, -0.75, 1.5, -1.5])


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points and at infinity: `[SPAN, terms]`."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


# Each row is a polynomial that is zero at all other points. The filter matrix takes the scales that make it 1 there.
INPUT = np.array(
    [np.append(np.poly(np.delete(_POINTS, row))[::-1], 0) for row in range(SPAN - 1)] + [np.poly(_POINTS)[::-1]]
)
FILTER = _evaluation(3) / np.diag(INPUT @ _evaluation(SPAN).T)[:, None]
OUTPUT = _evaluation(TILE).T
