import importlib.util
import sys
import zipfile
from pathlib import Path

import pytest

import greenflag
from support.jobs import finish, result_of, start, write

OFFLINE = "--no-index\n--find-links ../wheels\n"


def make_wheel(name, version, requires=""):
    Path("wheels").mkdir(exist_ok=True)
    path = Path(f"wheels/{name}-{version}-py3-none-any.whl").absolute()
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def test_requirements_go_into_a_cached_overlay_that_reuses_what_is_installed(capsys):
    make_wheel("extra_package", "1.0", "Requires-Dist: torch\n")
    make_wheel("extra_package", "2.0")
    make_wheel("six", "99.0")
    write("job/requirements.txt", OFFLINE + "-r more.txt\nsix==99.0\n")
    write("job/more.txt", "extra_package==1.0\n")
    script = f"""
    import json, subprocess, extra_package, six
    code = "import six; print(six.VERSION)"
    users_python = subprocess.check_output([{sys.executable!r}, "-c", code])
    print(json.dumps([extra_package.VERSION, six.VERSION, users_python.decode().strip()]))
    """
    assert result_of(finish(script)) == ["1.0", "99.0", "99.0"]
    assert "Successfully installed extra_package-1.0 six-99.0" in capsys.readouterr().err
    assert result_of(finish(script))[0] == "1.0"
    assert "Installing" not in capsys.readouterr().err
    write("job/more.txt", "extra_package==2.0\n")
    assert result_of(finish(script))[0] == "2.0"
    assert importlib.util.find_spec("extra_package") is None
    assert "def add_move" in Path(importlib.util.find_spec("six").origin).read_text()


def test_a_pip_install_inside_the_job_lasts_only_as_long_as_the_job():
    wheel = make_wheel("passing_package", "3")
    install = f"import os\nos.system('pip install --no-index {wheel}')"
    script = install + "\nimport passing_package\nprint(passing_package.VERSION)"
    assert result_of(finish(script)) == 3
    assert importlib.util.find_spec("passing_package") is None
    assert "No module named 'passing_package'" in finish("import passing_package").failure


def test_a_requirement_that_cannot_be_installed_is_named_and_nothing_is_launched():
    write("job/requirements.txt", "--no-index\nno-such-package==1\n")
    with pytest.raises(greenflag.InvalidJob, match="No matching distribution found for no-such-package==1"):
        start("")
    assert greenflag.list_runs() == []
