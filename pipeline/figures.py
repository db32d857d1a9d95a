"""What holds for every score: it is finite, and shown in percent."""

import numpy as np

from .errors import UserError


def percent(fraction: float) -> float:
    return round(100 * float(fraction), 2)


def finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise UserError("The model's scores are not finite. Train it again with a lower learning_rate.")
    return scores
