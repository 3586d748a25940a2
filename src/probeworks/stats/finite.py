"""A NaN is an error, never a result."""

import numpy as np

from probeworks.common.errors import StudyError


def require_finite(values: np.ndarray, what: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise StudyError(
            f"{what} are not finite (NaN or infinity). Check the model's weights, "
            "use dtype float32, or lower the learning rate."
        )
    return values
