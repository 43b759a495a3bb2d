"""Every benchmark, in the order of the page.

To add one, write a function that yields a table, with a title and its method as the docstring, and
give it a line here, with roughly the seconds that it takes. Then run it with `--only`.
"""

from functools import partial

from benchmarks import (
    answers,
    auto,
    batch,
    compiling,
    features,
    files,
    group,
    late,
    local,
    online,
    pairs,
    plots,
    predictions,
    ranking,
    regression,
    remarks,
    rows,
    scaling,
    search,
    service,
    streaming,
    wide,
)
from benchmarks.benchmark import Benchmark

timed, untimed = partial(Benchmark, is_timed=True), partial(Benchmark, is_timed=False)

CHAPTERS = {
    "Online learners": [
        untimed(online.accuracy, 280, remark=remarks.accuracy, plot=plots.accuracy),
        timed(online.speed, 95, plot=plots.speed),
        timed(compiling.first_run, 170),
        timed(wide.transform_speed, 10),
        timed(scaling.feature_scaling, 60, plot=plots.feature_scaling),
        timed(scaling.window_scaling, 70, plot=plots.window_scaling),
        untimed(online.constraints, 100, remark=remarks.columns_under_euclidean),
        untimed(online.low_rank, 35, remark=remarks.rows_under_euclidean),
        untimed(online.endurance, 650),
    ],
    "Embeddings and other wide rows": [
        timed(wide.wide_rows, 120),
        timed(pairs.wide_pairs, 70),
    ],
    "Predictions": [
        untimed(predictions.predictions, 60, remark=remarks.predictions),
        untimed(predictions.reliability, 60, plot=plots.reliability),
        untimed(predictions.rare_classes, 150),
    ],
    "Late labels": [
        untimed(late.late_classes, 60, remark=remarks.late_classes),
        untimed(late.late_numbers, 40, remark=remarks.late_numbers),
        untimed(late.intervals, 60),
        untimed(late.novelty, 40),
    ],
    "Categories, words and judgments": [
        untimed(rows.raw_rows, 200),
        untimed(rows.real_times, 60),
        untimed(rows.record_matching, 60),
        untimed(features.categories, 100),
        untimed(features.sparse_accuracy, 200),
        timed(features.sparse_speed, 70),
        untimed(features.sparse_solvers, 60),
        untimed(features.matching, 20),
        untimed(features.judged_triplets, 60),
    ],
    "Regression": [
        untimed(regression.regression, 20),
        timed(regression.regression_speed, 60),
        timed(regression.mlkr_peer, 200),
    ],
    "AutoMetric, with the plain vote": [
        untimed(auto.auto_noise, 80),
        untimed(auto.auto_constraints, 150, remark=remarks.columns_under_euclidean),
        untimed(auto.auto_drift, 50, plot=plots.auto_drift),
        untimed(auto.periodic_solves, 180, remark=remarks.periodic_solves),
    ],
    "Batch solvers": [
        untimed(batch.published, 60, remark=remarks.published),
        timed(batch.solvers, 170, remark=remarks.rows_under_euclidean),
        timed(batch.peers, 620, remark=remarks.peers, plot=plots.peers),
        timed(batch.large_lmnn, 325),
        untimed(batch.solver_memory, 90),
    ],
    "Beyond one linear map": [
        timed(local.local, 110, remark=remarks.rows_under_euclidean),
        untimed(local.online_dann, 30),
        untimed(local.few_labels, 40, remark=remarks.few_labels),
    ],
    "Search": [
        untimed(ranking.real_clicks, 40),
        untimed(ranking.real_grades, 60),
        untimed(ranking.interval_coverage, 900),
        untimed(ranking.shop_traffic, 600),
        untimed(ranking.respelled, 300),
        untimed(ranking.real_judgments, 15),
        untimed(search.search_quality, 130, remark=remarks.search_quality),
        untimed(search.search_harm, 80),
        timed(search.search_speed, 35),
        timed(search.rerank_speed, 20),
        timed(search.large_catalogue, 60),
    ],
    "Serving predictions": [
        timed(answers.answer_rates, 70),
        timed(answers.waiting_rows, 400),
        untimed(answers.reported_error, 30),
    ],
    "The ranking service": [
        timed(service.service_latency, 70),
        untimed(service.service_memory, 1400),
    ],
    "Files": [
        timed(files.file_rate, 80),
        timed(files.file_scaling, 90),
        timed(files.file_limits, 40),
    ],
    "The Kafka consumer": [
        timed(streaming.kafka_rate, 180),
        timed(streaming.record_rates, 90),
        untimed(streaming.kafka_memory, 110),
        untimed(streaming.kafka_kills, 200),
    ],
    "Groups of workers": [
        untimed(group.group_quality, 150),
        timed(group.group_rate, 145),
        untimed(group.group_faults, 100),
        untimed(group.group_sizes, 15),
    ],
}
