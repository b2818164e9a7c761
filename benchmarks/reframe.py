"""Times reframing: planning against the video's length, and rendering against two baselines.

Planning reads simulated maps of three wandering subjects, stored as `predict` stores them.
Rendering reads the given footage, enlarged, and writes 1920x1080.
The baselines have the same decoder and encoder. One does no geometry: it encodes finished frames
of the same path. The other is FFmpeg's v360 filter, which rebuilds its tables at every turn.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import torch
from common import arguments, ffmpeg_filter, heading, middle, race, ratio, remake, row
from numpy.lib.format import open_memmap

from salvit360_nb.apps.reframing.keyframes import Keyframes
from salvit360_nb.apps.reframing.planning import plan_path
from salvit360_nb.apps.reframing.rendering import render_path
from salvit360_nb.data.gaze import gaze_to_map
from salvit360_nb.data.video.opening import open_video
from salvit360_nb.geometry.sphere import MAP_SIZE

SIZE, FPS = (1080, 1920), 8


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
    heading("Planning for", "s", "Times real time")
    for seconds in lengths:
        maps = simulate(folder / f"{seconds}.npy", seconds)
        (took,) = race(1, partial(plan_path, maps, np.arange(len(maps)) / FPS, seconds))
        row(f"{seconds} s of video", middle(took), round(seconds / took[0]))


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
    pose = None
    for frame in frames:
        lon, lat, _ = curve(frame.time)
        if pose != (pose := f"yaw={(lon + 180) % 360 - 180}:pitch={lat}"):
            turn = ffmpeg_filter(frame, ("v360", f"{view}:{pose}"))
        turned = turn(frame)
        turned.time_base = frame.time_base
        yield turned


def rendering(source: Path, name: str, keys: Keyframes, rounds: int) -> None:
    video, out = open_video(source, "erp", "mono"), source.with_name("out.mp4")
    ours = partial(render_path, video, keys, out, SIZE)
    ours()
    with av.open(out) as file:
        finished = list(file.decode(video=0))
    alone = partial(transcode, source, out, lambda f: (b for _, b in zip(f, finished, strict=True)))
    ffmpeg = partial(transcode, source, out, partial(v360, keys.curve(float(video.file.duration))))
    times = race(rounds, ours, alone, ffmpeg)
    ratios = (ratio(times[0], theirs) for theirs in times[1:])
    row(f"{video.size[1]} px, {name}", middle(times[0], 1000 / video.file.count), *ratios)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--lengths", type=int, nargs="*", default=[10, 3600], help="to plan")
    parser.add_argument("--widths", type=int, nargs="*", default=[3840, 7680], help="to render")
    parser.add_argument("--seconds", type=int, default=2, help="to render")
    args = parser.parse_args()

    times = np.array([0.0, args.seconds])
    paths = {
        "moving, over the seam": Keyframes(times, np.array([[120.0, 0, 90], [210, 15, 90]])),
        "still": Keyframes(times[:1], np.array([[30.0, 10, 90]])),
    }
    with TemporaryDirectory() as scratch:
        planning(Path(scratch), args.lengths)
        heading(
            "Rendering to 1080p", "ms a frame", "Against decode and encode alone", "Against v360"
        )
        for width in args.widths:
            source = remake(args.video, Path(scratch, "source.mp4"), width, args.seconds)
            for name, keys in paths.items():
                rendering(source, name, keys, args.rounds)


if __name__ == "__main__":
    main()
