"""Times reframing: planning against the video's length, and rendering against two baselines.

Planning reads simulated maps of three wandering subjects, stored as `predict` stores them.
Rendering reads one second of the given footage, enlarged and repeated, and writes 1920x1080.
The baselines have the same decoder and encoder. One does no geometry: it encodes finished frames
of the same path. The other is FFmpeg's v360 filter, which rebuilds its tables at every turn.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import torch
from memory import enlarge
from numpy.lib.format import open_memmap

from salvit360_nb.apps.keyframes import Keyframes
from salvit360_nb.apps.planning import plan_path
from salvit360_nb.apps.reframing import film
from salvit360_nb.data.gaze import gaze_to_map
from salvit360_nb.data.video.layout import open_video
from salvit360_nb.geometry.sphere import MAP_SIZE

SIZE, FPS = (1080, 1920), 8


def cost(run: Callable[[], object]) -> np.ndarray:
    """Seconds on the clock, and of processor time on all threads."""
    began = np.array([time.perf_counter(), time.process_time()])
    run()
    return [time.perf_counter(), time.process_time()] - began


def simulate(path: Path, seconds: int) -> np.ndarray:
    """Maps of three subjects, each of which wanders and waxes and wanes."""
    rng, count = np.random.default_rng(0), seconds * FPS
    lats = torch.arange(-20.0, 21).deg2rad()
    spots = [gaze_to_map(torch.tensor([[0, lat]]), MAP_SIZE, 10).numpy() for lat in lats]
    maps = open_memmap(path, "w+", np.float16, (count, *MAP_SIZE))
    phase = np.arange(count)[:, None, None] / FPS / rng.uniform(5, 20, (3, 3))
    for index, (lon, lat, weight) in enumerate(np.sin(phase + rng.uniform(0, 6, (3, 3)))):
        columns, rows = (80 * lon + [0, 80, 160]).astype(int), (20 * lat + 20).astype(int)
        rolled = [np.roll(spots[r], c, 1) for r, c in zip(rows, columns, strict=True)]
        maps[index] = np.average(rolled, 0, 1.1 + weight)
    return np.load(path, mmap_mode="r")


def planning(folder: Path, lengths: list[int]) -> None:
    print("| Video, s | Maps | Planning, s (processor) | Times real time | Keyframes |")
    print("| --- | --- | --- | --- | --- |")
    for seconds in lengths:
        maps = simulate(folder / f"{seconds}.npy", seconds)
        plan = partial(plan_path, maps, np.arange(len(maps)) / FPS, seconds)
        keys, (wall, cpu) = plan(), cost(plan)
        row = [
            seconds,
            len(maps),
            f"{wall:.2f} ({cpu:.2f})",
            round(seconds / wall),
            len(keys.times),
        ]
        print("|", " | ".join(map(str, row)), "|", flush=True)


def transcode(source: Path, out: Path, change: Callable[[Iterator], Iterator]) -> None:
    """Decode, change the frames, and encode as `VideoWriter` does."""
    with av.open(source) as original, av.open(out, "w") as copy:
        original.streams.video[0].codec_context.thread_type = "AUTO"
        options = {"preset": "veryfast", "crf": "21", "bf": "0"}
        rate = original.streams.video[0].average_rate
        stream = copy.add_stream("libx264", rate, options, height=SIZE[0], width=SIZE[1])
        for frame in change(original.decode(video=0)):
            frame.pict_type = 0  # the encoder chooses
            copy.mux(stream.encode(frame))
        copy.mux(stream.encode(None))


def v360(curve: Callable, frames: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    tall = 2 * np.degrees(np.arctan(SIZE[0] / SIZE[1]))
    view = f"e:flat:interp=linear:w={SIZE[1]}:h={SIZE[0]}:h_fov=90:v_fov={tall}"
    graph, pose = None, None
    for frame in frames:
        lon, lat, _ = curve(frame.time)
        if pose != (pose := f"yaw={(lon + 180) % 360 - 180}:pitch={lat}"):
            graph = av.filter.Graph()
            source = graph.add_buffer(
                width=frame.width, height=frame.height, format="yuv420p", time_base=frame.time_base
            )
            nodes = source, graph.add("v360", f"{view}:{pose}"), graph.add("buffersink")
            graph.link_nodes(*nodes).configure()
        graph.push(frame)
        yield graph.pull()


def rendering(source: Path, name: str, keys: Keyframes, rounds: int) -> None:
    video, out = open_video(source, "erp", "mono"), source.with_name("out.mp4")
    ours = partial(film, video, keys, out, SIZE)
    ours()
    with av.open(out) as file:
        finished = list(file.decode(video=0))
    alone = partial(transcode, source, out, lambda f: (b for _, b in zip(f, finished, strict=True)))
    ffmpeg = partial(transcode, source, out, partial(v360, keys.curve(float(video.file.duration))))
    costs = np.array([[cost(run) for run in (ours, alone, ffmpeg)] for _ in range(rounds)])
    rate = statistics.median(video.file.count / costs[:, 0, 0])
    ratios = np.median(costs[:, :1] / costs[:, 1:], 0)
    cells = " | ".join(f"{wall:.2f} ({cpu:.2f})" for wall, cpu in ratios)
    print(f"| {video.size[1]}x{video.size[0]} | {name} | {rate:.1f} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="real footage: mono ERP")
    parser.add_argument("--lengths", type=int, nargs="*", default=[10, 300, 3600], help="to plan")
    parser.add_argument("--widths", type=int, nargs="*", default=[3840, 7680], help="to render")
    parser.add_argument("--seconds", type=int, default=3, help="to render")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    times = np.array([0.0, args.seconds])
    paths = {
        "moving, over the seam": Keyframes(times, np.array([[120.0, 0, 90], [210, 15, 90]])),
        "still": Keyframes(times[:1], np.array([[30.0, 10, 90]])),
    }
    with TemporaryDirectory() as scratch:
        planning(Path(scratch), args.lengths)
        print("\nOur time over each baseline's: on the clock (of the processor)\n")
        print("| Source | Camera | Frames a second | Decode and encode alone | FFmpeg's v360 |")
        print("| --- | --- | --- | --- | --- |")
        for width in args.widths:
            source = Path(scratch, "source.mp4")
            enlarge(args.video, source, width, args.seconds)
            for name, keys in paths.items():
                rendering(source, name, keys, args.rounds)


if __name__ == "__main__":
    main()
