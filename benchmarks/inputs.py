"""Times `predict` in Python on each kind of input, against the model alone plus the decode alone.

The model alone is `Predictor.stream` on frames that are already in memory. The decode alone is PyAV
on all cores, doing nothing with the frames. Ours is the whole call, opening the file included.
"""

from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from common import (
    V360,
    arguments,
    decode,
    heading,
    looped,
    middle,
    race,
    ratio,
    remake,
    row,
    salvit360,
)

from salvit360_nb import Predictor, predict
from salvit360_nb.inference.predictor import Settings

CASES = [  # width, seconds, encoder and projection
    (1920, 8, "libx264", "erp"),
    (3840, 4, "libx264", "erp"),
    (3840, 24, "libx264", "erp"),
    (3840, 4, "libx265", "erp"),
    (7680, 2, "libx264", "erp"),
    (7680, 2, "libx265", "erp"),
    *((1920, 4, "libx264", name) for name in V360),
]


def against_parts(predictor: Predictor, path: Path, projection: str, rounds: int) -> list[str]:
    settings = Settings(8, projection=projection)
    video = settings.open(path)
    size = video.projection.working_size(video.size, predictor.model.step)
    frames = [frame.picture(size) for frame in video.frames(settings.fps)]
    list(predictor.stream(frames[:1], video.projection))  # builds the geometry
    ours, model, decoding = race(
        rounds,
        partial(
            predict, path, model=predictor, projection=projection, overlay=False, progress=False
        ),
        lambda: list(predictor.stream(frames, video.projection)),
        partial(decode, path),
    )
    both = [a + b for a, b in zip(model, decoding, strict=True)]
    return [
        *(middle(each, 1000 / len(frames)) for each in (ours, model, decoding)),
        ratio(ours, both),
    ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", default="gaze")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--encoder", help="a folder with the backbone's weights")
    parser.add_argument("--rows", type=int, help="time only the first so many inputs")
    args = parser.parse_args()
    of_model = {k: v for k in ("model", "device", "encoder") if (v := getattr(args, k))}
    predictor = Predictor(**of_model)

    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        heading("Input", "ms a map", "Model alone", "Decode alone", "Against their sum (range)")
        for number, (width, length, codec, projection) in enumerate(CASES[: args.rows]):
            path = remake(args.video, folder / f"{number}.mp4", width, length, codec, projection)
            name = (
                f"{width} px, {'H.264' if codec == 'libx264' else 'HEVC'}, {projection}, {length} s"
            )
            row(name, *against_parts(predictor, path, projection, args.rounds))

        heading("Job", "ms a map", "Against 1920 px video with no overlay (range)")
        run = partial(predict, folder / "0.mp4", model=predictor, progress=False)
        count = len(run().maps)
        stills = [folder / f"still-{index}.jpg" for index in range(count)]
        for path, frame in zip(stills, islice(looped(folder / "0.mp4"), count), strict=True):
            frame.to_image().save(path)
        flags = [f"--{name}={value}" for name, value in of_model.items()]
        jobs = {
            "The same with its overlay": run,
            "Stills, with overlays": lambda: [
                predict(p, model=predictor, progress=False) for p in stills
            ],
            f"{count} stills in one command, start-up included": partial(
                salvit360, "predict", *stills, "-o", folder, "--overwrite", *flags
            ),
        }
        plain, *others = race(args.rounds, partial(run, overlay=False), *jobs.values())
        for name, ours in zip(jobs, others, strict=True):
            row(name, middle(ours, 1000 / count), ratio(ours, plain))


if __name__ == "__main__":
    main()
