"""The recording: a bright square crosses a still floor from left to right, again and again, in lanes."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

WIDTH, HEIGHT, FPS = 64, 48, 5
SIDE, STEP = 8, 4
STEPS, FRAMES_BETWEEN = 13, 3
LANES = [2, 13, 24, 35]
BRIGHT = 230
# A young model learns so fast that the square would become background.
EMPTY_FRAMES = 100
# It outlasts the run, since updating a plan that has finished would start it anew.
SPARE_S = 420


class Square(NamedTuple):
    crossing: int
    step: int
    x: int
    y: int


def squares(seconds: int) -> Iterator[Square | None]:
    """What each frame shows."""
    for frame in range((seconds + SPARE_S) * FPS):
        crossing, step = divmod(frame - EMPTY_FRAMES, STEPS + FRAMES_BETWEEN)
        is_shown = crossing >= 0 and step < STEPS
        yield Square(crossing, step, STEP * (step + 1), LANES[crossing % len(LANES)]) if is_shown else None


def write(path: Path, seconds: int) -> None:
    floor = bytes(60 + x // 2 + y // 4 for y in range(HEIGHT) for x in range(WIDTH))
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{WIDTH} H{HEIGHT} F{FPS}:1 Ip A1:1 Cmono\n".encode())
        for square in squares(seconds):
            frame = bytearray(floor)
            if square:
                for y in range(square.y, square.y + SIDE):
                    frame[y * WIDTH + square.x : y * WIDTH + square.x + SIDE] = [BRIGHT] * SIDE
            file.write(b"FRAME\n" + frame)
