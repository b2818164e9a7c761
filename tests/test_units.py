"""A table in the wrong unit is refused by name, the advice works, and honest tables pass."""

import numpy as np
import pytest

from salvit360_nb.apps.reframing.keyframes import Keyframes, read_keyframes
from salvit360_nb.apps.reframing.planning import Camera, plan_path
from salvit360_nb.data.tables import read_gaze_csv, read_head_traces

pytestmark = pytest.mark.filterwarnings("error")
TIME = np.arange(0, 600, 0.5)  # a ten-minute video
LON, LAT = 150 * np.sin(TIME / 40), 40 * np.cos(TIME / 25)
DURATION = 0.34 + 0.1 * np.sin(TIME)
both_readers = pytest.mark.parametrize("read", [read_gaze_csv, read_keyframes])


@pytest.fixture
def table(tmp_path):
    """Writes the columns above as a CSV file, with some changed or added."""

    def write(rows=slice(None), **changes):
        columns = {"time_s": TIME, "lon_deg": LON, "lat_deg": LAT} | changes
        cells = np.stack(np.broadcast_arrays(*columns.values()), -1)[rows]
        np.savetxt(tmp_path / "a.csv", cells, "%.8g", ",", header=",".join(columns), comments="")
        return tmp_path / "a.csv"

    return write


@pytest.mark.parametrize(
    ("rows", "viewer"),
    [(slice(None), 1), (slice(None, None, 100), 1), (slice(0, 500, 25), np.arange(len(TIME)))],
    ids=["one after another", "sparse", "one for each viewer"],
)
def test_durations_in_milliseconds(table, rows, viewer):
    with pytest.raises(ValueError, match=r"a\.csv: .*look like milliseconds.*duration_ms"):
        read_gaze_csv(table(rows, viewer=viewer, duration=1000 * DURATION), 600)
    gaze = read_gaze_csv(table(rows, viewer=viewer, duration_ms=1000 * DURATION), 600)
    assert (gaze.end - gaze.start).numpy() == pytest.approx(DURATION[rows])


def test_long_looks_that_are_honest(table):
    for rows, duration in [(slice(1), 600), (slice(None, None, 200), 100)]:
        assert len(read_gaze_csv(table(rows, duration=duration), 600).at(550)) == 1
    pooled = table(time_s=TIME / 30, duration=DURATION)  # unnamed viewers' fixations overlap
    assert len(read_gaze_csv(pooled, 20).at(10)) > 10
    still = read_gaze_csv(table(duration=1000 * DURATION))
    assert len(still.lonlat) == len(TIME)


@both_readers
@pytest.mark.parametrize(
    ("lon", "lat"),
    [
        (np.radians(LON), np.radians(LAT)),
        (np.radians(LON % 360), np.radians(90 - LAT)),
        (LON / 360 + 0.5, 0.5 - LAT / 180),
        (LON / 180, LAT / 90),
    ],
    ids=["radians", "from the pole", "fractions", "signed fractions"],
)
def test_angles_that_are_not_degrees(table, read, lon, lat):
    with pytest.raises(ValueError, match=r"a\.csv: .*radians or fractions.*named in_degrees"):
        read(path := table(lon_deg=lon, lat_deg=lat, fov_deg=90), 600)
    path.write_text(path.read_text().replace("fov_deg", "fov_deg,in_degrees"))
    found = read(path, 600)
    angles = found.poses_deg if read is read_keyframes else found.lonlat.rad2deg().numpy()
    assert angles[:, 0] == pytest.approx(lon, abs=1e-5)


@both_readers
@pytest.mark.parametrize(
    ("unit", "cause"), [(60, "minutes"), (86400, "a larger unit"), (600, "fractions of its length")]
)
def test_times_that_are_not_seconds(table, read, unit, cause):
    with pytest.raises(ValueError, match=rf"a\.csv: its times cover only.*{cause}.*row at 600 s"):
        read(path := table(time_s=TIME / unit), 600)
    last = "600,," if read is read_gaze_csv else f"600,{LON[-1]},{LAT[-1]}"
    path.write_text(path.read_text() + last)
    found = read(path, 600)
    times = found.times[:-1] if read is read_keyframes else found.start.numpy()
    assert times == pytest.approx(TIME / unit)


def test_one_long_fixation_does_not_hide_times_in_minutes(table):
    duration = np.where(TIME == 3, 5, DURATION)
    with pytest.raises(ValueError, match="as if they were minutes"):
        read_gaze_csv(table(slice(20), time_s=TIME / 60, duration=duration), 10)


@both_readers
def test_an_excerpt_gets_a_warning_only_if_it_is_a_sliver(table, read):
    with pytest.warns(UserWarning, match="cover only 0 to 20 s of the video's 600 s"):
        read(table(slice(41)), 600)
    read(table(slice(121)), 600)


@pytest.mark.parametrize("lon", [0, 5])
def test_keyframes_may_hold_at_the_centre_however_briefly(table, lon):
    keys = read_keyframes(table(slice(3), lon_deg=lon, lat_deg=0), 600)
    assert keys.curve(600)(300).tolist() == [lon, 0, 90]


def test_a_planned_path_is_read_back_however_slightly_it_moves(tmp_path):
    maps = np.zeros((4, 36, 72))
    maps[:2, 17:19, 35:37], maps[2:, 17:19, 36:38] = 1, 1
    planned = plan_path(maps, np.arange(4.0), 4, Camera(fov_deg=20, max_speed_deg=1.5))
    slight = Keyframes(np.array([0.0, 4]), np.array([[0.25, 0, 90], [1.57, 0.5, 90]]))
    for number, keys in enumerate([planned, slight]):
        keys.save(path := tmp_path / f"{number}.csv")
        assert read_keyframes(path, 4).poses_deg == pytest.approx(keys.poses_deg)


@pytest.mark.parametrize("ending", ["", "60 0 0 0 0 0 0\n", "60\n\n"])
def test_a_head_trace_has_left_positive_and_may_end_in_its_sum(tmp_path, ending):
    (tmp_path / "a.txt").write_text("20 5 30 0 0.5 0.5 1\n" * 3 + ending)
    with pytest.warns(UserWarning, match="axes are assumed"):
        gaze = read_head_traces(tmp_path, "a")
    assert gaze.start.tolist() == pytest.approx([0.02, 0.04, 0.06])
    assert gaze.lonlat.rad2deg().round().tolist() == [[-30, 5]] * 3
