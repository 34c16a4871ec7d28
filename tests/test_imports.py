"""No file of the package leads back to itself, by imports at its top, inside its functions or for types."""

import graphlib

import grimp
import pytest


def circle_in(package):
    graph, order = grimp.build_graph(package, cache_dir=None), graphlib.TopologicalSorter()
    for importer in graph.modules:
        for imported in graph.find_modules_directly_imported_by(importer):
            order.add(imported, importer)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        return " -> ".join(error.args[1])
    return None


def test_there_is_no_import_circle():
    assert circle_in("fanfold") is None


@pytest.mark.parametrize(
    "way_back",
    ["def later():\n    from . import a", "import typing\nif typing.TYPE_CHECKING:\n    from .a import A"],
    ids=["in a function", "for a type"],
)
def test_a_hidden_circle_is_found(tmp_path, monkeypatch, way_back):
    (tmp_path / "circular").mkdir()
    for name, code in {"__init__": "", "a": "import circular.b", "b": way_back}.items():
        (tmp_path / f"circular/{name}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)

    assert "circular.a -> circular.b" in circle_in("circular")
