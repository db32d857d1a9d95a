"""Commands in processes that can be killed or limited. They fork from one that has done the slow imports."""

import multiprocessing
import resource
import time

from click.testing import CliRunner

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        "dask.threaded",
        "gensim.models",
        "h5py",
        "sentence_transformers",
        "transformers.models.bert.modeling_bert",
        "vlg.model.refer.session",
        "vlg.pipeline.vision.backbones",
        "vlg.report",
        "zarr",
    ]
)


def _run(arguments, largest_file, pipe):
    import torch

    from vlg.cli import main

    torch.set_num_threads(1)  # so that sums add up in one order
    if largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    pipe.send("started")
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    pipe.send((result.exit_code, result.output))


class Forked:
    """`largest_file`, in bytes, stands for a disk that fills up."""

    def __init__(self, *arguments, largest_file=None):
        self._pipe, theirs = _context.Pipe()
        self._process = _context.Process(target=_run, args=([*map(str, arguments)], largest_file, theirs))
        self._process.start()
        theirs.close()
        self._pipe.recv()
        self.started = time.monotonic()

    def result(self):
        """The exit code and the output. A traceback fails the test."""
        assert self._pipe.poll(300), "timed out"
        found = self._pipe.recv()
        self.seconds = time.monotonic() - self.started
        self._process.join()
        return found

    def output(self):
        code, output = self.result()
        assert code == 0, output
        return output

    def kill_after(self, seconds):
        """Whether it was still at work."""
        has_finished = self._pipe.poll(seconds)
        self._process.kill()
        self._process.join()
        return not has_finished
