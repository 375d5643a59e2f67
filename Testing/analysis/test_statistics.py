import numpy as np
import pytest
from scipy import stats

from ECONIBLib.analysis.statistics import compute_texture, describe_distribution


def test_distribution_statistics_ignore_nan():
    array = np.random.default_rng(0).gamma(2, 0.1, (6, 7, 8))
    array[:2] = np.nan
    values, actual = array[2:].ravel(), describe_distribution(array)
    expected = {
        "voxels": 224,
        "median": np.median(values),
        "std": np.std(values),
        "p90": np.percentile(values, 90),
        "iqr": stats.iqr(values),
        "skewness": stats.skew(values),
        "excess_kurtosis": stats.kurtosis(values),
        "entropy_bits": stats.entropy(np.histogram(values, 32)[0], base=2),
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert (
        describe_distribution(array[:2])["mean"] is None
        and describe_distribution(np.ones((2, 2, 2)))["skewness"] is None
    )


def test_texture_matches_brute_force_pair_count():
    levels = np.random.default_rng(0).integers(0, 7, (4, 5, 6)).astype(np.uint16)  # 6 is outside
    indices, values = np.argwhere(levels < 6), levels[levels < 6].astype(int)
    i, j = (values[side] for side in np.nonzero(np.abs(indices[:, None] - indices).max(axis=2) == 1))
    probabilities = np.unique(6 * i + j, return_counts=True)[1] / len(i)
    expected = {
        "joint_entropy": stats.entropy(probabilities, base=2),
        "angular_second_moment": (probabilities**2).sum(),
        "contrast": np.mean((i - j) ** 2),
        "dissimilarity": np.mean(abs(i - j)),
        "inverse_difference_moment": np.mean(1 / (1 + (i - j) ** 2)),
        "correlation": np.corrcoef(i, j)[0, 1],
        "cluster_shade": stats.moment(i + j, 3),
        "cluster_prominence": stats.moment(i + j, 4),
    }
    assert compute_texture(levels, 6) == pytest.approx({f"glcm_{name}": value for name, value in expected.items()})
