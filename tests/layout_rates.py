"""Prints the table in docs/limits.md: how often a picture is misread or refused.

It takes a few minutes, and needs SALVIT360_DATA. It uses every second scene and photograph;
the limits in the notebooks on clues and impostors were fitted to others.
"""

from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import zoom

from footage import filtered, real, v360
from salvit360_nb.data.video.opening import open_video

RNG = np.random.default_rng(1)
REFUSED = "refused"


def resized(picture, height, width):
    return np.asarray(Image.fromarray(picture).resize((width, height), Image.BILINEAR))


def barred(picture, rows, columns, level=0):
    return np.pad(picture, ((rows, rows), (columns, columns), (0, 0)), constant_values=level)


def other_eye(erp):
    """A simulated second eye: shifted by up to 8°, unevenly, and a little darker."""
    shift = zoom(RNG.random((4, 8)), 128, order=1) * np.sin(np.linspace(0, np.pi, 512))[:, None]
    columns = (np.arange(1024) + shift * 8 / 360 * 1024).round().astype(int) % 1024
    return (erp[np.arange(512)[:, None], columns] * RNG.uniform(0.9, 1)).astype("u1")


def with_logos(erp):
    """With a round logo on the ground, a flat one pasted on, and black at one pole and both."""
    logo = Image.new("RGB", (200, 200), "navy")
    ImageDraw.Draw(logo).text((100, 100), "OUR\n360\nTOUR", "white", anchor="mm", font_size=44)
    radius, angle = np.linspace(99, 0, 64)[:, None], np.arange(1024) / 512 * np.pi
    places = tuple((100 + radius * f(angle)).astype(int) for f in (np.sin, np.cos))
    disc, pasted, black = erp.copy(), erp.copy(), erp.copy()
    disc[-64:] = np.asarray(logo)[places]
    pasted[-64:, 400:600] = resized(np.asarray(logo), 64, 200)
    black[-70:] = 0
    return [disc, pasted, black, barred(erp[40:-40], 40, 0)]


def copies(erp):
    """Kinds of picture, each with the right answer and some examples."""
    right, (y, x) = other_eye(erp), np.mgrid[:400, :800]
    lenses = filtered(erp, "v360", "e:dfisheye:h_fov=190:v_fov=190:w=800:h=400")
    discs = lenses * (np.hypot(y - 199.5, x % 400 - 199.5) < 198)[..., None]
    halves = [erp[:, 256:768], right[:, 256:768]]
    yield "ERP, turned and tilted, at 2:1 and 16:9", "mono", [erp, resized(erp, 540, 960)]
    yield "ERP with a logo or black poles", "mono", with_logos(erp)
    yield "ERP, tiny or very dark", "mono", [resized(erp, 120, 240), erp // 5]
    uneven = (erp[:, 30:] * np.linspace(0.7, 1, 994)[:, None]).astype("u1")
    yield "ERP with a poor seam", "mono", [resized(uneven, 512, 1024), resized(uneven, 540, 960)]
    for stereo, axis in [("tb", 0), ("sbs", 1)]:
        both = np.concatenate([erp, right], axis)
        yield "Stereo ERP", stereo, [both, resized(both, 540, 960)]
    yield "Cubemap, RCMP, EAC", REFUSED, [v360(erp, n, 480) for n in ("cubemap", "rcmp", "eac")]
    yield "TSP", REFUSED, [v360(erp, "tsp", 480)]
    yield "Fisheye, single and dual", REFUSED, [lenses, discs, discs[:, 400:]]
    yield "180°, mono and stereo", REFUSED, [halves[0], np.concatenate(halves, 1)]
    yield "Bands of 3:1 and 6:1", REFUSED, [erp[85:427], erp[171:341]]
    yield "ERP within black bars", REFUSED, [barred(erp, 32, 0), barred(erp, 0, 80)]


def cases():
    paths = sorted(real("panoramas").glob("*.jpg")) + sorted(real("sphere-gaze/images").iterdir())
    scenes = {path.stem.split("_t")[0]: path for path in paths}
    for name in sorted(scenes)[1::2]:
        erp = resized(np.asarray(Image.open(scenes[name]).convert("RGB")), 512, 1024)
        for tilt in (0, 0, 20):
            yaw, pitch, roll = RNG.uniform(-1, 1, 3) * (180, tilt, tilt)
            pose = f"e:e:yaw={yaw}:pitch={pitch}:roll={roll}:w=1024:h=512"
            yield from copies(filtered(erp, "v360", pose))
    for path in sorted(real("flat-gaze").glob("*/stimuli/*"))[::2]:
        photo = np.asarray(Image.open(path).convert("RGB"))
        top, height = max(len(photo) - photo.shape[1] // 2, 0) // 2, photo.shape[1] // 2
        yield "Photographs", REFUSED, [photo]
        yield "Photographs cut to 2:1", REFUSED, [photo[top : top + height]]
        boxed = [barred(resized(photo, 134, 320), 13, 0), barred(resized(photo, 120, 200), 20, 60)]
        yield "Photographs within black bars, at 2:1", REFUSED, boxed


def read_as(picture, path, xmp):
    Image.fromarray(picture).save(path, quality=int(RNG.choice([40, 75, 90])), xmp=xmp)
    try:
        return open_video(path).layout.stereo
    except ValueError:
        return REFUSED


if __name__ == "__main__":
    table, tags = defaultdict(Counter), [b"", b'GPano:ProjectionType="equirectangular"']
    with TemporaryDirectory() as folder:
        for kind, right, pictures in cases():
            table[kind]["tried"] += len(pictures)
            for picture, tag in product(pictures, tags):
                found = read_as(picture, Path(folder, "a.jpg"), tag)
                table[kind][tag, found if found == REFUSED else found == right] += 1
    print("| Picture | Tried | Untagged: refused | Misread | Tagged as ERP: refused | Misread |")
    print("| --- " * 6 + "|")
    for kind, n in table.items():
        counts = (str(n[key]) for key in ["tried", *product(tags, [REFUSED, False])])
        print(f"| {kind} | {' | '.join(counts)} |")
