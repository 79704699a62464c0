"""Every setting is declared once, and that gives its flag, its check and its place in the help."""

from dataclasses import fields

import pytest

from capsnets.cli import main
from capsnets.settings import GROUPS, SETTINGS, TrainConfig, check_settings


def test_the_help_lists_every_setting_in_its_group(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    sections = capsys.readouterr().out.split("\n\n")
    for group in GROUPS:
        (section,) = (text for text in sections if text.startswith(f"{group.__doc__.removesuffix('.')}:"))
        assert all(f"--{setting.name.replace('_', '-')}" in section for setting in fields(group))
    assert sum(len(fields(group)) for group in GROUPS) == len(SETTINGS)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_takes_its_default_and_refuses_nonsense(name):
    default = getattr(TrainConfig(), name)
    check_settings({} if default is None else {name: default})
    nonsense = [float("nan"), float("inf"), [["a"]], -7]
    if default is not None and not isinstance(default, str | bool):
        nonsense += [True, str(default)]
    for value in nonsense:
        with pytest.raises(ValueError, match=f"{name} must be .*, but got"):
            check_settings({name: value})
