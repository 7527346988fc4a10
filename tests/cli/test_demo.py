import re
import subprocess
import sys

from jaxem.cli import main


def test_demo_recovers_the_segments(capsys):
    assert main(["demo"]) == 0
    text = capsys.readouterr().out
    assert [round(int(each), -1) for each in re.findall(r"spend about \$(\d+)", text)] in ([20, 40, 90], [20, 40, 100])
    assert int(re.search(r"(\d+) of the 150", text)[1]) >= 145


def test_import_touches_no_device_and_sets_no_flag():
    script = (
        "import jax; from jax._src import xla_bridge; flags = dict(jax.config.values); from jaxem import *; "
        "assert not xla_bridge.backends_are_initialized(); "
        "assert all(jax.config.values[name] == value for name, value in flags.items())"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
