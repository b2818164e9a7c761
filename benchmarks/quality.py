"""Times quality scores of a 4K pair against decoding both files.

The baseline decodes every frame of both files with PyAV, on all cores, and does nothing with them.
Ours is the whole call of `quality`, opening the files included; that weighs more on a short clip.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from common import RATE, arguments, decode, heading, middle, race, ratio, remake, row, salvit360

from salvit360_nb import predict, quality


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of the pair")
    parser.add_argument("--rows", type=int, help="time only the first so many")
    args = parser.parse_args()

    with TemporaryDirectory() as scratch:
        pair = [
            remake(args.video, Path(scratch, f"{qp}.mp4"), 3840, args.seconds, qp=qp)
            for qp in ("18", "37")
        ]
        saved = predict(pair[0], model="equator", overlay=False, progress=False)  # any maps will do
        score = partial(quality, *pair, progress=False)
        jobs = {
            "PSNR and WS-PSNR": partial(score, metrics="psnr,ws_psnr"),
            "With S-PSNR (the default)": score,
            "All three, weighted by a saved result": partial(score, result=saved.folder),
            "The default as a command, start-up included": partial(salvit360, "quality", *pair),
        }
        jobs = dict(list(jobs.items())[: args.rows])
        theirs, *times = race(args.rounds, partial(decode, *pair), *jobs.values())
        heading("Scores of a 4K pair", "ms a frame", "Against decoding both (range)")
        for name, ours in zip(jobs, times, strict=True):
            row(name, middle(ours, 1000 / RATE / args.seconds), ratio(ours, theirs))


if __name__ == "__main__":
    main()
