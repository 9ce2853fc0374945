import pytest

from tests.docs.generate_reference import COMMAND, REFERENCE_DIRECTORY, RENDERER_BY_FILE_NAME


@pytest.mark.parametrize("file_name", RENDERER_BY_FILE_NAME)
def test_generated_reference_matches_code(file_name):
    actual = (REFERENCE_DIRECTORY / file_name).read_text(encoding="utf-8")

    assert actual == RENDERER_BY_FILE_NAME[file_name](), f"{file_name} is stale: run `{COMMAND}`"
