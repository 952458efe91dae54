"""Analyse heavy ball with AutoLyap and Clarabel. Input and output are JSON, so it can run in another environment."""

import json
import sys
import time
import warnings

from autolyap import IterationIndependent, SolverOptions
from autolyap.algorithms import HeavyBallMethod
from autolyap.problemclass import InclusionProblem, SmoothStronglyConvex

OPTIONS = {"solver_options": SolverOptions(backend="cvxpy", cvxpy_solver="CLARABEL"), "verbosity": 0}


def solve_cell(task, kappa, step_scale, beta):
    problem, method = InclusionProblem([SmoothStronglyConvex(1 / kappa, 1.0)]), HeavyBallMethod(step_scale, beta)
    linear = IterationIndependent.LinearConvergence
    arguments = problem, method, *(linear.get_parameters_distance_to_solution(method)[index] for index in (0, 2, 1, 3))
    if task == "verdict":
        return IterationIndependent.search_lyapunov(*arguments, rho=1 - 1e-6, **OPTIONS)["status"] == "feasible"
    squared = linear.bisection_search_rho(*arguments, tol=1e-5, **OPTIONS)["rho"]
    return squared and squared**0.5


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    task, cells = json.load(sys.stdin)
    solve_cell(task, *cells[0])
    start_time = time.process_time()
    results = [solve_cell(task, *cell) for cell in cells]
    print(json.dumps([(time.process_time() - start_time) / len(cells), results]))
