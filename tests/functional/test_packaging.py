"""The wheel, the sdist and a git URL each give a program that works."""

import importlib.metadata
import pathlib
import shutil
import subprocess
import sys
import sysconfig

import pytest
from packaging.requirements import Requirement

from tests.lab import ROOT
from tests.lab.places import ATTACHED


def run(*arguments, cwd):
    done = subprocess.run(arguments, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    tree = folder / "tree"
    litter = [".*", "*.egg-info", "__pycache__", "build", "dist"]
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(*litter))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "."]):
        run("git", *arguments, cwd=tree)
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=tree)
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+file://{tree}",
    }


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_and_runs_outside_the_checkout(
    sources, config, places, tmp_path, guest, volume, kind
):
    programs = tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "--no-deps", sources[kind], cwd=tmp_path)
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    link_dependencies(site)

    run(
        *(programs / "computevol", "--config-file", config),
        *("volume-attach", guest.id, volume),
        cwd=tmp_path,
    )

    assert places(guest, volume) == ATTACHED
    assert (site / "computevol/py.typed").exists()
    assert not (site / "tests").exists()


def link_dependencies(site):
    """Lend the new venv what the package declares, and nothing else."""
    ours = pathlib.Path(sysconfig.get_path("purelib"))
    todo, seen = [Requirement("computevol")], set()
    while todo:
        wanted = todo.pop()
        if str(wanted) in seen:
            continue
        seen.add(str(wanted))
        found = importlib.metadata.distribution(wanted.name)
        extras = [{"extra": extra} for extra in ("", *wanted.extras)]
        for need in map(Requirement, found.requires or ()):
            if not need.marker or any(map(need.marker.evaluate, extras)):
                todo.append(need)
        if wanted.name != "computevol":
            for top in {file.parts[0] for file in found.files} - {".."}:
                if not (site / top).exists() and top != "__pycache__":
                    (site / top).symlink_to(ours / top)
