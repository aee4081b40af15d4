import numpy as np
import pytest

for module in ("pyspark", "pyarrow", "scipy"):
    pytest.importorskip(module, reason=f"{module} is not installed")

from pyspark.ml import Pipeline, PipelineModel, classification  # noqa: E402
from pyspark.ml.linalg import Vectors  # noqa: E402

from switchsum.spark.ml import KMeans, LinearSVC, LogisticRegression  # noqa: E402

SCHEMA = "features array<double>, label double, weight double"

pytestmark = pytest.mark.filterwarnings("ignore:.*holds arrays")


@pytest.fixture(scope="module")
def table(spark):
    """Weighted rows, some sparse, with features of very different sizes and a constant one."""
    random = np.random.default_rng(1)
    x = random.normal(size=(300, 6)) * (random.random((300, 6)) < 0.3)
    y = (x @ random.normal(size=6) + random.normal(size=300) / 2 > 0.2).astype(float)
    x = np.column_stack([x * [1, 1e3, 1e-2, 1, 5, 1], np.full(300, 7.0)])
    w = random.uniform(0.5, 2, 300)
    vectors = [Vectors.sparse(7, {j: v for j, v in enumerate(row) if v}) for row in x]
    vectors[::5] = map(Vectors.dense, x[::5])
    rows = list(zip(vectors, y.tolist(), w.tolist(), strict=True))
    frame = spark.createDataFrame(
        spark.sparkContext.parallelize(rows, 1), ["features", "label", "w"]
    )
    return frame.cache(), x, y, w


@pytest.mark.parametrize("params", [{}, {"standardization": False, "fitIntercept": False}])
def test_logistic_regression_finds_mllibs_coefficients(table, params):
    params = {"regParam": 0.05, "tol": 1e-12, "weightCol": "w", **params}
    ours = LogisticRegression(numRanks=3, **params).fit(table[0])
    theirs = classification.LogisticRegression(**params).fit(table[0])
    np.testing.assert_allclose(ours.coefficients.toArray(), theirs.coefficients.toArray(), 2e-3)
    assert ours.intercept == pytest.approx(theirs.intercept, abs=1e-4)
    assert ours.objectiveHistory[-1] == pytest.approx(theirs.summary.objectiveHistory[-1])


def test_linear_svc_reaches_mllibs_objective(table):
    frame, x, y, _ = table

    def objective(model):
        beta = model.coefficients.toArray()
        hinge = np.maximum(1 - (2 * y - 1) * (x @ beta + model.intercept), 0)
        return hinge.mean() + 0.05 / 2 * ((beta * x.std(axis=0, ddof=1)) ** 2).sum()

    ours = LinearSVC(numRanks=3).setRegParam(0.05).fit(frame)
    theirs = classification.LinearSVC(regParam=0.05, maxIter=40).fit(frame)
    assert objective(ours) <= objective(theirs) * 1.001


def test_k_means_finds_clusters_far_from_the_origin(spark):
    random = np.random.default_rng(2)
    blobs = 1e9 + 20 * np.arange(5)[:, None, None] + random.normal(size=(5, 40, 3))
    frame = spark.createDataFrame([(it, 0.0, 1.0) for it in blobs.reshape(-1, 3).tolist()], SCHEMA)
    with pytest.warns(UserWarning, match="array_to_vector"):
        model = KMeans(k=5, numRanks=3).fit(frame)
    centres = sorted(model.clusterCenters(), key=lambda centre: centre[0])
    np.testing.assert_allclose(centres, blobs.mean(axis=1), rtol=0, atol=1e-5)
    assert model.objectiveHistory[-1] == pytest.approx(40 * blobs.var(axis=1).sum(), 1e-5)


def test_k_means_gives_fewer_centres_for_fewer_distinct_points(spark):
    frame = spark.createDataFrame([([0.1], 0.0, 1.0), ([0.7], 0.0, 1.0)], SCHEMA)
    centres = KMeans(k=3, numRanks=3).fit(frame).clusterCenters()
    assert sorted(centre[0] for centre in centres) == pytest.approx([0.1, 0.7])


