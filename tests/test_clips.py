"""Each frame is decoded and encoded once, whatever the clips, the copies and the cache's size."""

from collections import Counter

import numpy as np
import pytest
import torch

from footage import write_video
from salvit360_nb import load_model
from salvit360_nb.data.recordings import Recording
from salvit360_nb.data.synthetic import Scene
from salvit360_nb.training.clips import Clips, FeatureCache

VIDEOS, FRAMES = 12, 64


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Videos whose top half tells the frame's number, and whose bottom half tells the video's."""
    folder, made = tmp_path_factory.mktemp("numbered"), []
    for video in range(VIDEOS):
        frames = [
            np.repeat([3 * k, 20 * video], 16 * 64 * 3).reshape(32, 64, 3) for k in range(FRAMES)
        ]
        path = write_video(folder / f"{video}.mp4", np.array(frames, "u1"), rate=8)
        layout = {"projection": "erp", "stereo": "mono"}
        made.append(Recording(str(video), path, read_map=lambda _: np.ones((2, 4)), **layout))
    return made


def counted(recordings, cache, **options):
    counts = Counter()

    def numbers(frames):
        counts["encoded"] += len(frames)
        return {"numbers": (frames[:, 1, [4, -4], 0] / torch.tensor([3, 20])).round()}

    def join(stored):
        return {"numbers": torch.stack(stored["numbers"])}

    options = {"encoders": {"": numbers}, "cache": cache, "join": join, "on_cpu": False} | options
    clips = Clips(recordings, 8, 8, np.pi / 32, turns=4, mirror=True, copies=2, **options)
    read = clips.read
    clips.read = lambda r, frames: counts.update(decoded=len(frames)) or read(r, frames)
    return clips, counts


def epoch(clips, seed):
    order = clips.shuffled(seed)
    batches = [order[k : k + 8] for k in range(0, len(order), 8)]
    return order, [sample for batch in clips.load(batches) for sample in batch]


def test_every_labelled_frame_ends_one_clip_of_the_frames_before_it(recordings):
    clips, _ = counted(recordings[:2], FeatureCache())
    order, samples = epoch(clips, 0)
    assert sorted(index for index, _ in order) == list(range(2 * FRAMES))
    for (index, _), ((features,), *_) in zip(order, samples, strict=True):
        video, last = divmod(index, FRAMES)
        expected = [[k, video] for k in range(max(last - 7, 0), last + 1)]
        assert features["numbers"].tolist() == expected


def test_later_epochs_encode_nothing_and_copies_share_a_decode(recordings):
    clips, counts = counted(recordings, FeatureCache())
    variants = {variant for seed in range(3) for _, variant in epoch(clips, seed)[0]}
    assert counts == {"decoded": VIDEOS * FRAMES, "encoded": 2 * VIDEOS * FRAMES}
    assert len(variants) >= 6
    assert all(sorted(v // 4 for v in clips.variants(r)) == [0, 1] for r in recordings)


def test_data_that_outgrows_the_cache_is_still_not_encoded_for_each_clip(recordings):
    cache = FeatureCache(gigabytes=0)
    cache.memory = 24 * 16 * 2 * 2  # one pool's blocks: half of the data, in one copy
    clips, counts = counted(recordings, cache)
    order, _ = epoch(clips, 0)
    assert VIDEOS * FRAMES <= counts["encoded"] <= 1.5 * VIDEOS * FRAMES
    assert np.mean([len({i // FRAMES for i, _ in order[k : k + 8]}) for k in range(0, 768, 8)]) > 4


def test_a_stride_takes_whole_clips(recordings):
    clips, _ = counted(recordings[:1], FeatureCache(), stride=20)
    assert [(span[0], span[-1]) for span in clips.spans] == [(0, 7), (20, 27), (40, 47)]
    assert epoch(clips, 0)[1][0][0][0]["numbers"].shape == (8, 2)


@pytest.mark.slow
@torch.no_grad()
def test_gaze_trains_on_the_tokens_and_scores_that_it_predicts_from():
    model, frames = load_model("gaze"), Scene(size=(224, 448)).frames([0, 0.125, 0.25])
    (encode,) = model.feature_sets(model.recipe).values()
    clip = model.clip_features({name: list(x) for name, x in encode(frames).items()})
    batch = {name: x[None] for name, x in clip.items()}
    learned, (_, scores, motion), _ = model.observer()(model.encode(frames), [None] * 3)[-1]
    torch.testing.assert_close(model.head(batch["tokens"], batch["scores"])[0], learned)
    torch.testing.assert_close([clip["scores"], clip["motion"]], [scores, motion])
