"""A trained run on a photograph, from Python."""

import statistics
import time

from vlg.workflows import Predictor

PHRASES = "the man on the left", "woman in red", "second bowl from the right", "the nearest chair", "big dog"


def phrase_milliseconds(workdir, picture, precision):
    """The first phrase, with the models loaded; and the median of further ones."""
    predictor, times = Predictor(workdir=workdir, device="cpu", precision=precision), []
    _ = predictor.observer.detector, predictor.observer.backbone
    for phrase in PHRASES * 3:
        started = time.perf_counter()
        predictor(picture, phrase)
        times.append(1000 * (time.perf_counter() - started))
    return times[0], statistics.median(times[1:])
