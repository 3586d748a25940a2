"""What the ledger counts."""

from probeworks.results.ledger import attempts, record, sketch


def test_the_ledger_counts_settings_and_not_retries(tmp_path):
    test, ledger = [f"text {i}" for i in range(200)], tmp_path / "study" / "ledger"
    for settings, texts in (("a", test), ("a", test), ("b", test[5:]), ("c", ["other"])):
        record(ledger, settings, sketch(texts), sketch(test), {"seed": 0})
    assert attempts(ledger, sketch(test), sketch(test))["settings_scored"] == 2
