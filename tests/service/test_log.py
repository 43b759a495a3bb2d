"""The log of acknowledged events, and the lock that lets a rerank pass a step."""

import contextlib
import shutil
import threading
from pathlib import Path

import pytest

from streamdml import FormatError
from streamdml.search import HybridRanker
from streamdml.search.click_model import ClickModel
from streamdml.stream.log import EventLog


def written(folder, *batches):
    log = EventLog(folder, 0)
    for batch in batches:
        log.start_file(0) if batch is None else log.append(batch)
    log.close()
    return sorted(folder.iterdir())


def replayed(folder, covered=0):
    return [record.value for batch in EventLog(folder, covered).replay() for record in batch]


def test_a_crash_at_any_byte_leaves_whole_entries_and_the_log_carries_on(tmp_path):
    (path,) = written(tmp_path, [b"a", b"b"], [b"c"])
    data, seen = path.read_bytes(), set()
    for length in range(len(data) + 1):
        for other in tmp_path.iterdir():
            other.unlink()
        path.write_bytes(data[:length])
        log = EventLog(tmp_path, 0)
        before = [record.value for batch in log.replay() for record in batch]
        log.append([b"next"])
        log.close()
        assert replayed(tmp_path) == [*before, b"next"]
        seen.add(b"".join(before))
    assert seen == {b"", b"ab", b"abc"}


def test_only_what_a_checkpoint_lacks_is_replayed_and_a_gap_is_noticed(tmp_path):
    first, _ = written(tmp_path, [b"a", b"b"], None, [b"c"])
    assert (replayed(tmp_path, 1), replayed(tmp_path, 3)) == ([b"b", b"c"], [])
    first.unlink()
    assert replayed(tmp_path, 2) == [b"c"]
    with pytest.raises(FormatError, match="records 0 to 1 of the log"):
        replayed(tmp_path)


def test_no_flipped_bit_drops_an_event_in_silence(tmp_path):
    records = [b'{"first": 1}', b"x" * 300, b'{"last": 1}']
    (path,) = written(tmp_path, *([each] for each in records))
    data, mended = path.read_bytes(), 0
    for bit in range(8 * len(data)):
        path.write_bytes((int.from_bytes(data) ^ 1 << bit).to_bytes(len(data)))
        with contextlib.suppress(FormatError):
            assert replayed(tmp_path) == records
            mended += 1
    assert mended == 3 * 32  # each bit of each length


@pytest.mark.parametrize("junk", [b"\0" * 8, b"\xff" * 4, b"\xff" * 12])
def test_a_ruined_length_is_not_taken_for_a_crash(tmp_path, junk):
    (path,) = written(tmp_path, [b"first"], [b"second"])
    data = path.read_bytes()
    path.write_bytes(data[:22] + junk + data[22 + len(junk) :])
    with pytest.raises(FormatError, match="damaged from byte 22"):
        replayed(tmp_path)
    path.write_bytes(data[:-3] + bytes(4096))  # as after a power cut
    assert replayed(tmp_path) == [b"first"]


def test_damage_before_the_end_is_not_taken_for_a_crash(tmp_path):
    (path,) = written(tmp_path, [b"first"], [b"second"])
    path.write_bytes(path.read_bytes().replace(b"first", b"frost"))
    with pytest.raises(FormatError, match="damaged"):
        replayed(tmp_path)


@pytest.mark.parametrize("version", [1, 2])
def test_each_log_format_opens(tmp_path, version):
    kept = Path(__file__).parents[1] / "formats" / f"events-{version}.log"
    shutil.copy(kept, tmp_path / "events-0.log")
    assert replayed(tmp_path) == [b'{"type": "item", "id": 1, "x": [2]}', b"{}"]


def test_a_rerank_is_answered_in_the_middle_of_a_step(monkeypatch):
    ranker, learn, answers = HybridRanker(batch_size=1), ClickModel.learn, []
    scorer = ranker.scorer()

    def interrupted(*arguments):
        reader = threading.Thread(target=lambda: answers.append(scorer.score(None, [1, 2])))
        reader.start()
        reader.join(30)
        assert answers
        return learn(*arguments)

    monkeypatch.setattr(ClickModel, "learn", interrupted)
    ranker.learn_impression(None, [1, 2], [1])
    assert len(answers) == ranker.counts["learned"] == 1
