"""Put a learned map in front of another River model, in place of a scaler."""

from river import datasets, evaluate, linear_model, metrics, preprocessing

from streamdml import MetricTransformer, OnlineRCA

for step in [preprocessing.StandardScaler(), MetricTransformer(OnlineRCA())]:
    model = step | linear_model.SoftmaxRegression()
    print(
        model, evaluate.progressive_val_score(datasets.ImageSegments(), model, metrics.Accuracy())
    )
