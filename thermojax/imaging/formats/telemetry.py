"""The rows of metadata that FLIR Lepton and Boson cameras add to their frames."""

import numpy as np

# A frame's (height, width) with telemetry, and the number of telemetry rows.
TELEMETRY_ROW_COUNTS = {(63, 80): 3, (122, 160): 2, (258, 320): 2, (514, 640): 2}

_MIN_DISCONTINUITY = 20


def remove_telemetry_rows(frame: np.ndarray) -> np.ndarray:
    """Returns the frame without the telemetry at its top or bottom, which a setting chooses.

    Telemetry differs from the adjacent row far more than image rows differ from each other, so an
    ordinary image of one of these sizes is returned whole.
    """
    if not (row_count := TELEMETRY_ROW_COUNTS.get(frame.shape)):
        return frame
    values = frame.astype(np.float64)
    inner = values[row_count:-row_count]
    top = np.abs(values[:row_count] - inner[0]).mean()
    bottom = np.abs(values[-row_count:] - inner[-1]).mean()
    if not max(top, bottom) > _MIN_DISCONTINUITY * np.abs(np.diff(inner, axis=0)).mean():
        return frame
    return frame[row_count:] if top > bottom else frame[:-row_count]
