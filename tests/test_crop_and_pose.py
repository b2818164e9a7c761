"""A picture that is part of a sphere, or leans, is placed where its tag says by every command."""

import json
import shutil
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from footage import add_boxes, box, filtered, real, tag_mp4, write_video
from salvit360_nb import Predictor, evaluate, explore, predict, quality
from salvit360_nb.data.recordings import Recording
from salvit360_nb.data.video.opening import open_video
from salvit360_nb.geometry.layout import Crop, Pose
from salvit360_nb.metrics import cc
from salvit360_nb.training.clips import RawClips


def fields(left, top, width, height, full=(512, 256)):
    names = ["CroppedAreaLeft", "CroppedAreaTop", "CroppedAreaImageWidth"]
    names += ["CroppedAreaImageHeight", "FullPanoWidth", "FullPanoHeight"]
    values = [left, top, width, height, *full]
    return {f"{name}Pixels": value for name, value in zip(names, values, strict=True)}


def gpano(path, picture, elements=False, **tags):
    form = "<GPano:{0}>{1}</GPano:{0}>" if elements else 'GPano:{0}="{1}"'
    tags = {"ProjectionType": "equirectangular", **tags}
    xmp = " ".join(form.format(*pair) for pair in tags.items())
    Image.fromarray(picture).save(path, xmp=f"<rdf:Description {xmp}/>".encode(), quality=95)
    return path


def tag_v1(path, **tags):
    tags |= {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "test"}
    tags["ProjectionType"] = "equirectangular"
    xml = "".join(f"<GSpherical:{k}>{v}</GSpherical:{k}>" for k, v in tags.items())
    uuid = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
    whole = f"<rdf:SphericalVideo>{xml}</rdf:SphericalVideo>".encode()
    return add_boxes(path, box(b"uuid", uuid, whole))


def leaning(picture, pitch=25, roll=9):
    return filtered(picture, "v360", f"e:e:pitch={pitch}:roll={roll}")


def turned(saliency, pitch, roll):
    deep = np.repeat((saliency / saliency.max() * 60_000).numpy().astype("u2")[..., None], 3, -1)
    return torch.tensor(leaning(deep, pitch, roll)[..., 0].astype("f4"))


@pytest.fixture(scope="module")
def maps_of():
    predictor = Predictor()

    def run(path, **options):
        result = predict(path, model=predictor, fps=2, overlay=False, progress=False, **options)
        return torch.tensor(result.maps).float()

    return run


@pytest.fixture(scope="module")
def whole(maps_of, pictures, tmp_path_factory):
    return maps_of(gpano(tmp_path_factory.mktemp("whole") / "a.jpg", pictures[0]))[0]


