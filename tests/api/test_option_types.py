from typing import Literal, get_args, get_origin, get_type_hints

import pytest

import unskew
from unskew.options.compare import CompareConfig
from unskew.options.diagnose import UNUSED, DiagnoseConfig
from unskew.options.run import RunConfig
from unskew.options.sites import SiteOptions


def choices(kind):
    if get_origin(kind) is Literal:
        return set(get_args(kind))
    return {choice for part in get_args(kind) for choice in choices(part)}


@pytest.mark.parametrize(
    ("function", "config", "unused"),
    [
        (unskew.run, RunConfig, SiteOptions.model_fields),
        (unskew.compare, CompareConfig, SiteOptions.model_fields),
        (unskew.diagnose, DiagnoseConfig, UNUSED),
        (unskew.measure, DiagnoseConfig, UNUSED),
    ],
)
def test_the_typed_keywords_are_the_options(function, config, unused):
    typed = get_type_hints(*get_args(get_type_hints(function)["options"]))
    fields = {name: field for name, field in config.model_fields.items() if name not in unused}
    assert typed.keys() - {"out", "params"} == fields.keys(), "update api/option_types.py"
    for name, field in fields.items():
        assert choices(typed[name]) == choices(field.annotation), name
