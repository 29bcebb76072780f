"""The package files that a stage's result depends on, computed from its imports.

DVC does not follow imports, so `scan` writes these files' digests to `listings/code/`, and each
stage depends on its listing. The same digests key the work that a stage resumes or reuses.
"""

import re
from functools import cache
from pathlib import Path

from pseudosal.pipeline.registry import expand_field
from pseudosal.plugins import PACKAGE
from pseudosal.storage.files import hash_file, hash_values

# These modules affect scheduling, not results. DVC tracks the parameter values separately.
_UNTRACKED = re.compile(
    r"(caches|errors|plugins|storage/files|pipeline/(\w+|config/\w+))\.py"
    r"|pipeline/execution/(cluster|job|local|row_reuse|scratch)\.py"
    r"|pipeline/workspace/(__init__|bindings|edited_outputs|listings|working_copy)\.py"
)
# Ruff enforces this one form of import. Matching it is many times faster than parsing each file.
_IMPORT = re.compile(r"^ *from pseudosal\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def list_code(address: str) -> dict[str, str]:
    """Return the digest of each file that the stage at `address` uses, by package-relative path."""
    patterns = f"stages/{address.partition('@')[0]}.py", *expand_field(address, "resources")
    pending, digests = [path for pattern in patterns for path in PACKAGE.glob(pattern)], {}
    while pending:
        name = (path := pending.pop()).relative_to(PACKAGE).as_posix()
        if name not in digests and not _UNTRACKED.fullmatch(name) and path.name[0] != ".":
            digests[name], imported = _inspect_path(path)
            pending += imported
    return dict(sorted(digests.items()))


def compute_code_digest(address: str) -> str:
    """Return a single digest of `list_code(address)`."""
    return hash_values(list_code(address))


@cache
def _inspect_path(path: Path) -> tuple[str, list[Path]]:
    """Return the digest of the file at `path`, and the paths of the package modules it imports."""
    candidates = []
    for module, names in _IMPORT.findall(path.read_text("utf-8") if path.suffix == ".py" else ""):
        base = PACKAGE / module.replace(".", "/")
        candidates += [base.with_suffix(".py"), base / "__init__.py"]
        if base.is_dir():
            candidates += [base / f"{name}.py" for name in re.findall(r"\w+", names)]
    return hash_file(path), [candidate for candidate in candidates if candidate.is_file()]
