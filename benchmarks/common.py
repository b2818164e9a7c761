"""What the benchmarks share: footage of any size, a clock, and tables of ratios."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av

RATE = 30
V360 = {  # FFmpeg's names for our projections
    "cubemap": "c3x2",
    "rcmp": "c3x2:out_forder=lfrdbu:out_frot=000313",
    "eac": "eac",
    "tsp": "tsp",
}


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("video", type=Path, help="real footage: mono ERP, of any size")
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def looped(source: Path) -> Iterator[av.VideoFrame]:
    while True:
        with av.open(source) as file:
            yield from file.decode(video=0)


def ffmpeg_filter(like: av.VideoFrame, *filters: tuple[str, str]) -> Callable:
    """A function that sends frames of this size and format through FFmpeg's filters."""
    graph, shape = av.filter.Graph(), {"width": like.width, "height": like.height}
    source = graph.add_buffer(**shape, format=like.format, time_base=Fraction(1, RATE))
    graph.link_nodes(source, *(graph.add(*f) for f in filters), graph.add("buffersink")).configure()
    return lambda frame: (graph.push(frame), graph.pull())[1]


def remake(
    source: Path,
    target: Path,
    width: int,
    seconds: float,
    codec: str = "libx264",
    projection: str = "erp",
    **options: str,
) -> Path:
    """The footage at another size and 30 frames a second, repeated if it is too short."""
    height = width // 2 if projection in ("erp", "tsp") else width * 2 // 3
    filters = [("scale", f"{width}:{width // 2}"), ("setsar", "1")]
    if projection != "erp":
        filters.append(("v360", f"e:{V360[projection]}:w={width}:h={height}"))
    change = ffmpeg_filter(next(looped(source)), *filters)
    preset = "ultrafast" if codec == "libx265" else "veryfast"
    options = {"preset": preset, "x265-params": "log-level=none", **options}
    with av.open(target, "w") as copy:
        stream = copy.add_stream(codec, RATE, options, width=width, height=height)
        for index, frame in enumerate(map(change, islice(looped(source), round(seconds * RATE)))):
            frame.pts, frame.time_base, frame.pict_type = index, Fraction(1, RATE), 0
            copy.mux(stream.encode(frame))
        copy.mux(stream.encode(None))
    return target


def decode(*paths: Path) -> None:
    """Decode every frame on all cores, and do nothing with it."""
    for path in paths:
        with av.open(path) as file:
            file.streams.video[0].thread_type = "AUTO"
            for _ in file.decode(video=0):
                pass


def salvit360(*words: object) -> str:
    """Run the command, and return what it printed."""
    command = [Path(sys.executable).with_name("salvit360"), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def race(rounds: int, *works: Callable[[], object]) -> list[Sequence[float]]:
    """Each work's seconds in each round. They take turns, so that noise falls on all alike."""
    return list(zip(*([seconds(work) for work in works] for _ in range(rounds)), strict=True))


def middle(values: Sequence[float], scale: float = 1) -> str:
    return f"{float(f'{scale * statistics.median(values):.3g}'):g}"


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their range."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    return f"{middle(ratios)} ({min(ratios):.3g} to {max(ratios):.3g})"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
