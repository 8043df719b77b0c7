"""Fails the image's build if slimming has removed something that evalbus, or a program, loads."""

import ast
import ctypes
import io
import pkgutil
import sysconfig
import warnings
from importlib import import_module
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("purelib"))
# Models' programs may import any part of these.
FOR_PROGRAMS = ("numpy", "scipy", "sympy", "mpmath")
NOT_TO_IMPORT = ("conftest", "distutils", "galgebra", "this")  # These fail or print anywhere.


def import_all_that_evalbus_imports() -> None:
    """It reads the sources, since many of their imports wait for the first use."""
    for file in PACKAGES.glob("evalbus*/**/*.py"):
        if "templates" in file.parts:
            continue
        module = ".".join(file.relative_to(PACKAGES).with_suffix("").parts)
        import_module(module.removesuffix(".__init__"))
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                exec(ast.unparse(node), {})


def import_what_programs_may() -> None:
    for name in FOR_PROGRAMS:
        for part in pkgutil.iter_modules(import_module(name).__path__):
            if not (part.name.startswith("_") or part.name in NOT_TO_IMPORT):
                import_module(f"{name}.{part.name}")


def load_every_library() -> None:
    """Those in a `.libs` folder are loaded by the ones that need them."""
    for file in PACKAGES.rglob("*.so"):
        if file.parent.suffix != ".libs":
            ctypes.CDLL(str(file))


def use_what_loads_files_late() -> None:
    pyarrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    table = pyarrow.table({"text": ["a", "b"]})
    for compression in ("snappy", "gzip", "brotli", "zstd", "lz4"):
        parquet.write_table(table, file := io.BytesIO(), compression=compression)
        assert parquet.ParquetFile(file).read() == table
    assert "杭研" in import_module("jieba").lcut("他来到了网易杭研大厦")  # in no dictionary
    assert import_module("langdetect").detect("Dies ist ein ganz gewöhnlicher Satz.") == "de"
    adapters = import_module("evalbus_shared.platform.security.sandbox")
    assert adapters.call_each("def score(a, b): return a + b", "score", [(1, 2)]) == [3]


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Some of those parts are deprecated.
    import_all_that_evalbus_imports()
    import_what_programs_may()
    load_every_library()
    use_what_loads_files_late()
