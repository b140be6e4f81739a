import ast
import tomllib

import pytest
from conftest import ROOT

import meteor2

SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_the_wheel_lists_every_folder_and_every_kind_of_file():
    patterns = ["*.py", "*.pyi", "py.typed", "README.md", *SETUPTOOLS["package-data"]["*"]]
    files = {
        path: ".".join((package, *path.parent.relative_to(ROOT / folder).parts))
        for package, folder in SETUPTOOLS["package-dir"].items()
        for path in (ROOT / folder).rglob("[!.]*")
        if path.is_file() and path.parent.name != "__pycache__"
    }
    assert set(files.values()) == set(SETUPTOOLS["packages"])
    assert [path for path in files if not any(map(path.match, patterns))] == []


@pytest.mark.parametrize("name", meteor2.__all__)
def test_every_public_name_is_where_the_package_says(name):
    assert getattr(meteor2, name).__name__ == name


def test_type_checkers_and_completion_see_every_public_name():
    stub = ast.parse((ROOT / "meteor2/__init__.pyi").read_text())
    imports = (node for node in stub.body if isinstance(node, ast.ImportFrom))
    homes = {alias.asname: node.module for node in imports for alias in node.names}
    assert homes == {name: getattr(meteor2, name).__module__ for name in meteor2.__all__}
    assert homes.keys() <= set(dir(meteor2))


def test_the_changelog_has_this_version():
    assert f"\n## {meteor2.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
