"""Garua's video stages beside OpenCV's, on the pictures in `frames`. `scripts/benchmark-video` makes those."""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy

from .bench import output_of

WIDTH, HEIGHT = 1280, 720
# OpenCV's arrays, of pixels or of descriptors.
Array = Any
Keypoints = tuple[list[Sequence[float]], Array]

POINTS = """
sources.in = { type = "video", path = "still.png" }
operators.points = { type = "keypoints", inputs = ["in"] }
sinks.out = { type = "stdout", inputs = ["points"] }
"""


def our_fps(garua: str) -> float:
    figures = json.loads(output_of(garua, "doctor", "--json", "--gpu", "none", "--benchmark", "frames"))
    return float(figures["rows"][0]["cpu_fps"])


def their_fps(frames: list[Array]) -> float:
    """As `garua doctor` measures: whole rounds of the frames after the first, for two seconds."""
    model = cv2.createBackgroundSubtractorMOG2()
    times: list[float] = []
    while len(times) < 2 or times[-1] - times[0] < 2:
        for frame in frames:
            model.apply(frame)
        times.append(time.monotonic())
    return (len(times) - 1) * len(frames) / (times[-1] - times[0])


def compare_backgrounds(garua: str, frames: list[Array]) -> None:
    cores = sorted(os.sched_getaffinity(0))
    for threads in sorted({1, min(len(cores), 8)}):
        os.sched_setaffinity(0, cores[:threads])
        cv2.setNumThreads(threads)
        runs = [(our_fps(garua), their_fps(frames)) for _ in range(3)]
        ours, theirs = map(median, zip(*runs))
        print(
            f"  background, {threads} threads: {ours:.0f} frames a second,",
            f"OpenCV {cv2.__version__} {theirs:.0f}: {ours / theirs:.1f} times",
        )


def our_points(garua: str, image: Array) -> Keypoints:
    cv2.imwrite("still.png", image)
    Path("points.toml").write_text(POINTS)
    rows = [json.loads(line) for line in output_of(garua, "run", "points.toml").splitlines()]
    bits = numpy.array([list(bytes.fromhex(row["descriptor"])) for row in rows], numpy.uint8)
    return [(row["point_x"], row["point_y"]) for row in rows], bits


def their_points(image: Array) -> Keypoints:
    points, bits = cv2.ORB_create().detectAndCompute(image, None)
    return [point.pt for point in points], bits


def match_turned_copies(name: str, find: Callable[[Array], Keypoints], frames: list[Array]) -> None:
    found = right = matched = 0
    for frame in frames[::60]:
        points, bits = find(frame)
        for degrees in (15, 30, 45, 90, 135, 180):
            turn = cv2.getRotationMatrix2D(((WIDTH - 1) / 2, (HEIGHT - 1) / 2), degrees, 1)
            others, other_bits = find(cv2.warpAffine(frame, turn, (WIDTH, HEIGHT)))
            matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(bits, other_bits)
            misses = [numpy.linalg.norm(turn @ (*points[it.queryIdx], 1) - others[it.trainIdx]) for it in matches]
            found += len(points)
            matched += len(matches)
            right += sum(miss < 3 for miss in misses)
    print(
        f"  keypoints, {name}: {right / found:.1%} of {found} are matched rightly,",
        f"which is {right / matched:.1%} of the matches",
    )


def main(garua: str) -> None:
    frames = [cv2.imread(str(path)) for path in sorted(Path("frames").glob("*.png"))]
    compare_backgrounds(garua, frames)
    match_turned_copies("Garua", partial(our_points, garua), frames)
    match_turned_copies("OpenCV", their_points, frames)


main(sys.argv[1])
