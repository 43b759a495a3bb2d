"""Do an extra's main job once, in the working directory: python scripts/try_extra.py EXTRA

.ci/wheel runs each in an environment that has only the wheel and that extra.
"""

import json
import os
import re
import runpy
import subprocess
import sys
import urllib.request
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
COMMAND = str(Path(sys.executable).with_name("streamdml"))
COLUMNS = {"width": [1.0, 2.0, 8.0, 9.0], "depth": [3.0, 1.0, 2.0, 5.0], "kind": list("aabb")}


def streamdml(*arguments: str) -> str:
    return subprocess.check_output([COMMAND, *arguments], text=True, timeout=300)


def learn(file: str) -> None:
    summary = json.loads(streamdml("learn", file, "--label=kind", "--learner=itml", "--json"))
    assert summary["events"] == 4, summary


def codecs() -> None:
    from kafka import codec

    from streamdml.kafka.cluster import Cluster

    for name in ("lz4", "snappy", "zstd"):
        Cluster("127.0.0.1:9092", {"compression_type": name})  # It checks, and does not connect.
        packed = getattr(codec, f"{name}_encode")(b"event" * 100)
        assert getattr(codec, f"{name}_decode")(packed) == b"event" * 100


def excel() -> None:
    import openpyxl

    book = openpyxl.Workbook()
    for row in [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]:
        book.active.append(row)
    book.save("rows.xlsx")
    learn("rows.xlsx")


def msk() -> None:
    from kafka.net.sasl.msk import SaslMechanismAwsMskIam

    from streamdml.kafka.login import with_login

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="eu-west-1")
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test")
    options = with_login({"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"})
    assert b"x-amz-signature" in SaslMechanismAwsMskIam(host="broker", **options).auth_bytes()


def parquet() -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table(COLUMNS), "rows.parquet")
    learn("rows.parquet")


def plot() -> None:
    from streamdml import Metric

    Metric([[1, 0], [1, 2]]).save("metric.safetensors")
    streamdml("inspect", "metric.safetensors", "--plot", "metric.png")
    assert Path("metric.png").read_bytes().startswith(b"\x89PNG")


def serve() -> None:
    def ask(route: str, body: object = None) -> dict:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(url + route, data, {"Content-Type": "application/json"})
        with opener.open(request, timeout=300) as answer:
            return json.load(answer)

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [COMMAND, "serve", "--state=served", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        try:
            for line in service.stderr:
                print(line, end="", file=sys.stderr)
                if found := re.search(r"http://127\.0\.0\.1:\d+", line):
                    break
            url = found[0]
            assert not ask("/events", [{"type": "item", "id": 1, "x": [1, 2]}])["rejected"]
            assert ask("/rerank", {"query": [1, 1], "candidates": [1]})["order"] == [0]
            assert "paths" in ask("/openapi.json")
        finally:
            service.terminate()


def search_examples() -> None:
    import numpy as np

    from streamdml import Metric

    sys.path[:0] = [str(EXAMPLES / "search"), str(EXAMPLES / "search" / "page")]
    for needs_a_server in ("pgvector_search", "routes"):
        runpy.run_module(needs_a_server)
    vectors = np.eye(4, dtype=np.float32)
    index = runpy.run_module("faiss_reindex")["PinnedIndex"](Metric(np.eye(4)), vectors)
    assert list(index.search(vectors[2], 1)) == [2]


def quix_example() -> None:
    from streamdml import Metric

    example = runpy.run_path(str(EXAMPLES / "processors" / "quix_app.py"))
    assert example["map_point"](b"[3]", Metric([[2]]), 1).value == b"[6.0]"


if __name__ == "__main__":
    globals()[sys.argv[1].replace("-", "_")]()
    print(f"{sys.argv[1]}: it works")
