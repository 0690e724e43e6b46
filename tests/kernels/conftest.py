"""A record of which CUDA kernels a program has launched."""

import re

import pytest

from tests.conftest import ROOT


class Timeline:
    def __init__(self, recorder, folder):
        self.recorder = recorder
        self.folder = folder

    def environment(self, name):
        return {"CUDA_INJECTION64_PATH": str(self.recorder), "TIMELINE": str(self.folder / name)}

    def unlaunched_kernels(self):
        """Of those in the source that this GPU can run."""
        import torch

        launched = "".join(path.read_text() for path in self.folder.iterdir())
        source = "".join(path.read_text() for path in (ROOT / "kernels/cuda").rglob("*.cu"))
        kernels = set(re.findall(r"\w+_kernel\b", source))
        hoppers = {name for name in kernels if "hopper" in name}
        hoppers |= {"attention_wide_kernel", "narrow_kernel", "gated_kernel"}
        kernels -= {"fp8_kernel"} if torch.cuda.get_device_capability() == (9, 0) else hoppers
        return {name for name in kernels if f"{len(name)}{name}" not in launched}


@pytest.fixture
def timeline(gpu, build_dir, tmp_path_factory):
    recorder = build_dir / "libtimeline.so"
    if not recorder.exists():
        pytest.skip("the toolkit has no CUPTI")
    return Timeline(recorder, tmp_path_factory.mktemp("timeline"))
