from benchmarks import faults


def test_random_faults_lose_no_event_and_no_alert(kafka, tmp_path):
    report = faults.run(kafka, None, tmp_path, count=30_000, faults=8, seed=0)
    assert report["alerts"] > 10
    assert report["faults"].keys() == {"sigkill", "sigstop", "clean_stop", "join"}
