import re

from msgspec import inspect

from enginewatch.agent.config.settings import Settings, load_settings
from tests.support.prometheus import DEPLOY_DIRECTORY

EXAMPLE_PATH = DEPLOY_DIRECTORY / "enginewatch.example.toml"


def collect_field_names(type_info):
    """Return the field names of `type_info` and of all its nested types."""
    if isinstance(type_info, inspect.StructType):
        return {name for field in type_info.fields for name in (field.name, *collect_field_names(field.type))}
    nested_types = (
        getattr(type_info, "type", None),  # of inspect.Metadata
        getattr(type_info, "item_type", None),
        getattr(type_info, "value_type", None),
        *getattr(type_info, "types", ()),
    )
    return {name for nested_type in nested_types if nested_type for name in collect_field_names(nested_type)}


def test_example_settings_equal_defaults():
    assert load_settings(EXAMPLE_PATH) == Settings()


def test_uncommented_example_settings_are_valid(tmp_path):
    uncommented_path = tmp_path / "all.toml"
    uncommented_path.write_text(re.sub(r"(?m)^#: ", "", EXAMPLE_PATH.read_text()))

    assert [route.KIND for route in load_settings(uncommented_path).routes] == [
        "webhook",
        "alertmanager",
        "email",
        "slack",
        "teams",
        "pagerduty",
    ]


def test_example_settings_list_every_setting():
    text, names = EXAMPLE_PATH.read_text(), collect_field_names(inspect.type_info(Settings))

    assert {"brokers", "corner_c", "resend_s", "token"} < names
    assert [name for name in names if not re.search(rf"\b{name} = |[.\[]{name}[.\]]|`{name}`", text)] == []
