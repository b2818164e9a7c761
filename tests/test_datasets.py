"""Each reader, on a known direction written in that data set's own convention."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from footage import real, write_video
from salvit360_nb.data.datasets import open_dataset
from salvit360_nb.data.published import PVS_HMEM_TEST, VR_EYETRACKING_TEST
from salvit360_nb.data.recordings import DataSet, Recording
from salvit360_nb.data.tables import read_gaze_csv
from salvit360_nb.metrics import cc

# The viewer looks at longitude 30.75° and latitude 20.25° during frame 5 (from 0) of a 10 fps
# clip, and at the bottom left at all other times.
ROW, COLUMN = 46, 140
U, V = (COLUMN + 0.5) / 240, (ROW + 0.5) / 120
LOOKS = [(U, V) if frame == 5 else (0.1, 0.9) for frame in range(20)]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, "utf-8")
    else:
        shutil.copy(content, path)
    return path


def spot(u, v):
    saliency = np.zeros((120, 240), np.float32)
    saliency[int(v * 120), int(u * 240)] = 1
    return saliency


def vr_eyetracking(root, clip):
    rows = [f"frame,{k + 1},forward,0.5,0.5,eye,{u},{1 - v}" for k, (u, v) in enumerate(LOOKS)]
    for name in ("001", "023"):
        put(root / f"Gaze_txt_files/Gaze_txt_files/p001/{name}._2017_ori_0.txt", "\n".join(rows))
        put(root / f"videos/videos/{name}.mp4", clip)


def pvs_hmem(root, clip):
    table = np.array([[90 - 180 * v, 180 - 360 * u] * 58 for u, v in LOOKS]).repeat(2, 0)
    for name in ("A380", "Guitar"):
        put(root / f"{name}.mp4", clip)
    savemat(root / "FULLdata_per_video_frame.mat", {"A380": table, "Guitar": table})


def av_hm(root, clip):
    rows = [f"{k},{v},{k / 10},{u}" for k, (u, v) in enumerate(LOOKS)]
    for sound in ("none", "ambix"):
        put(root / f"dataset_public/{sound}/park/7.csv", "\n".join([",2dmv,time,2dmu", *rows]))
    put(root / "videos/park.mp4", clip)


def wild360(root, clip):
    for name in ("train/ab_c_1", "train/xyz_1", "test/ab_c_2"):
        put(root / f"{name}.mp4", clip)
    (folder := root / "Wild360_GT_29/ab_c_2.mp4").mkdir(parents=True)
    for frame, look in enumerate(LOOKS):
        np.save(folder / f"{frame:05d}.npy", spot(*look))


def salient360(root, clip):
    header = "# Idx, longitude, latitude, start timestamp, duration, start frame, end frame"
    for folder, looks in [("HE/Scanpaths/L", LOOKS), ("HE/Scanpaths/R", LOOKS[::-1])]:
        rows = [f"{k},{u},{v},{100 * k},100,{k + 1},{k + 1}" for k, (u, v) in enumerate(looks)]
        put(root / folder / "1_Port_fixations.csv", "\n".join([header, *rows, *rows]))
    put(root / "Stimuli/1_Port.mp4", clip)


def salient360_with_maps(root, clip):
    salient360(root, clip)
    (root / "HE/SalMaps").mkdir()
    maps = np.stack([0 * spot(0, 0), *(spot(*look) for look in LOOKS[:-1])])
    maps.tofile(root / "HE/SalMaps/1_Port_240x120x20_32b.bin")


def salient360_head(root, clip):
    salient360(root, clip)
    rows = [f"{k},{u},{v},{100 * k}" for k, (u, v) in enumerate(LOOKS)]
    put(root / "H/Scanpaths/1_Port_fixations.csv", "\n".join([" Idx, lon, lat, time", *rows]))
    return root / "H"


def own_study(root, clip):
    rows = [f"{k / 10},{360 * u - 180},{90 - 180 * v}" for k, (u, v) in enumerate(LOOKS)]
    put(root / "gaze/walk.csv", "\n".join(["time,longitude,latitude", *rows, *rows]))
    put(root / "videos/walk.mp4", clip)


LAYOUTS = {  # with each one's σ, and how many viewers look at once
    vr_eyetracking: (5, 1),
    pvs_hmem: (7, 58),
    av_hm: (5, 2),
    wild360: (5, 0),
    salient360: (2, 2),
    salient360_with_maps: (2, 2),
    salient360_head: (3.34, 1),
    own_study: (5, 2),
}


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)
def test_a_known_direction_lands_on_its_pixel_at_its_frame(layout, clip, tmp_path):
    (recording,) = open_dataset(layout(tmp_path, clip) or tmp_path).for_scoring()
    peaks = [divmod(recording.truth(k / 10).saliency.argmax().item(), 240) for k in range(19)]
    assert [k for k, peak in enumerate(peaks) if peak == (ROW, COLUMN)] == [5]
    fixations = recording.truth(0.54).fixations
    assert (recording.sigma_deg, fixations[ROW, COLUMN]) == LAYOUTS[layout]
    assert fixations.sum() == fixations[ROW, COLUMN]


@pytest.mark.parametrize(
    ("layout", "train", "test"),
    [(vr_eyetracking, "001", "023"), (pvs_hmem, "A380", "Guitar"), (wild360, "xyz_1", "ab_c_2")],
)
@pytest.mark.filterwarnings("ignore:not training on ab_c_1")
def test_published_splits_share_no_video(layout, train, test, clip, tmp_path):
    layout(tmp_path, clip)
    data = open_dataset(tmp_path)
    assert [r.name for part in data.train_valid() for r in part] == [train]
    assert [r.name for r in data.for_scoring()] == [test]
    assert (len(VR_EYETRACKING_TEST), len(PVS_HMEM_TEST)) == (74, 15)


def test_pictures_with_maps(pictures, tmp_path):
    for folder in ("images", "maps"):
        (tmp_path / folder).mkdir()
    for name in ("hall_1", "hall_2"):
        Image.fromarray(pictures[0]).save(tmp_path / f"images/{name}.jpg")
        Image.fromarray((spot(U, V) * 60000 + 300).astype(np.uint16)).save(
            tmp_path / f"maps/{name}.png"
        )
    first, second = open_dataset(tmp_path).recordings
    saliency = first.truth(0).saliency
    assert (saliency[ROW, COLUMN] / saliency[0, 0]).item() == pytest.approx(201)
    assert first.scene == second.scene

    Image.fromarray(pictures[0]).save(tmp_path / "maps/hall_2.png")
    with pytest.raises(ValueError, match="in colour"):
        second.truth(0)


def picture_set(root, names):
    for name in names:
        for part in ("images", "maps"):
            put(root / part / f"{name}.png", "")  # listing a data set opens no file
    return open_dataset(root)


@pytest.mark.parametrize(
    "pattern",
    [
        "IMG_000#",
        "img_#",
        "IMG_E000#",
        "DSC_000#",
        "_DSC000#",
        "DSCF000#",
        "R001000#",
        "R001000#_20240101",
        "GS__000#",
        "DJI_000#",
        "360_000#",
        "SAM_100_000#",
        "PANO_20240101_12000#",
        "IMG_20240101_120000_00_00#",
        "scene_#",
        "PXL_20240101_12000000#.PHOTOSPHERE",
        "20240101_12000#",
        "2024-01-01_12.00.0#",
        "day#/IMG_0001",
    ],
)
def test_a_cameras_numbering_is_not_a_scene(pattern, tmp_path):
    data = picture_set(tmp_path, [pattern.replace("#", str(k)) for k in range(5)])
    assert [len(part) for part in data.train_valid()] == [4, 1]


@pytest.mark.parametrize("pattern", ["hall_000#", "007_000#", "IMG_0001_take#", "V1_t#s"])
def test_frames_of_one_place_are_a_scene(pattern, tmp_path):
    data = picture_set(tmp_path, [pattern.replace("#", str(k)) for k in range(3)])
    assert len({recording.scene for recording in data.recordings}) == 1


def test_a_folders_own_splits_come_before_names(tmp_path):
    names = ["train/trip_1", "train/trip_2", "valid/trip_3", "test/trip_4"]
    with pytest.warns(UserWarning, match="pictures named trip are in several splits"):
        data = picture_set(tmp_path, names)
    parts = [*data.train_valid(), data.for_scoring()]
    assert [[r.name for r in part] for part in parts] == [names[:2], names[2:3], names[3:]]


def test_two_cameras_first_videos_are_two_scenes(tmp_path):
    for name in ("train/GS010001", "test/GS010001", "train/walk", "test/walk"):
        put(tmp_path / f"{name}.mp4", "")
    with pytest.warns(UserWarning, match=r"not training on train/walk\.mp4:"):
        train, _ = open_dataset(tmp_path).train_valid()
    assert [recording.name for recording in train] == ["train/GS010001.mp4"]


def test_the_real_panoramas_are_of_fourteen_scenes():
    recordings = open_dataset(real("sphere-gaze")).recordings
    assert (len(recordings), len({recording.scene for recording in recordings})) == (18, 14)


def test_real_salient360_fixations_land_on_the_people(pictures, tmp_path):
    """The maps beside these frames were made from the same file by other code."""
    shutil.copytree(real("formats/salient360/HE"), tmp_path / "HE")
    write_video(tmp_path / "1_PortoRiverside.mp4", pictures, rate=1)  # as long as the real one
    (recording,) = open_dataset(tmp_path, sigma_deg=5).recordings
    for second in (1, 2, 4, 5, 14):
        path = real("sphere-gaze/maps") / f"salient360-PortoRiverside_t{second}s.png"
        theirs = torch.tensor(np.asarray(Image.open(path), np.float32))
        ours = sum(recording.truth(second + d / 10).saliency for d in range(-5, 6))
        assert cc(ours, theirs) > 0.9
        assert cc(ours, theirs) > max(cc(ours.flip(0), theirs), cc(ours.flip(1), theirs)) + 0.1


def test_a_wrong_folder_says_what_was_expected(clip, tmp_path):
    put(tmp_path / "notes.txt", "hello")
    with pytest.raises(ValueError, match=r"not a data set; expected .*Gaze_txt_files"):
        open_dataset(tmp_path)
    vr_eyetracking(tmp_path, clip)
    (tmp_path / "videos/videos/023.mp4").unlink()
    with pytest.warns(UserWarning, match="no video for 023"):
        open_dataset(tmp_path)
    shutil.rmtree(tmp_path / "videos")
    with pytest.raises(FileNotFoundError, match="not its videos"):
        open_dataset(tmp_path)


def test_hidden_files_and_our_own_overlays_are_not_footage(clip, tmp_path):
    for name in ("day 2/B.MP4", "._B.MP4", ".trash/c.mp4", "results/B/overlay.mp4"):
        put(tmp_path / name, clip)
    put(tmp_path / "results/B/run.json", "{}")
    assert [recording.name for recording in open_dataset(tmp_path).recordings] == ["B"]


def test_a_study_names_the_gaze_that_it_cannot_place(clip, tmp_path):
    put(tmp_path / "testing/Walk.mp4", clip)
    for name in ("walk.csv", "market_gaze.csv"):
        put(tmp_path / name, "time,lon,lat,duration\n0,30,0,1\n1,,,")
    with pytest.warns(UserWarning, match=r"not using market_gaze\.csv;"):
        (recording,) = open_dataset(tmp_path).recordings
    assert (recording.split, len(recording.gaze.at(0.5))) == ("test", 1)


def test_pictures_of_one_name_keep_their_own_maps(pictures, tmp_path):
    for split, u in [("train", 0.1), ("test", U)]:
        for part, array in [("images", pictures[0]), ("maps", (spot(u, V) * 255).astype(np.uint8))]:
            (tmp_path / part / split).mkdir(parents=True)
            Image.fromarray(array).save(tmp_path / part / split / "1.png")
    (recording,) = open_dataset(tmp_path).for_scoring()
    assert recording.truth(0).saliency[ROW, COLUMN] > 0


CLEAN = "viewer,time_s,lon_deg,lat_deg\n1,0,10.5,-2.25\n2,0,-170,40\n1,0.5,12,3\n2,0.5,,\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Pilot, day 1\n\n" + CLEAN.replace("\n", "\n,,,\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n1,0,", "\n1.,0,").replace("\n2,0,", "\n2.,0,"),
        CLEAN.replace("viewer", "Participant ID")
        .replace("\n1,0,", "\nAb,0,")
        .replace("\n1,", "\naB,"),
        CLEAN.replace(",", ", ").replace("time_s", "Time (s)").replace("lon_deg", "LONGITUDE"),
        CLEAN.replace("10.5", '"10,5"').replace("-", "−"),
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, text):
    gaze = read_gaze_csv(put(tmp_path / "a.csv", text))
    assert gaze.at(0.2).rad2deg().flatten().tolist() == pytest.approx([10.5, -2.25, -170, 40])
    assert gaze.at(0.7).rad2deg().flatten().tolist() == pytest.approx([12, 3])
    assert len(gaze.viewer.unique()) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("-170", "190"), "line 3: lon_deg is 190"),
        (CLEAN.replace("10.5", "10,5"), "line 2: has 5 fields"),
        (CLEAN.replace("0.5,12", "00:01,12"), "line 4: time_s is '00:01'"),
        (CLEAN.replace(",0.5,", ",500,"), "in seconds"),
        ("time,lon,lat\n0,0.5,0.4\n1,0.9,0.5", "radians or fractions"),
        (
            "time,lon,lat\n" + "".join(f"{k / 99},{k % 3 * 50},0\n" for k in range(30)),
            "several viewers",
        ),
        (CLEAN.replace("12,3", "12,"), "line 4: has only one angle"),
        (CLEAN.replace("\n1,0.5", "\n,0.5"), "line 4: only some rows name their viewer"),
        ('time,lon,lat,note\n0,10,0,"blinked\n1,20,0,\n', "line 2: a quote is left open"),
        (CLEAN + "Total,1,-147.5,40.75", "line 6: is a summary"),
        ("time,x,y\n0,1,2", "expected a header"),
        ("time,lon,lat\n", "no gaze"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cover only")
def test_a_csv_that_would_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_gaze_csv(put(tmp_path / "a.csv", text), seconds=10)


def test_gaze_after_the_video_is_reported_once(clip, tmp_path):
    put(tmp_path / "a.mp4", clip)
    put(tmp_path / "a.csv", CLEAN + "1,2.5,0,0\n")
    (recording,) = open_dataset(tmp_path).recordings
    with pytest.warns(UserWarning, match=r"a\.csv: left out 1 of 4 positions.* 2 s") as said:
        assert len(recording.gaze.start) == 3
    assert len(said) == 1


def test_a_published_set_reports_times_outside_its_video(clip, tmp_path):
    put(tmp_path / "a.mp4", clip)
    put(tmp_path / "none/a/1.csv", "time,2dmu,2dmv\n-9,0.5,0.5\n0,0.5,0.5\n1,0.5,0.5\n9,0.5,0.5")
    (recording,) = open_dataset(tmp_path).recordings
    with pytest.warns(UserWarning, match="left out 1 of 4 positions"):
        assert recording.gaze.start.tolist() == [-9, 0, 1]  # the first stands until the next


@pytest.mark.parametrize("sigma", [0, float("nan"), 1000])
def test_a_senseless_blur_is_refused_at_once(study, sigma):
    with pytest.raises(ValueError, match="`sigma_deg` must be"):
        open_dataset(study, sigma_deg=sigma)


def test_an_option_that_is_not_given_leaves_each_recordings_own():
    own = Recording("a", Path("a.mp4"), "train", sigma_deg=7, projection="eac", stereo="tb")
    data = DataSet("one", [own, Recording("b", Path("b.mp4"), "test")])

    def opened(**options):
        first = open_dataset(data, **options).recordings[0]
        return first.sigma_deg, first.projection, first.stereo, first.split

    assert opened(sigma_deg=3) == (3, "eac", "tb", "train")
    assert opened(projection="auto", stereo="mono") == (7, "auto", "mono", "train")
    assert opened(split=None) == (7, "eac", "tb", None)
    assert [len(open_dataset(data, **o).held_out()) for o in ({}, {"split": None})] == [1, 2]
    with pytest.raises(ValueError, match="unknown split 'testing'"):
        opened(split="testing")
