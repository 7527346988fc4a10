"""What is drawn is checked against the parameters. All pictures of rows share one model, to spare compilations."""

import io

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.stats
from matplotlib.figure import Figure

import jaxem
from jaxem import Status, plot
from jaxem.analysis.comparison import Point
from jaxem.analysis.profiles import profile
from jaxem.analysis.selection import Candidate
from jaxem.fitting.history import History
from jaxem.plot.style import palette

MEANS = np.array([[0.0, 0.0, 100.0], [8.0, 3.0, 400.0]])
COVARIANCES = np.array([[[1, 0.8, 0], [0.8, 2, 5], [0, 5, 900]], [[2, -1, 0], [-1, 1, 0], [0, 0, 400]]])
MODEL = jaxem.Mixture(jaxem.Gaussian(), 2)
PARAMS = jaxem.MixtureParams(np.array([0.25, 0.75]), jaxem.GaussianParams(MEANS, COVARIANCES))
RNG = np.random.default_rng(0)
X = np.concatenate([RNG.multivariate_normal(*each, 1000) for each in zip(MEANS, COVARIANCES, strict=True)])


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), format="svg")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def outcome(objective, status=Status.CONVERGED, **fields):
    return jaxem.Result(None, objective, objective, None, np.asarray(status), None, None)._replace(**fields)


@pytest.mark.parametrize("columns", [(1, 0), None])
def test_ellipses_hold_nine_tenths_of_the_rows_of_their_colour(ax, columns):
    assert plot.clusters(MODEL, PARAMS, pd.DataFrame(X, columns=["a", "$^$", "c"]), columns=columns, ax=ax) is ax
    dots = ax.collections[0]
    points, colors = np.split(np.asarray(dots.get_offsets()), 2), np.split(dots.get_facecolor()[:, :3], 2)
    for ellipse, own, blends, color in zip(ax.patches, points, colors, palette(2), strict=True):
        radii = np.linalg.norm(ellipse.get_patch_transform().inverted().transform(own), axis=1)
        assert np.mean(radii < 1) == pytest.approx(0.9, abs=0.03)
        assert np.abs(blends - color).max() < 1e-3
    assert ax.get_ylabel() == "a" if columns else "projection 2" in ax.get_ylabel()


def test_the_projection_is_not_drawn_to_noise(ax):
    means = np.array([[0.0, 0, 0], [0, 0, 9]])
    x = RNG.normal(size=(2000, 3)) @ [[1, 1, 0], [0, 0.1, 0], [0, 0, 1]] + means.repeat(1000, 0)
    plot.clusters(MODEL, PARAMS._replace(components=jaxem.GaussianParams(means, [np.eye(3)] * 2)), x, ax=ax)
    assert abs(np.corrcoef(ax.collections[0].get_offsets()[:, 0], x[:, 2])[0, 1]) > 0.99


def test_the_density_is_the_marginal(ax):
    plot.density(MODEL, PARAMS, X, column=1, classes=["low", "_high"], ax=ax)
    grid = ax.lines[0].get_xdata()
    parts = PARAMS.weights * scipy.stats.norm(MEANS[:, 1], COVARIANCES[:, 1, 1] ** 0.5).pdf(grid[:, None])
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], [*parts.T, parts.sum(1)], atol=1e-5)
    assert legend(ax) == ["low", "_high"]


def test_counts_have_probabilities_and_weighted_bars(ax):
    params = jaxem.MixtureParams(np.ones(1), jaxem.PoissonParams(np.array([[2.0]])))
    plot.density(jaxem.Mixture(jaxem.Poisson(), 1), params, [0, 1, 3, 9], weights=[1, 2, 1, 0], ax=ax)
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), scipy.stats.poisson(2).pmf(range(4)), rtol=1e-5)
    assert [bar.get_height() for bar in ax.patches] == [0.25, 0.5, 0, 0.25]


@pytest.mark.slow
def test_bands_show_the_state_at_each_step(ax):
    params = jaxem.HMMParams(np.full(2, 0.5), np.array([[0.9, 0.1], [0.1, 0.9]]), PARAMS.components)
    plot.states(jaxem.HMM(jaxem.Gaussian(), 2), params, X[995:1005], column=2, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), X[995:1005, 2])
    bands = [band.get_paths()[0].contains_points([(step, 0.5) for step in range(10)]) for band in ax.collections]
    assert np.argmax(bands, axis=0).tolist() == [0] * 5 + [1] * 5