def test_a_pipeline_and_its_model_survive_saving(table, tmp_path):
    stages = [
        KMeans(k=3, numRanks=2, predictionCol="cluster"),
        LinearSVC(numRanks=2, regParam=0.1, predictionCol="side", rawPredictionCol="margin"),
        LogisticRegression(numRanks=2, threshold=0.9),
    ]
    Pipeline(stages=stages).save(str(tmp_path / "pipeline"))
    model = Pipeline.load(str(tmp_path / "pipeline")).fit(table[0])
    model.save(str(tmp_path / "model"))
    rows = PipelineModel.load(str(tmp_path / "model")).transform(table[0]).collect()
    assert rows == model.transform(table[0]).collect()
    assert {row.cluster for row in rows} == {0, 1, 2}
    assert np.mean([row.side == row.label for row in rows]) > 0.7
    assert all(row.prediction == (row.probability[1] > 0.9) for row in rows)


@pytest.mark.parametrize("starts", [[1.7e9, 1.7e9 + 60], [0, 0, 1.7e12, 1.7e12 + 60]])
@pytest.mark.parametrize("width", [2, 8], ids=["dense", "sparse"])
def test_k_means_separates_close_clusters_in_a_far_column(spark, starts, width):
    times = [starts[row % len(starts)] + row % 3 - 1 for row in range(84)]
    rows = [
        (Vectors.sparse(width, {0: it, 1 + row % (width - 1): 1}),) for row, it in enumerate(times)
    ]
    model = KMeans(k=len(set(starts)), numRanks=2).fit(spark.createDataFrame(rows, ["features"]))
    centres = sorted(centre[0] for centre in model.clusterCenters())
    np.testing.assert_allclose(centres, sorted(set(starts)), rtol=0, atol=0.01)


@pytest.mark.parametrize("width", [2, 8], ids=["dense", "sparse"])
def test_moving_a_feature_far_from_0_changes_only_the_intercept(spark, width):
    random = np.random.default_rng(3)
    times = random.integers(-20, 20, 100)
    labels = (times + random.normal(size=100) * 10 > 0).astype(float).tolist()

    def fit(start):
        vectors = [Vectors.sparse(width, {0: start + it, 1 + it % (width - 1): 1}) for it in times]
        frame = spark.createDataFrame(zip(vectors, labels, strict=True), ["features", "label"])
        return LogisticRegression(regParam=0.01, tol=1e-14, numRanks=2).fit(frame)

    near, far = fit(0), fit(1.7e12)
    np.testing.assert_allclose(far.coefficients, near.coefficients, rtol=0, atol=1e-6)
    assert far.intercept + 1.7e12 * far.coefficients[0] == pytest.approx(near.intercept, abs=1e-3)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([], "no rows"),
        ([([1.0], 2.0, 1.0)], "a label is 2, and must be 0 or 1"),
        ([([1.0], 1.0, 1.0), ([1.0, 2.0], 0.0, 1.0)], "from 1 to 2 elements"),
        ([([float("nan")], 1.0, 1.0)], "a feature is null, NaN or infinite"),
        ([([1.0], 1.0, None)], "a weight is null"),
    ],
)
def test_bad_rows_are_named(spark, rows, words):
    frame = spark.createDataFrame(spark.sparkContext.parallelize(rows, 1), SCHEMA)
    with pytest.raises(ValueError, match=words):
        LogisticRegression(weightCol="weight", numRanks=max(len(rows), 1)).fit(frame)


def test_bad_parameters_are_named(table):
    with pytest.raises(TypeError, match="no parameter 'elasticNetParam'"):
        LogisticRegression(elasticNetParam=0.5)
    with pytest.raises(ValueError, match=r"regParam is -1\.0"):
        LinearSVC(regParam=-1).fit(table[0])
    with pytest.raises(TypeError, match="must hold vectors"):
        KMeans(featuresCol="label").fit(table[0])
