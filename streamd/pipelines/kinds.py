"""Every kind of pipeline, told apart by `kind`."""

from typing import Annotated

from pydantic import Field

from streamd.pipelines.anomaly.settings import AnomalySettings
from streamd.pipelines.clustering.settings import ClusteringSettings
from streamd.pipelines.recommender.settings import RecommenderSettings
from streamd.pipelines.supervised.settings import ClassificationSettings, RegressionSettings

AnyPipelineSettings = Annotated[
    AnomalySettings | RegressionSettings | ClassificationSettings | RecommenderSettings | ClusteringSettings,
    Field(discriminator="kind"),
]
