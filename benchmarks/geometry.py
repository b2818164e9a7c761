"""Times our resampling beside py360convert, pyequilib and FFmpeg's v360; then truth and metrics.

Each library gets the same 8-bit RGB frame, samples it bilinearly, and is called once beforehand so
that it can cache what it likes. Only ours also filters against aliasing.
"""

import math
from collections.abc import Callable
from functools import partial

import equilib
import py360convert
import torch
from common import arguments, ffmpeg_filter, heading, looped, middle, race, ratio, row

from salvit360_nb.data.gaze import fixation_counts, gaze_to_map
from salvit360_nb.evaluation.protocols import PROTOCOLS
from salvit360_nb.geometry.projections import Cube
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.geometry.sphere import MAP_SIZE
from salvit360_nb.geometry.tangent import ViewSet, to_views

VIEWS, SIDE, FACE = ViewSet(), 224, 256


def warm_race(rounds: int, *works: Callable[[], object]) -> list:
    race(1, *works)
    return race(3 * rounds, *works)


def resampling(frame, rounds: int) -> None:
    array = frame.to_ndarray()
    picture, poses = torch.from_numpy(array).permute(2, 0, 1), VIEWS.centres().rad2deg().tolist()
    turns = [
        {"roll": 0.0, "pitch": -math.radians(lat), "yaw": -math.radians(lon)} for lon, lat in poses
    ]
    planar, fov = picture.contiguous(), VIEWS.fov_deg
    view = f"e:flat:w={SIDE}:h={SIDE}:h_fov={fov}:v_fov={fov}"
    cutters = [
        ffmpeg_filter(frame, ("v360", f"{view}:yaw={lon}:pitch={lat}")) for lon, lat in poses
    ]
    perspective = equilib.Equi2Pers(SIDE, SIDE, fov)
    jobs = {
        f"18 views of {SIDE} px": (
            partial(to_views, picture, VIEWS, SIDE),
            lambda: [py360convert.e2p(array, fov, *pose, (SIDE, SIDE)) for pose in poses],
            lambda: [perspective(planar, turn) for turn in turns],
            lambda: [cut(frame) for cut in cutters],
        ),
        f"a cubemap of {FACE} px faces": (
            partial(convert, picture, (2 * FACE, 3 * FACE), target=Cube()),
            partial(py360convert.e2c, array, FACE),
            partial(equilib.Equi2Cube(FACE, "horizon"), planar, {"roll": 0, "pitch": 0, "yaw": 0}),
            partial(ffmpeg_filter(frame, ("v360", f"e:c3x2:w={3 * FACE}:h={2 * FACE}")), frame),
        ),
    }
    for name, works in jobs.items():
        times = warm_race(rounds, *works)
        rival = list(map(min, times[1], times[2]))
        row(
            f"{frame.width} px to {name}", *(middle(t, 1000) for t in times), ratio(rival, times[0])
        )


def main() -> None:
    args = arguments(__doc__).parse_args()
    heading(
        "From ERP",
        "Ours, ms",
        "py360convert",
        "pyequilib",
        "v360",
        "Times the faster of the first two",
    )
    for width in (1920, 3840):
        resampling(next(looped(args.video)).reformat(width, width // 2, "rgb24"), args.rounds)

    heading("For one frame", "ms")
    looks = torch.randn(50, 2, generator=torch.Generator().manual_seed(0)) * torch.tensor([1, 0.3])
    jobs = {"Ground truth from 50 viewers": partial(gaze_to_map, looks, MAP_SIZE, 5)}
    for name, protocol in PROTOCOLS.items():
        maps = [gaze_to_map(looks, protocol.size, sigma) for sigma in (10, 5)]
        jobs[f"Every measure, protocol `{name}`"] = partial(
            protocol.score, *maps, fixation_counts(looks, protocol.size)
        )
    for name, work in jobs.items():
        row(name, middle(warm_race(args.rounds, work)[0], 1000))


if __name__ == "__main__":
    main()
