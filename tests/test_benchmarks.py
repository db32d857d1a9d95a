import subprocess
import sys
from pathlib import Path

# What a bare GPU machine lacks; the finder of an editable install goes too, so `vlg` is not installed either.
ABSENT = "zarr", "dask", "distributed", "gensim", "pycocotools", "timm", "torchvision", "sentence_transformers", "click"


def test_the_gpu_script_runs_in_a_bare_checkout():
    script = (
        "import runpy, sys\n"
        f"sys.modules.update(dict.fromkeys({ABSENT}))\n"
        "sys.meta_path[:] = [finder for finder in sys.meta_path if 'Editable' not in repr(finder)]\n"
        "runpy.run_module('benchmarks.gpu', run_name='__main__')"
    )
    options = "--device", "cpu", "--encoder", "2-layer", "--steps", "1"
    root = Path(__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", script, *options], cwd=root, text=True)
    assert "fp32: logits differ by" in output and "| train | fp32 |" in output and "| score | fp32 |" in output
