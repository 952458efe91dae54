"""Non-negative least squares that Ctrl-C can stop."""

import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

from momentumscan.bench.core.threads import check_stop

MAX_IN_PROCESS_SIZE = 500_000  # entries of a matrix that is solved within about a second
_SUBPROCESS_CODE = """
import pickle, sys, scipy.optimize, threadpoolctl
A, b, maxiter, pools = pickle.load(sys.stdin.buffer)
threadpoolctl.threadpool_limits(pools)
pickle.dump(scipy.optimize.nnls(A, b, maxiter=maxiter)[0], sys.stdout.buffer)
"""


def solve_nnls(A: Any, b: Any, maxiter: int) -> Any:
    """Minimise ‖Au − b‖ over u ≥ 0. SciPy holds the GIL while it solves, so a large problem runs in a subprocess."""
    import scipy.optimize  # slow to import
    import threadpoolctl

    if A.size <= MAX_IN_PROCESS_SIZE:
        return scipy.optimize.nnls(A, b, maxiter=maxiter)[0]
    # The last digits depend on the number of threads, which a stored scan fixes.
    pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    with tempfile.TemporaryFile() as input_file:
        pickle.dump((A, b, maxiter, pools), input_file)
        input_file.seek(0)
        command = [sys.executable, "-P", "-c", _SUBPROCESS_CODE]
        with subprocess.Popen(command, stdin=input_file, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            try:
                while child.returncode is None:
                    check_stop()
                    with suppress(subprocess.TimeoutExpired):
                        stdout, stderr = child.communicate(timeout=0.1)
            finally:
                child.kill()
    if child.returncode:
        raise RuntimeError(f"SciPy's nnls ended with status {child.returncode}: {stderr.decode(errors='replace')}")
    return pickle.loads(stdout)
