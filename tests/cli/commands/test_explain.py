from phasetop.cli.main import main
from phasetop.monitor.glossary.lookup import TERMS


def test_a_term_of_several_words_is_explained(capsys):
    assert main(["explain", "time", "to", "first", "token"]) == 0
    out = capsys.readouterr().out
    assert all(part in out for part in ("What it is", "How it is computed", "What moves it", "queue"))


def test_with_no_term_all_are_listed(capsys):
    assert main(["explain"]) == 0
    listed = capsys.readouterr().out.split()
    assert all(term.id in listed for term in TERMS)


def test_a_misspelt_term_is_wrong_usage_with_a_suggestion(capsys):
    assert main(["explain", "kv_exausted"]) == 2
    assert "Did you mean kv_exhausted" in capsys.readouterr().err