def test_profiles_put_each_group_in_its_columns(ax):
    family = jaxem.Independent([jaxem.Gaussian(), jaxem.Categorical(2), jaxem.Gamma()], [[4, 0, 2], 1, 3])
    categories, gamma = np.array([[[0.2, 0.8]], [[0.6, 0.4]]]), np.array([[4.0], [9.0]])
    parts = PARAMS.components, jaxem.CategoricalParams(categories), jaxem.GammaParams(gamma, np.full((2, 1), 2.0))
    model, params = jaxem.Mixture(family, 2), PARAMS._replace(components=parts)
    means, covariances = profile(model, params).along(np.eye(5)[:, [4, 0, 2, 3]])
    np.testing.assert_allclose(means, np.c_[MEANS, gamma / 2])
    expected = [scipy.linalg.block_diag(*each) for each in zip(COVARIANCES, gamma / 4, strict=True)]
    np.testing.assert_allclose(covariances, expected, rtol=1e-5, atol=1e-6)
    plot.profiles(model, params, names="abcde", levels=[None, ["no", "yes"], None, None, None], ax=ax)
    assert [each.get_text() for each in ax.get_yticklabels()][1:4] == ["b = no", "b = yes", "c (70 to 420)"]
    np.testing.assert_allclose(ax.lines[0].get_xdata()[1:4], [0.2, 0.8, 30 / 350], rtol=1e-5)


@pytest.mark.parametrize(
    ("covariance", "given"), [("tied", [[4, 1], [1, 9]]), ("diag", [[4, 9], [4, 9]]), ("spherical", [4, 9])]
)
def test_deviations_with_as_many_components_as_columns(covariance, given):
    params = PARAMS._replace(components=jaxem.GaussianParams(MEANS[:, :2], given))
    deviation = profile(jaxem.Mixture(jaxem.Gaussian(covariance), 2), params).deviation
    np.testing.assert_allclose(deviation.T if covariance == "spherical" else deviation, [[2, 3]] * 2, rtol=1e-6)


def test_convergence_marks_the_returned_restart_and_not_the_highest(ax):
    history = History(np.array([[0, 1, np.nan]] * 3), np.array([[-9, -8, np.nan]] * 3))
    runs = outcome(np.array([-1.0, -7.0, -5.0]), [Status.COLLAPSED, 0, 0], history=history, passes=np.full(3, 2.0))
    plot.convergence(outcome(-5.0, restarts=runs), ax=ax)
    assert legend(ax) == ["collapsed", "other restarts", "returned"]
    assert ax.lines[2].get_xydata().tolist() == [[0, -9], [1, -8], [2, -5]]


def test_a_race_is_drawn_as_gaps_to_each_start_s_optimum(ax):
    points = [Point("a", start, n, n / 10, n - 5.0, None, "running") for start in (0, 1) for n in (0, 2)]
    plot.comparison(jaxem.Comparison(points, [-3.0, -4.0], 1e-3), by="seconds", ax=ax)
    assert [line.get_xydata().tolist() for line in ax.lines[:2]] == [[[0, 2], [0.2, 0]], [[0, 1], [0.2, -1]]]


def test_a_selection_marks_the_best_and_the_collapsed(ax):
    fits = [(3, Status.COLLAPSED, 1.0), (1, Status.CONVERGED, 9.0), (2, Status.CONVERGED, 5.0)]
    candidates = [Candidate(MODEL.resized(k), outcome(0.0, status), 0, score) for k, status, score in fits]
    plot.selection(jaxem.Selection(candidates, "bic"), ax=ax)
    assert [line.get_xydata().tolist() for line in ax.lines] == [[[1, 9], [2, 5], [3, 1]], [[3, 1]], [[2, 5]]]


def test_refusals(ax):
    with pytest.raises(ValueError, match="two columns"):
        plot.clusters(MODEL, PARAMS, X, columns=[0], ax=ax)
    with pytest.raises(ValueError, match="2 names for 3 columns"):
        plot.profiles(MODEL, PARAMS, names="ab", ax=ax)
    with pytest.raises(TypeError, match="no density"):
        plot.density(jaxem.KMeans(2), jaxem.KMeansParams(MEANS), X, ax=ax)
    with pytest.raises(TypeError, match="an HMM"):
        plot.states(MODEL, PARAMS, X, ax=ax)