@pytest.mark.parametrize(
    ("left", "top", "width", "height"), [(0, 64, 512, 192), (128, 0, 256, 256), (384, 64, 320, 128)]
)
def test_a_crop_has_the_map_of_its_part(
    tmp_path, pictures, maps_of, whole, left, top, width, height
):
    part = np.roll(pictures[0], -left, 1)[top : top + height, :width]
    (saliency,) = maps_of(gpano(tmp_path / "a.jpg", part, **fields(left, top, width, height)))
    inside = torch.zeros(120, 240, dtype=torch.bool)
    inside[top * 15 // 32 : (top + height) * 15 // 32, : width * 15 // 32] = True
    inside = inside.roll(left * 15 // 32, 1)
    assert (saliency > 0).equal(inside)
    assert cc(saliency, whole * inside) > 0.93


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.avif"])
@pytest.mark.parametrize("flag", ["auto", "erp"])
def test_a_resized_copy_keeps_the_old_numbers(tmp_path, pictures, name, flag):
    tags = fields(0, 1000, 8000, 3000, full=(8000, 4000))
    path = gpano(tmp_path / name, pictures[0][64:], elements=True, **tags)
    assert open_video(path, flag).layout.crop == Crop(top=0.25, height=0.75)


def test_a_full_height_that_is_too_small_leaves_the_pixels_square(tmp_path, pictures):
    path = gpano(tmp_path / "a.jpg", pictures[0][96:160, :256], **fields(0, 0, 256, 64, (512, 64)))
    assert open_video(path).layout.crop == Crop(0, 0.375, 0.5, 0.25)


def test_a_crop_that_does_not_fit_its_picture(tmp_path, pictures):
    tags = fields(0, 64, 512, 192)
    assert open_video(gpano(tmp_path / "sky.jpg", pictures[0], **tags)).layout.crop == Crop()
    with pytest.raises(ValueError, match="a crop that does not fit it"):
        open_video(gpano(tmp_path / "cut.jpg", pictures[0][64:, :300], **tags))


def test_a_cylindrical_panorama_is_named(tmp_path, pictures):
    with pytest.raises(ValueError, match="tagged as a cylindrical panorama"):
        open_video(gpano(tmp_path / "a.jpg", pictures[0][64:192], ProjectionType="cylindrical"))


@pytest.mark.parametrize("eyes", [1, 2])
@pytest.mark.parametrize("how", ["v1", "v2", "flag"])
def test_half_a_sphere(tmp_path, pictures, how, eyes):
    halves = [np.roll(pictures[0], 2 * k, 1)[:, 128:384] for k in range(eyes)]
    path = write_video(tmp_path / "a.mp4", [np.concatenate(halves, 1)] * 2)
    if how == "v1":
        tag_v1(path, **fields(128, 0, 256, 256))
    elif how == "v2":
        tag_mp4(path, stereo=2 * (eyes - 1), fields=struct.pack(">4I", 0, 0, 2**30, 2**30))
    video = open_video(path, "erp180" if how == "flag" else "auto")
    seen = video.panorama(next(video.frames(1)), (256, 512)).permute(1, 2, 0).numpy()
    assert abs(seen - pictures[0].astype(int))[:, 128:384].mean() < 5
    assert not seen[:, :128].any() and not seen[:, 384:].any()


def test_a_bound_of_one_pixel_and_an_initial_view_leave_a_whole_level_sphere(tmp_path, pictures):
    one, two = (write_video(tmp_path / name, pictures[:2]) for name in ("1.mp4", "2.mp4"))
    tag_v1(one, InitialViewPitchDegrees=30, InitialViewRollDegrees=10)
    tag_mp4(two, fields=struct.pack(">4I", 2**24, 0, 0, 2**23), pose=(90, 0, 0))
    for layout in (open_video(one).layout, open_video(two).layout):
        assert (layout.crop, layout.pose_deg) == (Crop(), Pose())


def test_a_pose_gives_the_level_map_turned(tmp_path, pictures, maps_of, whole):
    still = gpano(tmp_path / "a.jpg", leaning(pictures[0]), PosePitchDegrees=25, PoseRollDegrees=9)
    video = tag_mp4(write_video(tmp_path / "a.mp4", [leaning(pictures[0])]), pose=(40, 25, 9))
    for path in (still, video):
        assert cc(maps_of(path)[0], turned(whole, 25, 9)) > 0.95
    run = predict(still, tmp_path, model="equator", progress=False).folder / "run.json"
    recorded = json.loads(run.read_text())["input"]
    assert recorded["pose"] == {"pitch_deg": 25, "roll_deg": 9}
    assert recorded["crop"] == {"left": 0, "top": 0, "width": 1, "height": 1}


@pytest.mark.slow
def test_training_sees_a_level_picture_and_level_truth(tmp_path, pictures, whole):
    path = gpano(tmp_path / "a.jpg", leaning(pictures[0]), PosePitchDegrees=25, PoseRollDegrees=9)
    recording = Recording("a", path, read_map=lambda _: turned(whole, 25, 9).numpy())
    (frame,) = RawClips([recording], 1, 8, np.pi / 256, 1).frames(0)
    assert abs(frame.permute(1, 2, 0).float().numpy() - pictures[0]).mean() < 6
    assert cc(recording.truth(0, level=True).saliency, whole) > 0.99
    assert cc(recording.truth(0).saliency, whole) < 0.7


def test_evaluate_places_a_crops_own_map_and_the_band(tmp_path, pictures):
    for part in ("images", "maps"):
        (tmp_path / part).mkdir()
    gpano(tmp_path / "images/a.jpg", pictures[0][:, 128:384], **fields(128, 0, 256, 256))
    latitude = np.linspace(89.5, -89.5, 180)[:, None].repeat(180, 1)
    band = (255 * np.exp(-abs(latitude + 2.8) / 16.7)).astype("u1")
    Image.fromarray(band).save(tmp_path / "maps/a.png")
    report = evaluate(tmp_path, "equator", progress=False)
    assert min(report.mean["cc"], report.equator["mean"]["cc"]) > 0.99


@pytest.mark.parametrize("sampling", ["nearest", "bilinear", "cubic"])
def test_quality_counts_only_the_part_that_is_there(tmp_path, pictures, sampling):
    grey = pictures[0][128:, :, 1].clip(max=120) * 2
    spoilt = grey + np.where(np.arange(128) < 43, 10, 0).astype("u1")[:, None]  # down to 30° south
    for name, picture in [("a.webp", grey), ("b.webp", spoilt)]:
        xmp = " ".join(f'GPano:{k}="{v}"' for k, v in fields(0, 128, 512, 128).items())
        Image.fromarray(picture).save(tmp_path / name, lossless=True, xmp=xmp.encode())
    mean = quality(tmp_path / "a.webp", tmp_path / "b.webp", sampling=sampling).mean
    half_of_the_area = 10 * np.log10(255**2 / 50)
    assert [mean["ws_psnr"], mean["s_psnr"]] == pytest.approx([half_of_the_area] * 2, abs=0.1)


def test_explore_shows_a_crop_in_its_place(tmp_path, pictures):
    path = write_video(tmp_path / "a.mp4", [pictures[0][:, 128:384]])
    board = explore(predict(path, model="equator", projection="erp180", progress=False))
    board.set(heated=False)
    picture = board.panels[0].pixels
    assert picture[:, :, :130].median() == 0 < picture[:, :, 150:410].median()


@pytest.mark.parametrize(
    ("name", "rows", "columns"),
    [
        ("colour-profile.png", (0, 120), (0, 240)),
        ("no-sky-gpano.jpg", (20, 120), (0, 240)),
        ("drone-gpano.jpg", (36, 120), (0, 240)),
        ("part-gpano.jpg", (30, 90), (23, 143)),
        ("half-sphere-v1-crop.mp4", (0, 120), (60, 180)),
    ],
)
def test_real_crops(maps_of, name, rows, columns):
    inside = torch.zeros(120, 240, dtype=torch.bool)
    inside[slice(*rows), slice(*columns)] = True
    assert (maps_of(real("awkward") / name)[0] > 0).equal(inside)


@pytest.mark.parametrize(
    ("name", "level", "pose", "flag"),
    [
        ("tilted-gpano.jpg", "colour-profile.png", (25, 9), "auto"),
        ("upside-down-pose.mp4", "reference.mp4", (0, 180), "auto"),
        ("stereo-tagged-mono.mp4", "reference.mp4", (0, 0), "auto"),
        ("stereo-eac.mp4", "reference.mp4", (0, 0), "eac"),
    ],
)
def test_real_files_give_the_maps_of_their_plain_forms(maps_of, name, level, pose, flag):
    ours, plain = maps_of(real("awkward") / name, projection=flag), maps_of(real("awkward") / level)
    agreement = cc(ours, torch.stack([turned(each, *pose) for each in plain])).mean()
    print(f"\n{name}: CC {agreement:.3f}")
    assert agreement > 0.93


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("cubemap-stale-tags.mkv", "pass `projection='cubemap'`"),
        ("fisheyes-tagged-erp.mp4", "dual fisheye"),
        ("black-bars-tagged-erp.mp4", "black bars"),
        ("band-tagged-erp.mp4", "at 6:1 it is only a band"),
        ("vr180-tagged-whole.mp4", "180°"),
    ],
)
def test_real_wrong_tags(name, cause):
    with pytest.raises(ValueError, match=cause):
        open_video(real("awkward") / name)


def test_the_advice_for_a_real_stale_cubemap_works():
    video = open_video(real("awkward/cubemap-stale-tags.mkv"), "cubemap")
    stored = next(video.file.frames(1)).picture((400, 600)).permute(1, 2, 0).numpy()
    seen = video.panorama(next(video.frames(1)), (400, 800)).permute(1, 2, 0).float().numpy()
    assert abs(seen - filtered(stored, "v360", "c3x2:e:w=800:h=400")).mean() < 6


@pytest.mark.parametrize("flags", [(), ("eac", "mono"), ("erp", "tb")])
@pytest.mark.parametrize(
    ("name", "maker"), [("two-tracks.360", "GoPro"), ("two-lenses.insv", "Insta")]
)
def test_a_cameras_original_is_refused_whatever_its_flags_or_name(tmp_path, name, maker, flags):
    with pytest.raises(ValueError, match=f"{maker}.* original"):
        open_video(real("awkward") / name, *flags)
    with pytest.raises(ValueError, match="original"):
        open_video(shutil.copy(real("awkward") / name, tmp_path / "renamed.mp4"), *flags)
