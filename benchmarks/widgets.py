"""Times each widget's sliders in a real JupyterLab: from a key press to the new picture.

The viewer is timed on a short 4K result, and on an hour-long one that repeats the footage.
"""

import statistics
import sys
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import av
from common import RATE, arguments, heading, middle, ratio, remake, row

from salvit360_nb import predict

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from lab import open_lab

SLIDERS = {
    "globe_widget()": ["turn", "latitude"],
    "tangent_widget()": ["field of view", "shift"],
    "embedding_widget()": ["view"],
    "attention_widget()": ["view"],
    "vac_widget()": ["colours"],
    "paver_widget()": ["α", "σ", "patch column"],
    "metrics_widget()": ["move east", "blur"],
    "metrics_widget('salvit360')": ["move east"],
}
_PRESS = """(handle, key) => new Promise((resolve, reject) => {
  setTimeout(reject, 20000, "no picture changed");
  const began = performance.now();
  const { prototype } = CanvasRenderingContext2D, draw = prototype.drawImage;
  prototype.drawImage = function (...what) {
    (prototype.drawImage = draw).apply(this, what);
    requestAnimationFrame(() => resolve(performance.now() - began));
  };
  handle.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
})"""


def repeat(source: Path, target: Path, times: int) -> Path:
    """The same packets over and over, with no new encoding."""
    with av.open(target, "w") as copy:
        for turn in range(times):
            with av.open(source) as file:
                if not turn:
                    stream = copy.add_stream_from_template(file.streams.video[0])
                offset = turn * Fraction(file.streams.video[0].frames, RATE)
                for packet in (p for p in file.demux(video=0) if p.size):
                    packet.pts += int(offset / packet.time_base)
                    packet.dts += int(offset / packet.time_base)
                    packet.stream = stream
                    copy.mux(packet)
    return target


def answers(lab, label: str, key: str = "ArrowRight") -> list[float]:
    times = []
    for _ in range(7):
        lab.page.wait_for_timeout(250)
        times.append(lab.control(label).evaluate(_PRESS, key))
    return times


def main() -> None:
    video = arguments(__doc__).parse_args().video
    with TemporaryDirectory() as scratch:
        folder, sliders = Path(scratch), dict(SLIDERS)
        hour = repeat(remake(video, folder / "a.mp4", 320, 10), folder / "hour.mp4", 360)
        for path in (remake(video, folder / "4K.mp4", 3840, 4), hour):
            predict(path, folder, model="equator", projection="erp", overlay=False, progress=False)
        for names in ("'4K'", "'4K', '4K'", "'hour'"):
            sliders[f"explore({names})"] = ["map", "longitude"]

        heading("Widget", "Slider", "ms (slowest)", "Against the round trip alone")
        with open_lab(folder) as lab:
            lab.run("from salvit360_nb.viz.widgets.board import Board, Picture, slider, torch")
            dot = "[Picture('', torch.full((3, 8, 8), 9.0 * x))]"
            lab.show(f"Board(lambda x: {dot}, x=slider('x', 0, 0, 20))")
            bare = [statistics.median(answers(lab, "x"))] * 7
            for code, labels in sliders.items():
                lab.show(code)
                for label in labels:
                    times = answers(lab, label)
                    row(
                        f"`{code}`",
                        label,
                        f"{middle(times)} ({max(times):.0f})",
                        ratio(times, bare),
                    )
            jumps = answers(lab, "map", "PageUp")
            row(
                "The same",
                "map, by a tenth",
                f"{middle(jumps)} ({max(jumps):.0f})",
                ratio(jumps, bare),
            )


if __name__ == "__main__":
    main()
