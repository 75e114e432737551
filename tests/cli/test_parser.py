import pytest
from support import cli

from georeason_jax import InputError
from georeason_jax.cli.parser import Parser, build
from georeason_jax.commands.arguments import DataOptions, RunSettings
from georeason_jax.core.settings import DetectorSettings


def parse(*words):
    parser = Parser("train", "", [str(word) for word in words])
    parser.add_config()
    parser.add_groups(DataOptions, DetectorSettings)
    return build(RunSettings, parser.parse())


def test_flag_spellings():
    settings = parse("--skip-long", "--data", "a-b_c", "d", "--slips", "false")
    assert (settings.skip_long, settings.data, settings.slips) == (True, ("a-b_c", "d"), False)
    for words in (["--student.learning-rate", 0.5], ["--student.learning_rate=0.5"]):
        assert parse(*words).student.learning_rate == 0.5
    with pytest.raises(InputError, match="--skip-lung"):
        parse("--skip-lung")


def test_flags_win_over_a_config_wherever_they_stand(tmp_path):
    (tmp_path / "a.yaml").write_text("seed: 3\nlimit: 9\nskip_long: true")
    settings = parse("--seed", 4, f"--config={tmp_path}/a.yaml")
    assert (settings.seed, settings.limit, settings.skip_long) == (4, 9, True)
    assert not parse("--no-skip-long", "--config", tmp_path / "a.yaml").skip_long
    with pytest.raises(InputError, match="no config file typo"):
        parse("--config", "typo")


def test_the_command_line_names_flags_where_python_names_options(tmp_path, capsys):
    (tmp_path / "a.jsonl").write_text('{"question": "Q"}')
    assert cli("inspect", tmp_path / "a.jsonl") == 2
    assert "name yours with --prompt-column" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        cli("inspect", "--help")
    printed = capsys.readouterr().out
    assert "--prompt-column" in printed
    assert "--prompt_column" not in printed
