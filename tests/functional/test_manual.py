"""The manual's Python, as a reader would copy it."""

import re
import subprocess
import sys
import textwrap

from tests.lab import ROOT


def test_every_example_in_the_manual_passes_mypy(tmp_path):
    pages = [ROOT / "README.md", *(ROOT / "doc/source").rglob("*.rst")]
    block = r"```python\n(.*?)```|code-block:: python\n((?:\n|   +[^\n]*\n)+)"
    for page in pages:
        for n, found in enumerate(re.findall(block, page.read_text(), re.S)):
            name = f"{page.parent.name}_{page.stem}_{n}".replace("-", "_")
            (tmp_path / f"{name}.py").write_text(
                textwrap.dedent("".join(found))
            )
    examples = list(tmp_path.glob("*.py"))

    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *examples],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    assert len(examples) > 5
    assert done.returncode == 0, done.stdout
