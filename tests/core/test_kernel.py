import shutil
import subprocess
import sys
from pathlib import Path

from codemaps.core import kernel

KERNEL = "from codemaps.core.kernel import kernel\n{}\n@kernel\ndef value():\n    return {}\n"


def test_a_cached_kernel_follows_a_change_to_one_that_it_calls_in_core(tmp_path):
    core = tmp_path / "codemaps" / "core"
    core.mkdir(parents=True)
    (core.parent / "__init__.py").touch()
    shutil.copy(Path(kernel.__file__), core)
    (tmp_path / "caller.py").write_text(KERNEL.format("from codemaps.core.callee import value as inner", "inner()"))
    for number in (1, 22):
        (core / "callee.py").write_text(KERNEL.format("", number))
        command = [sys.executable, "-c", "import caller; print(caller.value())"]
        assert int(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout) == number
