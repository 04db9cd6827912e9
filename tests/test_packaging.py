"""A built wheel works outside the checkout, with nothing but its declared dependencies."""

import importlib.metadata
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.skipif(os.name != "posix", reason="assumes a POSIX virtual environment")


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    child = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return child.stdout


def link_dependencies(site_packages):
    """Stands in for downloading them, which would make the test need a network."""
    (wheel,) = importlib.metadata.distributions(name="scanforge", path=[str(site_packages)])
    for requirement in map(Requirement, wheel.requires):
        if requirement.marker is None:
            installed = importlib.metadata.distribution(requirement.name)
            assert requirement.specifier.contains(installed.version)
            for folder in {file.parts[0] for file in installed.files} - {".."}:
                (site_packages / folder).symlink_to(installed.locate_file(folder))


def test_the_wheel_works_on_its_own(tmp_path):
    pytest.importorskip("hatchling")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"scanforge/py.typed", "scanforge/_bench/examples/mamba.py"} <= set(names)
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)
    assert all(name.startswith(("scanforge/", "scanforge-")) for name in names)

    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python, scanforge = home / "bin" / "python", home / "bin" / "scanforge"
    install = ["install", "--no-deps", "--no-index", "--no-compile", wheel]
    run(sys.executable, "-m", "pip", "--python", python, *install, cwd=tmp_path)
    link_dependencies(next(home.glob("lib/*/site-packages")))

    script = "import scanforge as sf; print(sf.cumsum([1, 2, 3]), sf.__file__)"
    assert run(python, "-c", script, cwd=tmp_path).startswith(f"[1 3 6] {home}")
    info = run(scanforge, "info", cwd=tmp_path).splitlines()
    assert ["torch", "not", "installed"] in [line.split() for line in info]
    bench = ["bench", "--size", "10", "--budget", "1e-6", "--function", "isnan"]
    assert "NumPy" in run(scanforge, *bench, cwd=tmp_path)
