"""What `gaze` and `salvit360` promise on video, their fine-tuning, and what they learn from."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat

from salvit360_nb import Predictor, evaluate, load_model
from salvit360_nb.cli import main
from salvit360_nb.data.collages import SIDE, Collage, Photograph, read_photographs, write_collages
from salvit360_nb.data.synthetic import Scene, Subject
from salvit360_nb.geometry.resampling import convert
from salvit360_nb.geometry.sphere import MAP_SIZE, erp_directions, sphere_mean, xyz_to_lonlat
from salvit360_nb.metrics import cc
from salvit360_nb.priors import equator_band
from salvit360_nb.training.learners import make_learner


@pytest.fixture(scope="module", params=["gaze", "salvit360"])
def model(request):
    return Predictor(request.param).model


@pytest.fixture(scope="module")
def frame():
    return Scene(size=(320, 640)).frame(0.0)


def maps_of(model, frames):
    return model.decode(model.encode(torch.stack(list(frames))), prior=False)


def test_the_prior_is_a_power_of_the_band_and_the_map_is_a_density(model, frame):
    features = model.encode(frame[None])
    free, biased = model.decode(features, prior=False), model.decode(features)
    assert (
        cc(free * equator_band(MAP_SIZE) ** model.config.horizon, biased)
        > 0.9999
        > cc(free, biased)
    )
    for maps in (free, biased, model.decode(features, (37, 90)), maps_of(model, [0 * frame] * 2)):
        assert maps.min() >= 0
        assert sphere_mean(maps).flatten().tolist() == pytest.approx([1] * len(maps), abs=1e-4)


def test_maps_are_steady_under_noise(model, frame):
    noise = torch.randn(6, *frame.shape, generator=torch.Generator().manual_seed(0))
    maps = maps_of(model, (frame + 4 * noise).clamp(0, 255))
    assert cc(maps[2:], maps[1:-1]).min() > 0.98


def test_nothing_smears_across_a_cut(model, frame):
    other = Scene(seed=3, size=(320, 640)).frame(0.0).roll(200, -1).flip(0)
    maps, alone = maps_of(model, [frame] * 3 + [other]), maps_of(model, [other])
    assert cc(maps[-1], alone[0]) > 0.95 > 0.5 > cc(maps[-2], alone[0])


def test_maps_follow_a_moving_subject_without_lag(model):
    scene = Scene(size=(320, 640), subjects=[Subject(speed_deg=40)])
    times = [k / 8 for k in range(8)]
    frames = scene.frames(times)
    streamed, stills = maps_of(model, frames), torch.cat([maps_of(model, [f]) for f in frames[4:]])
    subject = torch.stack([scene.subject_directions(time)[0] for time in times[4:]])
    near = torch.einsum("hwd,fd->fhw", erp_directions(MAP_SIZE), subject) > 0.85

    def longitude(maps):
        centre = torch.einsum("fhw,hwd->fd", maps**2 * near, erp_directions(MAP_SIZE))
        return xyz_to_lonlat(centre)[:, 0].rad2deg()

    assert (
        longitude(streamed[4:]) - longitude(stills)
    ).mean().abs() < 2.5  # half of one frame's step


def test_gaze_gives_the_same_maps_however_a_video_is_cut_into_blocks():
    model = Predictor("gaze").model
    features = model.encode(Scene(size=(224, 448)).frames([k / 8 for k in range(5)]))
    decode = model.start_video()
    parts = torch.cat([decode(part) for part in features.split([1, 3, 1])])
    torch.testing.assert_close(parts, model.decode(features))


@pytest.mark.parametrize("name", ["gaze", "salvit360"])
def test_fine_tuning_starts_from_the_shipped_head(name, study, tmp_path):
    assert (
        main(
            ["train", str(study / "train"), "--model", name, "--steps=1", "-o", str(tmp_path / "a")]
        )
        == 0
    )
    before, after = load_model(name), load_model(tmp_path / "a")
    assert after.config == before.config
    moved = [(after.head_state()[k] - v).abs().max() for k, v in before.head_state().items()]
    assert 0 < max(moved) < 1e-3
    assert json.loads((tmp_path / "a/config.json").read_text())["notes"]["recipe"]["prior"]


def test_layers_that_the_backbone_lacks_are_refused():
    with pytest.raises(ValueError, match="this has 12"):
        load_model("gaze", layers=[4, 13])
    with pytest.raises(ValueError, match="blocks of a ViT"):
        load_model("salvit360-paper", layers=[1])


def test_the_scene_set_is_read_with_y_before_x_and_empty_cells(tmp_path):
    (tmp_path / "stimuli").mkdir()
    table = np.empty((2, 3), object)
    for row in range(2):
        Image.new("RGB", (200, 100)).save(tmp_path / f"stimuli/00{row + 1}.jpg")
        table[row] = [
            np.array([[50, 100, 0.1], [25.5, 160.5 - 120 * row, 0.4]]),
            np.zeros((0, 0)),
            np.ones((1, 3)),
        ]
    savemat(tmp_path / "fixations.mat", {"fixations": table})
    peaks = [divmod(p.appeal.argmax().item(), SIDE) for p in read_photographs(tmp_path)]
    assert np.array(peaks) / SIDE == pytest.approx(np.array([[0.25, 0.8], [0.25, 0.2]]), abs=0.02)
    with pytest.raises(FileNotFoundError, match=r"no fixations\.mat"):
        read_photographs(tmp_path / "stimuli")


def test_a_collage_carries_each_label_with_its_pixels(tmp_path):
    pattern = torch.rand(1, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    appeal = torch.nn.functional.interpolate(pattern, (SIDE, SIDE), mode="bilinear")[0, 0]
    Image.fromarray((255 * appeal).byte().numpy()).resize((160, 120)).save(tmp_path / "a.png")
    for seed in range(4):
        collage = Collage([Photograph(tmp_path / "a.png", appeal)], seed)
        assert cc(convert(collage.frame()[0], MAP_SIZE), collage.truth()) > 0.95


def test_no_validation_photograph_appears_in_a_training_collage(tmp_path):
    photographs = []
    for i in range(12):
        Image.new("L", (32, 24), 255 * (i % 10 == 0)).save(tmp_path / f"{i}.png")
        photographs.append(Photograph(tmp_path / f"{i}.png", torch.ones(SIDE, SIDE)))
    training, validation = write_collages(photographs, tmp_path / "set", 6).train_valid()
    assert {Image.open(r.path).convert("L").getextrema() for r in training} == {(0, 0)}
    assert {Image.open(r.path).convert("L").getextrema() for r in validation} == {(255, 255)}


@pytest.mark.parametrize("name", ["gaze", "salvit360", "paver", "equator"])
@torch.no_grad()
def test_the_maps_are_those_of_the_first_release(name):
    """released/maps.npz holds what 0.1.0 made of these frames."""
    pinned = torch.from_numpy(np.load(Path(__file__).parent / "released/maps.npz")[name])
    frames = Scene(size=(256, 512)).frames([k / 8 for k in range(6)])
    replaced = Path(__file__).parent / "released/heads" / name  # the head that it shipped
    maps = load_model(replaced if replaced.exists() else name)(frames, size=(12, 24))[[0, 4, 5]]
    torch.testing.assert_close(maps, pinned, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("name", ["gaze", "salvit360"])
def test_training_reports_about_what_evaluate_does(name, study):
    learn = make_learner(name, study, progress=False)
    scored = evaluate(study / "valid", name, progress=False).mean["cc"]
    assert learn.validate()[1] == pytest.approx(scored, abs=0.05)  # it leaves out the average
